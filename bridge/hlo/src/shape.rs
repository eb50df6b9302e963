use std::fmt;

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

    /// Empty unless it is an array.
    pub fn dims(&self) -> &[i64] {
        if let Shape::Array(_, dims) = self { dims } else { &[] }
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
