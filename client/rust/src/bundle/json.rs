//! Messages of `tpubridge.v1` as JSON. It goes by the schema, so a new field needs no code here.
//!
//! The form is protobuf's JSON with the schema's own field names, with every field present and
//! integers as numbers. A tensor's `type` is spelled out as `dtype` and `shape` beside its name.

use std::sync::LazyLock;

use prost::Message;
use prost_reflect::{
    DescriptorPool, DeserializeOptions, DynamicMessage, MessageDescriptor, SerializeOptions,
};
use serde_json::{Value, json};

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
    let options = (SerializeOptions::new().use_proto_field_name(true))
        .skip_default_fields(false)
        .stringify_64_bit_integers(false);
    let mut dynamic = DynamicMessage::new(descriptor::<M>());
    dynamic.transcode_from(message).expect("the message has its own schema");
    let json = dynamic.serialize_with_options(serde_json::value::Serializer, &options);
    let mut json = json.expect("any message is JSON");
    spell_out_types(&mut json);
    json
}

/// The inverse of [`to_json`]. Keys that are not fields of `M` are ignored.
pub fn from_json<M: Message + Default>(mut json: Value) -> Result<M, String> {
    nest_types(&mut json);
    let options = DeserializeOptions::new().deny_unknown_fields(false);
    let dynamic = DynamicMessage::deserialize_with_options(descriptor::<M>(), json, &options);
    dynamic.map_err(|cause| cause.to_string())?.transcode_to().map_err(|cause| cause.to_string())
}

fn is_type(json: &Value) -> bool {
    json["dtype"].is_string() && json["shape"].is_array()
}

fn for_children(json: &mut Value, visit: fn(&mut Value)) {
    match json {
        Value::Array(items) => items.iter_mut().for_each(visit),
        Value::Object(fields) => fields.values_mut().for_each(visit),
        _ => {}
    }
}

fn spell_out_types(json: &mut Value) {
    if let Value::Object(fields) = json
        && fields.get("type").is_some_and(is_type)
        && let Some(at) = fields.keys().position(|key| key == "type")
        && let Some(Value::Object(parts)) = fields.shift_remove("type")
    {
        for (offset, (key, value)) in parts.into_iter().enumerate() {
            fields.shift_insert(at + offset, key, value);
        }
    }
    for_children(json, spell_out_types);
}

fn nest_types(json: &mut Value) {
    for_children(json, nest_types);
    if is_type(json) {
        json["type"] = json!({"dtype": json["dtype"], "shape": json["shape"]});
    }
}
