use std::fmt;

use tpubridge_proto::xla::{LayoutProto, PrimitiveType, ShapeProto};

use crate::Dtype;

/// The type of an instruction.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Shape {
    Array(Dtype, Vec<i64>),
    Tuple(Vec<Shape>),
    Token,
}

impl Shape {
    pub fn array(dtype: Dtype, dims: &[i64]) -> Shape {
        Shape::Array(dtype, dims.to_vec())
    }

    /// With the row-major layout. The compiler chooses the real one.
    pub fn to_proto(&self) -> ShapeProto {
        let (element_type, tuple_shapes) = match self {
            Shape::Array(dtype, dims) => return array_proto(*dtype, dims),
            Shape::Tuple(items) => {
                (PrimitiveType::Tuple, items.iter().map(Shape::to_proto).collect())
            }
            Shape::Token => (PrimitiveType::Token, Vec::new()),
        };
        ShapeProto { element_type: element_type.into(), tuple_shapes, ..ShapeProto::default() }
    }
}

pub(crate) fn array_proto(dtype: Dtype, dims: &[i64]) -> ShapeProto {
    let minor_to_major = (0..dims.len() as i64).rev().collect();
    ShapeProto {
        element_type: dtype.to_xla().into(),
        dimensions: dims.to_vec(),
        is_dynamic_dimension: vec![false; dims.len()],
        layout: Some(LayoutProto { minor_to_major, ..LayoutProto::default() }),
        tuple_shapes: Vec::new(),
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Shape::Array(dtype, dims) => write!(f, "{dtype}[{}]", joined(dims, ",")),
            Shape::Tuple(items) => write!(f, "({})", joined(items, ", ")),
            Shape::Token => f.write_str("token[]"),
        }
    }
}

pub(crate) fn joined(items: impl IntoIterator<Item: fmt::Display>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}
