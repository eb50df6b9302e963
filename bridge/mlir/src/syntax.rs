//! MLIR as a tree, with every op in its generic form. Clones of types and attributes share memory.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use tpubridge_tensor::{Dtype, Literal, Scalar};

use crate::Locations;

pub type Name = Arc<str>;

/// A result or a block's argument, by a number that is unique in its module. An op's operands are
/// always defined before it, in its own block or in one around it.
pub type ValueId = usize;

#[derive(Debug, Default)]
pub struct Module {
    pub ops: Vec<Operation>,
    pub locations: Locations,
    /// Every `@name` that an op mentions.
    pub referenced: Vec<Name>,
}

#[derive(Clone, Debug, Default)]
pub struct Operation {
    pub name: Name,
    pub operands: Vec<ValueId>,
    pub results: Range<ValueId>,
    /// A custom form that does not spell them may leave them out.
    pub result_types: Vec<Type>,
    /// Properties and attributes alike.
    pub attributes: Dictionary,
    pub regions: Vec<Block>,
    /// An index into [`Locations`].
    pub location: Option<usize>,
    /// In bytes from the start of the file.
    pub offset: usize,
    /// In bytecode, the op's number.
    pub line: usize,
}

/// A region. Those that are read have one block each.
#[derive(Clone, Debug, Default)]
pub struct Block {
    pub args: Vec<(ValueId, Type)>,
    pub ops: Vec<Operation>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Type {
    /// An integer with no stated sign counts as signed.
    Number(Dtype),
    Tensor(Arc<TensorType>),
    /// Inputs and results.
    Function(Arc<[Type]>, Arc<[Type]>),
    /// Any other type, with the types inside it: `tuple<f32, i1>`, `!dialect.name`.
    Named(Name, Arc<[Type]>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct TensorType {
    /// `None` if the rank is open. An open size is -1.
    pub dims: Option<Vec<i64>>,
    pub element: Type,
    pub encoding: Option<Attribute>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Dictionary(pub Vec<(Name, Attribute)>);

#[derive(Clone, Debug, PartialEq)]
pub enum Attribute {
    /// `unit` is `true`.
    Bool(bool),
    Integer(i64, Dtype),
    Float(f64, Dtype),
    String(Bytes),
    Type(Type),
    Symbol(Name),
    /// A tensor or an `array<...>`: its type, and a vector of every element or of one that repeats.
    Dense(Arc<TensorType>, Arc<Literal>),
    /// The same for a tensor of strings.
    Strings(Arc<TensorType>, Arc<[Bytes]>),
    List(Arc<[Attribute]>),
    Dictionary(Arc<Dictionary>),
    /// Any other attribute, with the parameters that its dialect has read.
    Named(Name, Arc<[Attribute]>),
}

impl Type {
    pub fn as_tensor(&self) -> Option<&TensorType> {
        if let Type::Tensor(tensor) = self { Some(tensor) } else { None }
    }

    /// A builtin type with no parameters, such as `ui8` or `none`.
    pub fn from_name(name: &str) -> Type {
        let xla = match name {
            "i1" => "pred".to_owned(),
            "index" => "s64".to_owned(),
            _ if name.starts_with('i') => name.replace('i', "s"),
            _ => name.replace('i', "").to_lowercase(),
        };
        Dtype::from_name(&xla).map_or_else(|| Type::Named(name.into(), [].into()), Type::Number)
    }
}

impl TensorType {
    /// The sizes, if all are known.
    pub fn known_dims(&self) -> Option<&[i64]> {
        self.dims.as_deref().filter(|dims| dims.iter().all(|&size| size >= 0))
    }

    pub fn new(dims: Option<Vec<i64>>, element: Type) -> Arc<TensorType> {
        Arc::new(TensorType { dims, element, encoding: None })
    }
}

impl Dictionary {
    pub fn get(&self, name: &str) -> Option<&Attribute> {
        self.0.iter().rev().find(|(key, _)| **key == *name).map(|(_, value)| value)
    }

    pub fn push(&mut self, name: &str, value: Attribute) {
        self.0.push((name.into(), value));
    }

    pub fn string(&self, name: &str) -> Option<&str> {
        self.get(name)?.as_str()
    }

    pub fn list(&self, name: &str) -> &[Attribute] {
        if let Some(Attribute::List(items)) = self.get(name) { items } else { &[] }
    }

    pub fn count(&self, name: &str) -> Option<usize> {
        self.integer(name)?.try_into().ok()
    }

    pub fn integer(&self, name: &str) -> Option<i64> {
        self.get(name)?.as_integer()
    }

    /// The integers of a list.
    pub fn integers(&self, name: &str) -> Vec<i64> {
        self.list(name).iter().filter_map(Attribute::as_integer).collect()
    }

    pub fn remove(&mut self, name: &str) -> Option<Attribute> {
        let value = self.get(name).cloned()?;
        self.0.retain(|(key, _)| **key != *name);
        Some(value)
    }

    pub fn is_set(&self, name: &str) -> bool {
        matches!(self.get(name), Some(Attribute::Bool(true)))
    }
}

impl Attribute {
    pub fn as_str(&self) -> Option<&str> {
        if let Attribute::String(bytes) = self { str::from_utf8(bytes).ok() } else { None }
    }

    pub fn as_integer(&self) -> Option<i64> {
        if let Attribute::Integer(value, _) = self { Some(*value) } else { None }
    }

    pub fn as_list(&self) -> Option<&[Attribute]> {
        if let Attribute::List(items) = self { Some(items) } else { None }
    }

    pub fn as_dictionary(&self) -> Option<&Dictionary> {
        if let Attribute::Dictionary(entries) = self { Some(entries) } else { None }
    }

    pub(crate) fn number(value: Scalar, dtype: Dtype) -> Attribute {
        match dtype {
            Dtype::Pred => Attribute::Bool(value.to_bool()),
            _ if dtype.is_integer() => Attribute::Integer(value.cast(Dtype::S64).to_i64(), dtype),
            _ => Attribute::Float(value.cast(dtype).to_f64(), dtype),
        }
    }

    pub fn string(text: &str) -> Attribute {
        Attribute::String(Bytes::copy_from_slice(text.as_bytes()))
    }

    pub fn integers(values: impl IntoIterator<Item = i64>) -> Attribute {
        Attribute::List(values.into_iter().map(Attribute::integer).collect())
    }

    pub fn dictionary<'a>(entries: impl IntoIterator<Item = (&'a str, Attribute)>) -> Attribute {
        let entries = entries.into_iter().map(|(name, value)| (name.into(), value));
        Attribute::Dictionary(Dictionary(entries.collect()).into())
    }

    /// Stands for an attribute that is well-formed, but whose content is not read.
    pub fn unread(name: &str) -> Attribute {
        Attribute::Named(name.into(), [].into())
    }

    pub fn integer(value: i64) -> Attribute {
        Attribute::Integer(value, Dtype::S64)
    }
}
