//! `PJRT_NamedValue`: options going in, and properties coming out.

use std::collections::BTreeMap;

use super::ffi::{NamedValue, NamedValueUnion};
use super::plugin::{items, text};

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Text(String),
    Int(i64),
    Ints(Vec<i64>),
    Float(f32),
    Bool(bool),
}

/// The C form of `options`, which points into them.
pub(super) fn to_named(options: &[(&str, Value)]) -> Vec<NamedValue> {
    let convert = |(name, value): &(&str, Value)| {
        let (r#type, value, value_size) = match value {
            Value::Text(text) => (0, NamedValueUnion { string: text.as_ptr() }, text.len()),
            Value::Int(int64) => (1, NamedValueUnion { int64: *int64 }, 1),
            Value::Ints(ints) => (2, NamedValueUnion { int64_array: ints.as_ptr() }, ints.len()),
            Value::Float(float) => (3, NamedValueUnion { float: *float }, 1),
            Value::Bool(bool) => (4, NamedValueUnion { bool: *bool }, 1),
        };
        NamedValue {
            struct_size: size_of::<NamedValue>(),
            extension_start: Default::default(),
            name: name.as_ptr(),
            name_size: name.len(),
            r#type,
            value,
            value_size,
        }
    };
    options.iter().map(convert).collect()
}

/// Copies a plugin's values, leaving out any of a type that we don't know.
///
/// # Safety
/// `start` must point to `len` well-formed values.
pub(super) unsafe fn from_named(start: *const NamedValue, len: usize) -> BTreeMap<String, Value> {
    // SAFETY: each value's type tells which member of its union is set.
    unsafe {
        let convert = |named: &NamedValue| {
            let value = match named.r#type {
                0 => Value::Text(text(named.value.string, named.value_size)),
                1 => Value::Int(named.value.int64),
                2 => Value::Ints(items(named.value.int64_array, named.value_size).to_vec()),
                3 => Value::Float(named.value.float),
                4 => Value::Bool(named.value.bool),
                _ => return None,
            };
            Some((text(named.name, named.name_size), value))
        };
        items(start, len).iter().filter_map(convert).collect()
    }
}
