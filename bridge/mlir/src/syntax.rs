//! MLIR as a tree, with every op in its generic form. Clones of types and attributes share memory.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use tpubridge_tensor::{Dtype, Literal};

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
    pub offset: usize,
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

/// Where ops were made. Each location lists its parts from the innermost frame outwards.
#[derive(Debug, Default)]
pub struct Locations(pub(crate) Vec<Vec<LocationPart>>);

#[derive(Debug)]
pub(crate) enum LocationPart {
    Line(Name, u32),
    Other(usize),
}

impl Locations {
    /// The files and lines of a location, innermost first.
    pub fn frames(&self, location: Option<usize>) -> Vec<(&str, u32)> {
        /// Locations name each other, so a few could stand for very many frames, or for a cycle.
        const MAX_STEPS: usize = 4096;
        let (mut frames, mut open) =
            (Vec::new(), Vec::from_iter(location.map(|at| self.0[at].iter())));
        for _ in 0..MAX_STEPS {
            match open.last_mut().map(Iterator::next) {
                Some(Some(LocationPart::Line(file, line))) => frames.push((&**file, *line)),
                Some(Some(LocationPart::Other(other))) => open.push(self.0[*other].iter()),
                Some(None) => _ = open.pop(),
                None => break,
            }
        }
        frames
    }
}

impl Type {
    /// A builtin type with no parameters, such as `ui8` or `none`.
    pub fn from_name(name: &str) -> Type {
        let xla = match name {
            "i1" => "pred".to_owned(),
            "index" => "s64".to_owned(),
            _ if name.starts_with('i') => name.replace('i', "s"),
            _ => name.replace('i', "").to_lowercase(),
        };
        let dtype = Dtype::ALL.iter().find(|dtype| dtype.name() == xla);
        dtype.map_or_else(|| Type::Named(name.into(), [].into()), |&dtype| Type::Number(dtype))
    }
}

impl TensorType {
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
        let Attribute::Integer(value, _) = self.get(name)? else { return None };
        (*value).try_into().ok()
    }

    pub fn is_set(&self, name: &str) -> bool {
        matches!(self.get(name), Some(Attribute::Bool(true)))
    }
}

impl Attribute {
    pub fn as_str(&self) -> Option<&str> {
        if let Attribute::String(bytes) = self { str::from_utf8(bytes).ok() } else { None }
    }

    pub fn integer(value: i64) -> Attribute {
        Attribute::Integer(value, Dtype::S64)
    }
}
