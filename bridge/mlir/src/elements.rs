//! The raw bytes of a constant, as hexadecimal text, resources and bytecode all have them.

use std::sync::Arc;

use bytes::Bytes;
use tpubridge_diagnostic::{Result, error};
use tpubridge_tensor::{Dtype, Literal, element_count};

use crate::{Attribute, TensorType, Type};

impl TensorType {
    pub(crate) fn element_count(&self) -> Result<usize> {
        let dims = self.dims.as_deref().unwrap_or(&[-1]);
        element_count(dims).map(|count| count as usize).ok_or_else(|| {
            let shape = format!("{dims:?}").replace("-1", "?");
            error!(BadFile, "a constant can't have the shape {shape}")
        })
    }
}

impl Attribute {
    /// A constant of every element or of one. It shares `bytes`, unless they are packed.
    pub fn from_bytes(ty: Arc<TensorType>, bytes: Bytes) -> Result<Attribute> {
        let Type::Number(dtype) = ty.element else { return Ok(Attribute::unread("dense")) };
        let values = vector(dtype, ty.element_count()?, bytes)?;
        Ok(Attribute::Dense(ty, values.into()))
    }
}

pub fn vector(dtype: Dtype, count: usize, mut bytes: Bytes) -> Result<Literal> {
    if dtype == Dtype::Pred {
        // Booleans take a byte each, or a bit each.
        let is_splat = matches!(bytes[..], [0 | 0xff]);
        bytes = match bytes.len() != count && bytes.len() == count.div_ceil(8) && !is_splat {
            true => (0..count).map(|index| bytes[index / 8] >> (index % 8) & 1).collect(),
            false => bytes.iter().map(|&byte| u8::from(byte != 0)).collect(),
        };
    } else if dtype.bits() < 8 && bytes.iter().any(|byte| byte >> dtype.bits() != 0) {
        bytes = bytes.iter().map(|byte| byte & ((1 << dtype.bits()) - 1)).collect();
    }
    if count == 0 && bytes.len() == dtype.bytes() {
        bytes.clear();
    }
    let listed = bytes.len() / dtype.bytes();
    Literal::from_bytes(dtype, &[listed as i64], bytes)
        .filter(|_| listed == count || listed == 1)
        .ok_or_else(|| error!(BadFile, "these bytes are not {count} elements of {dtype}, nor one"))
}
