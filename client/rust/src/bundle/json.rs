//! Messages of `tpubridge.v1` as JSON. It goes by the schema, so a new field needs no code here.
//!
//! The form is protobuf's JSON with the schema's own field names, with every field present and
//! integers as numbers. A tensor's `type` is spelled out as `dtype` and `shape` beside its name.
//!
//! A manifest has thousands of fields, so JSON is written straight from a message's encoding.

use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use prost::Message;
use prost::encoding::{WireType, decode_key, decode_varint};
use prost_reflect::prost_types::field_descriptor_proto::{Label, Type};
use prost_reflect::prost_types::{DescriptorProto, FieldDescriptorProto};
use prost_reflect::{DescriptorPool, DeserializeOptions, DynamicMessage};
use serde::ser::{Serialize, SerializeMap, Serializer};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use super::schema;

/// A message as it appears in manifests and in the output of `--json`.
///
/// # Panics
/// If `M` is not a message of `tpubridge.v1`.
pub fn to_json<M: Message>(message: &M) -> Value {
    json!(Object { schema: schema::of::<M>(), encoded: &message.encode_to_vec(), edits: &[] })
}

/// As [`to_json`], on one line. Each edit takes the place of the field of its name, or else follows
/// the fields.
pub fn to_line<M: Message>(message: &M, edits: &[(&str, Value)]) -> Box<RawValue> {
    let object = Object { schema: schema::of::<M>(), encoded: &message.encode_to_vec(), edits };
    to_raw_value(&object).expect("its keys are text")
}

struct Object<'a> {
    schema: &'a DescriptorProto,
    encoded: &'a [u8],
    edits: &'a [(&'a str, Value)],
}

impl Serialize for Object<'_> {
    fn serialize<S: Serializer>(&self, json: S) -> Result<S::Ok, S::Error> {
        let mut object = json.serialize_map(None)?;
        write_fields(self.schema, self.encoded, self.edits, &mut object)?;
        for (key, value) in self.edits {
            if self.schema.field.iter().all(|field| field.name() != *key) {
                object.serialize_entry(key, value)?;
            }
        }
        object.end()
    }
}

fn write_fields<O: SerializeMap>(
    schema: &DescriptorProto,
    encoded: &[u8],
    edits: &[(&str, Value)],
    object: &mut O,
) -> Result<(), O::Error> {
    let records = records(encoded);
    for field in &schema.field {
        let (name, last) = (field.name(), values(field, &records).next_back());
        if let Some((_, edit)) = edits.iter().find(|(key, _)| *key == name) {
            object.serialize_entry(name, edit)?;
            continue;
        }
        match (field.label(), field.r#type(), last) {
            (Label::Repeated, ..) => object.serialize_entry(name, &Repeated(field, &records))?,
            (_, Type::Message, Some(tensor)) if name == "type" => {
                write_fields(schema::message(field.type_name()), tensor, &[], object)?
            }
            (_, _, None) if schema::may_be_unset(field) => {}
            (_, _, value) => object.serialize_entry(name, &Single(field, value.unwrap_or(&[])))?,
        }
    }
    Ok(())
}

/// A field's number, and the bytes of its value, less any length before them.
type Record<'a> = (i32, &'a [u8]);

fn records(mut encoded: &[u8]) -> Vec<Record<'_>> {
    let next = || {
        let (number, kind) = (!encoded.is_empty()).then(|| decode_key(&mut encoded))?.ok()?;
        Some((number as i32, take_value(kind, &mut encoded)?))
    };
    std::iter::from_fn(next).collect()
}

fn take_value<'a>(kind: WireType, encoded: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = match kind {
        WireType::Varint => encoded.iter().position(|&byte| byte < 0x80)? + 1,
        WireType::ThirtyTwoBit => 4,
        WireType::SixtyFourBit => 8,
        _ => decode_varint(encoded).ok()? as usize,
    };
    encoded.split_off(..length)
}

fn values<'a>(
    field: &FieldDescriptorProto,
    records: &[Record<'a>],
) -> impl DoubleEndedIterator<Item = &'a [u8]> {
    records.iter().filter(|(number, _)| *number == field.number()).map(|&(_, value)| value)
}

/// A list or a map, among the records of its message.
struct Repeated<'a>(&'a FieldDescriptorProto, &'a [Record<'a>]);

impl Serialize for Repeated<'_> {
    fn serialize<S: Serializer>(&self, json: S) -> Result<S::Ok, S::Error> {
        let (field, all) = (self.0, values(self.0, self.1));
        let packed = match field.r#type() {
            Type::Message if let Some(parts) = schema::map_entry(field) => {
                return json.collect_map(all.map(|entry| {
                    let records = records(entry);
                    let part = |part| Single(part, values(part, &records).next().unwrap_or(&[]));
                    (part(&parts[0]), part(&parts[1]))
                }));
            }
            Type::Message | Type::String | Type::Bytes => {
                return json.collect_seq(all.map(|item| Single(field, item)));
            }
            Type::Float => WireType::ThirtyTwoBit,
            Type::Double => WireType::SixtyFourBit,
            _ => WireType::Varint,
        };
        let unpack = |mut run| std::iter::from_fn(move || take_value(packed, &mut run));
        json.collect_seq(all.flat_map(unpack).map(|item| Single(field, item)))
    }
}

