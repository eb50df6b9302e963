//! Our messages' schemas, as they are stored. A `prost_reflect` pool of them takes far longer to build.

use std::sync::LazyLock;

use prost::Message;
use prost_reflect::prost_types::field_descriptor_proto::Type;
use prost_reflect::prost_types::{DescriptorProto, EnumDescriptorProto};
use prost_reflect::prost_types::{FieldDescriptorProto, FileDescriptorSet};
use rustc_hash::FxHashMap;

#[derive(Default)]
struct Schemas {
    messages: FxHashMap<String, &'static DescriptorProto>,
    enums: FxHashMap<String, &'static EnumDescriptorProto>,
}

static FILES: LazyLock<FileDescriptorSet> = LazyLock::new(|| {
    let mut set =
        FileDescriptorSet::decode(tpubridge_proto::API_DESCRIPTORS).expect("the build wrote these");
    // Every field of the older syntax is what the newer calls optional.
    let older = set.file.iter_mut().filter(|file| file.syntax() != "proto3");
    let fields = older.flat_map(|file| &mut file.message_type).flat_map(|each| &mut each.field);
    fields.for_each(|field| field.proto3_optional = Some(true));
    set
});

/// By their full names, as fields spell them: `.tpubridge.v1.Cluster`.
static SCHEMAS: LazyLock<Schemas> = LazyLock::new(|| {
    let mut all = Schemas::default();
    for file in &FILES.file {
        all.add(&format!(".{}", file.package()), &file.message_type, &file.enum_type);
    }
    all
});

impl Schemas {
    fn add(
        &mut self,
        scope: &str,
        messages: &'static [DescriptorProto],
        enums: &'static [EnumDescriptorProto],
    ) {
        self.enums.extend(enums.iter().map(|each| (format!("{scope}.{}", each.name()), each)));
        for message in messages {
            let name = format!("{scope}.{}", message.name());
            self.add(&name, &message.nested_type, &message.enum_type);
            self.messages.insert(name, message);
        }
    }
}

pub fn message(full_name: &str) -> &'static DescriptorProto {
    SCHEMAS.messages[full_name]
}

/// The name of an enum's value, if it has one.
pub fn case(full_name: &str, number: i32) -> Option<&'static str> {
    SCHEMAS.enums[full_name].value.iter().find(|case| case.number() == number).map(|it| it.name())
}

/// The key and the value, if the repeated message `field` is a map.
pub fn map_entry(field: &FieldDescriptorProto) -> Option<&'static [FieldDescriptorProto]> {
    let entry = message(field.type_name());
    entry.options.as_ref()?.map_entry().then_some(&entry.field)
}

/// Whether a field with no value is absent, and does not have its default.
pub fn may_be_unset(field: &FieldDescriptorProto) -> bool {
    field.r#type() == Type::Message || field.oneof_index.is_some() || field.proto3_optional()
}

/// Generated types have their message's name.
pub fn of<M>() -> &'static DescriptorProto {
    let name = std::any::type_name::<M>().rsplit("::").next().unwrap_or_default();
    let mut all = FILES.file.iter().flat_map(|file| &file.message_type);
    all.find(|each| each.name() == name).expect("a message of tpubridge's own")
}
