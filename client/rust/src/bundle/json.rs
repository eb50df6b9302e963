//! Messages of `tpubridge.v1` as JSON. It goes by the schema, so a new field needs no code here.
//!
//! The form is protobuf's JSON with the schema's own field names, with every field present and
//! integers as numbers. A tensor's `type` is spelled out as `dtype` and `shape` beside its name.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use prost::Message;
use prost_reflect::{DescriptorPool, DeserializeOptions, DynamicMessage, FieldDescriptor};
use prost_reflect::{MessageDescriptor, ReflectMessage, Value as Field};
use serde_json::{Map, Value, json};

pub fn descriptor<M>() -> MessageDescriptor {
    static POOL: LazyLock<DescriptorPool> = LazyLock::new(|| {
        DescriptorPool::decode(tpubridge_proto::API_DESCRIPTORS).expect("the build wrote these")
    });
    // Generated types have their message's name.
    let name = std::any::type_name::<M>().rsplit("::").next().unwrap_or_default();
    POOL.all_messages().find(|each| each.name() == name).expect("a message of tpubridge's own")
}

/// A message as it appears in manifests and in the output of `--json`.
///
/// # Panics
/// If `M` is not a message of `tpubridge.v1`.
pub fn to_json<M: Message>(message: &M) -> Value {
    let mut dynamic = DynamicMessage::new(descriptor::<M>());
    dynamic.transcode_from(message).expect("the message has its own schema");
    object(&dynamic).into()
}

/// A manifest has thousands of fields, so they go into place in one pass.
fn object(message: &DynamicMessage) -> Map<String, Value> {
    let schema = message.descriptor();
    let mut fields = Map::with_capacity(schema.fields().len() + 2);
    for field in schema.fields().filter(|it| !it.supports_presence() || message.has_field(it)) {
        match &*message.get_field(&field) {
            Field::Message(tensor) if field.name() == "type" => fields.extend(object(tensor)),
            other => _ = fields.insert(field.name().to_owned(), value(other, &field)),
        }
    }
    fields
}

fn value(content: &Field, field: &FieldDescriptor) -> Value {
    match content {
        Field::Bool(flag) => json!(flag),
        Field::I32(number) => json!(number),
        Field::I64(number) => json!(number),
        Field::U32(number) => json!(number),
        Field::U64(number) => json!(number),
        Field::F32(number) => json!(number),
        Field::F64(number) => json!(number),
        Field::String(text) => json!(text),
        Field::Bytes(bytes) => BASE64_STANDARD.encode(bytes).into(),
        Field::EnumNumber(number) => {
            (field.kind().as_enum().and_then(|all| all.get_value(*number)))
                .map_or(json!(number), |known| known.name().into())
        }
        Field::Message(message) => object(message).into(),
        Field::List(items) => items.iter().map(|item| value(item, field)).collect(),
        // All of our maps have text for keys, and no enum for values.
        Field::Map(entries) => {
            let sorted = BTreeMap::from_iter(entries).into_iter();
            sorted
                .map(|(key, item)| (key.as_str().unwrap_or_default(), value(item, field)))
                .collect()
        }
    }
}

/// The inverse of [`to_json`]. Keys that are not fields of `M` are ignored.
pub fn from_json<M: Message + Default>(mut json: Value) -> Result<M, String> {
    nest_types(&mut json);
    let options = DeserializeOptions::new().deny_unknown_fields(false);
    let dynamic = DynamicMessage::deserialize_with_options(descriptor::<M>(), json, &options);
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