/// One value of a field. No bytes stand for its default.
struct Single<'a>(&'a FieldDescriptorProto, &'a [u8]);

impl Serialize for Single<'_> {
    fn serialize<S: Serializer>(&self, json: S) -> Result<S::Ok, S::Error> {
        let Single(field, bytes) = *self;
        let integer = || decode_varint(&mut &*bytes).unwrap_or(0);
        match field.r#type() {
            Type::Bool => json.serialize_bool(integer() != 0),
            Type::Int32 | Type::Int64 => json.serialize_i64(integer() as i64),
            Type::Uint32 | Type::Uint64 => json.serialize_u64(integer()),
            Type::Float => {
                json.serialize_f64(bytes.try_into().map_or(0., f32::from_le_bytes).into())
            }
            Type::Double => json.serialize_f64(bytes.try_into().map_or(0., f64::from_le_bytes)),
            Type::String => json.serialize_str(str::from_utf8(bytes).unwrap_or_default()),
            Type::Bytes => json.serialize_str(&BASE64_STANDARD.encode(bytes)),
            Type::Enum => match schema::case(field.type_name(), integer() as i32) {
                Some(name) => json.serialize_str(name),
                None => json.serialize_i64(integer() as i64),
            },
            Type::Message => {
                let schema = schema::message(field.type_name());
                Object { schema, encoded: bytes, edits: &[] }.serialize(json)
            }
            other => unimplemented!("no field of the API is a {other:?}"),
        }
    }
}

/// The inverse of [`to_json`]. Keys that are not fields of `M` are ignored.
pub fn from_json<M: Message + Default>(mut json: Value) -> Result<M, String> {
    static POOL: LazyLock<DescriptorPool> = LazyLock::new(|| {
        DescriptorPool::decode(tpubridge_proto::API_DESCRIPTORS).expect("the build wrote these")
    });
    let name = schema::of::<M>().name();
    let descriptor = POOL.all_messages().find(|each| each.name() == name).expect("it has a schema");
    nest_types(&mut json);
    let options = DeserializeOptions::new().deny_unknown_fields(false);
    let dynamic = DynamicMessage::deserialize_with_options(descriptor, json, &options);
    dynamic.map_err(|cause| cause.to_string())?.transcode_to().map_err(|cause| cause.to_string())
}

fn nest_types(json: &mut Value) {
    match json {
        Value::Array(items) => items.iter_mut().for_each(nest_types),
        Value::Object(fields) => fields.values_mut().for_each(nest_types),
        _ => {}
    }
    if json["dtype"].is_string() && json["shape"].is_array() {
        json["type"] = json!({"dtype": json["dtype"], "shape": json["shape"]});
    }
}

#[cfg(test)]
mod tests {
    use tpubridge_proto::bundle::v1::QuantizedTensor;
    use tpubridge_proto::v1;

    use super::*;

    #[test]
    fn defaults_are_present_and_unset_fields_are_not() {
        let r#type = Some(v1::TensorType { dtype: "DT_INT8".into(), shape: vec![-1, 0, 300] });
        let arg = v1::Argument { r#type, kind: 77, aliased_output: Some(-2), ..Default::default() };
        let wanted = json!({
            "name": "", "kind": 77, "dtype": "DT_INT8", "shape": [-1, 0, 300], "updated": false,
            "tiles": [], "host_tensors": [], "partitioned": false, "same_across_replicas": false,
            "aliased_output": -2, "dynamic_dimensions": [],
        });
        assert_eq!(to_json(&arg), wanted);
        assert_eq!(from_json(wanted), Ok(arg));

        let tensor = QuantizedTensor { low: Some(-0.5), high: Some(0.), ..Default::default() };
        assert_eq!(to_json(&tensor), json!({"low": -0.5, "high": 0.0}));
    }

    #[test]
    fn a_map_keeps_its_empty_keys_and_values() {
        let loop_bounds = [(String::new(), 3), ("while".into(), 0)].into();
        let json = to_json(&v1::Program { loop_bounds, ..Default::default() });
        assert_eq!(json["loop_bounds"], json!({"": 3, "while": 0}));
    }

    #[test]
    fn every_field_of_the_api_has_a_type_that_can_be_written() {
        let pool = DescriptorPool::decode(tpubridge_proto::API_DESCRIPTORS).unwrap();
        for message in pool.all_messages() {
            for field in &message.descriptor_proto().field {
                assert!(serde_json::to_string(&Single(field, &[])).is_ok(), "{}", field.name());
            }
        }
    }
}
