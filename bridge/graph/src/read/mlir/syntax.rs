//! MLIR as a tree, with every op in its generic form.

use std::rc::Rc;

use rustc_hash::FxHashMap;
use tpubridge_proto::tensorflow::TensorProto;

use crate::{DataType, PartialShape};

pub struct Module<'a> {
    pub ops: Vec<Op<'a>>,
    /// The text of each `#name = loc(...)`.
    pub locations: FxHashMap<String, String>,
    /// Every `@name` that an op mentions.
    pub referenced: Vec<String>,
}

#[derive(Default)]
pub struct Op<'a> {
    pub offset: usize,
    pub line: usize,
    pub name: String,
    /// `%a:2, %b` is `[("a", 2), ("b", 1)]`.
    pub results: Vec<(&'a str, usize)>,
    pub operands: Vec<Use<'a>>,
    /// Properties and attributes alike.
    pub attributes: Dictionary,
    pub regions: Vec<Block<'a>>,
    /// Empty for the ops whose results follow from their operands or their region.
    pub result_types: Vec<Type>,
    pub location: &'a [u8],
}

/// `%name#index`.
#[derive(Clone, Copy)]
pub struct Use<'a> {
    pub offset: usize,
    pub name: &'a str,
    pub index: usize,
}

/// A region. TensorFlow's have one block each.
#[derive(Default)]
pub struct Block<'a> {
    pub args: Vec<(&'a str, Type)>,
    pub ops: Vec<Op<'a>>,
}

/// A tensor's type. A bare element type is a scalar, and a type that TensorFlow lacks is
/// `DtInvalid`.
#[derive(Clone, Debug, Default)]
pub struct Type {
    pub dtype: DataType,
    pub shape: PartialShape,
    /// What a resource or a variant holds.
    pub held: Option<Rc<Type>>,
}

#[derive(Clone, Debug, Default)]
pub struct Dictionary(pub Vec<(String, Attribute)>);

#[derive(Clone, Debug)]
pub enum Attribute {
    Bool(bool),
    Integer(i64),
    Float(f64),
    String(Vec<u8>),
    Type(Type),
    Shape(PartialShape),
    Tensor(Box<TensorProto>),
    /// A symbol, with the attributes that instantiate it.
    Function(String, Dictionary),
    List(Vec<Attribute>),
    Dictionary(Dictionary),
    /// Well-formed, but with no meaning in a TensorFlow graph.
    Other,
}

impl Dictionary {
    pub fn get(&self, name: &str) -> Option<&Attribute> {
        self.0.iter().rev().find(|(key, _)| key == name).map(|(_, value)| value)
    }

    pub fn push(&mut self, name: &str, value: Attribute) {
        self.0.push((name.to_owned(), value));
    }

    pub fn string(&self, name: &str) -> Option<&str> {
        self.get(name)?.as_str()
    }

    pub fn list(&self, name: &str) -> &[Attribute] {
        if let Some(Attribute::List(items)) = self.get(name) { items } else { &[] }
    }

    pub fn count(&self, name: &str) -> Option<usize> {
        self.get(name)?.as_count()
    }

    pub fn is_set(&self, name: &str) -> bool {
        matches!(self.get(name), Some(Attribute::Bool(true)))
    }
}

impl Attribute {
    pub fn as_str(&self) -> Option<&str> {
        if let Attribute::String(bytes) = self { str::from_utf8(bytes).ok() } else { None }
    }

    pub fn as_count(&self) -> Option<usize> {
        if let Attribute::Integer(value) = self { (*value).try_into().ok() } else { None }
    }
}
