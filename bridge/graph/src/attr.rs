//! Node attributes, and their typed reading and writing.

use bytes::Bytes;
use tpubridge_proto::tensorflow::attr_value::ListValue;
pub use tpubridge_proto::tensorflow::attr_value::Value as Attr;
use tpubridge_proto::tensorflow::tensor_shape_proto::Dim;
use tpubridge_proto::tensorflow::{
    AttrEntry, AttrValue, DataType, NameAttrList, TensorProto, TensorShapeProto,
};
use tpubridge_tensor::Dtype;

/// A node's attributes, kept as they were decoded.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Attrs(pub Vec<AttrEntry>);

impl Attrs {
    /// Of repeated keys the last counts, as in any protobuf map.
    pub fn get(&self, name: &str) -> Option<&Attr> {
        /// An `AttrValue` with nothing set is how old writers spelled an empty list.
        static EMPTY: std::sync::LazyLock<Attr> =
            std::sync::LazyLock::new(|| Attr::List(Box::default()));
        let entry = self.0.iter().rev().find(|entry| entry.key == name)?;
        Some(entry.value.as_ref().and_then(|value| value.value.as_ref()).unwrap_or(&EMPTY))
    }

    pub fn set(&mut self, name: &str, value: Attr) {
        self.remove(name);
        let value = Some(AttrValue { value: Some(value) });
        self.0.push(AttrEntry { key: name.to_owned(), value });
    }

    pub fn remove(&mut self, name: &str) {
        self.0.retain(|entry| entry.key != name);
    }

    pub fn set_int(&mut self, name: &str, value: i64) {
        self.set(name, Attr::I(value));
    }

    pub fn set_string(&mut self, name: &str, value: impl AsRef<[u8]>) {
        self.set(name, Attr::S(Bytes::copy_from_slice(value.as_ref())));
    }

    pub fn set_type(&mut self, name: &str, dtype: DataType) {
        self.set(name, Attr::Type(dtype.into()));
    }

    pub fn set_types(&mut self, name: &str, dtypes: impl IntoIterator<Item = DataType>) {
        let r#type = dtypes.into_iter().map(i32::from).collect();
        self.set(name, Attr::List(Box::new(ListValue { r#type, ..ListValue::default() })));
    }

    pub fn set_shape(&mut self, name: &str, shape: &PartialShape) {
        self.set(name, Attr::Shape(shape.to_proto()));
    }

    pub fn set_shapes(&mut self, name: &str, shapes: &[PartialShape]) {
        let shape = shapes.iter().map(PartialShape::to_proto).collect();
        self.set(name, Attr::List(Box::new(ListValue { shape, ..ListValue::default() })));
    }

    /// Keeps the attributes that belong to no op: marks and hints, which start with `_`.
    pub(crate) fn keep_marks(&mut self) {
        self.0.retain(|entry| entry.key.starts_with('_'));
    }

    pub fn set_function(&mut self, name: &str, function: &str) {
        self.set(name, Attr::Func(NameAttrList { name: function.to_owned(), attr: Vec::new() }));
    }

    /// Every function that these attributes name.
    pub fn functions(&self) -> impl Iterator<Item = FunctionRef<'_>> {
        let values = self.0.iter().filter_map(|entry| entry.value.as_ref()?.value.as_ref());
        values.flat_map(|value| match value {
            Attr::Func(function) => std::slice::from_ref(function),
            Attr::List(list) => &list.func,
            _ => &[],
        })
    }

    /// The name of each of [`Attrs::functions`], for pointing it at another function.
    pub fn function_names_mut(&mut self) -> impl Iterator<Item = &mut String> {
        self.0.iter_mut().flat_map(functions_mut).map(|function| &mut function.name)
    }
}

/// The functions that one attribute names.
pub(crate) fn functions_mut(entry: &mut AttrEntry) -> &mut [NameAttrList] {
    match entry.value.as_mut().and_then(|value| value.value.as_mut()) {
        Some(Attr::Func(function)) => std::slice::from_mut(function),
        Some(Attr::List(list)) => &mut list.func,
        _ => &mut [],
    }
}

/// Whether `attr` is of the kind that an op's definition names, such as `list(int)`.
pub(crate) fn is_of_kind(attr: &Attr, kind: &str) -> bool {
    match (attr, kind) {
        (Attr::Type(number), "type") => data_type(*number).is_some(),
        (Attr::List(list), _) => match kind {
            "list(string)" => only(list, &list.s).is_some(),
            "list(int)" => only(list, &list.i).is_some(),
            "list(float)" => only(list, &list.f).is_some(),
            "list(bool)" => only(list, &list.b).is_some(),
            "list(type)" => Vec::<DataType>::from_attr(attr).is_some(),
            "list(shape)" => only(list, &list.shape).is_some(),
            "list(tensor)" => only(list, &list.tensor).is_some(),
            "list(func)" => only(list, &list.func).is_some(),
            _ => false,
        },
        (Attr::S(_), "string")
        | (Attr::I(_), "int")
        | (Attr::F(_), "float")
        | (Attr::B(_), "bool")
        | (Attr::Shape(_), "shape")
        | (Attr::Tensor(_), "tensor")
        | (Attr::Func(_), "func") => true,
        _ => false,
    }
}

/// A list of types, read in place: a call can have thousands of outputs, each looked up alone.
pub(crate) struct TypeList<'a>(&'a [i32]);

impl TypeList<'_> {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn get(&self, index: usize) -> Option<DataType> {
        data_type(*self.0.get(index)?)
    }
}

/// The short name of a type, as users write it: `f32`, `string`.
pub fn type_name(dtype: DataType) -> String {
    match Dtype::from_tensorflow(dtype).filter(|xla| xla.to_tensorflow() == dtype) {
        Some(xla) => xla.name().to_owned(),
        None => dtype.as_str_name().trim_start_matches("DT_").to_lowercase(),
    }
}

/// A function's name, with the attributes that instantiate it.
pub type FunctionRef<'a> = &'a NameAttrList;

/// A shape as graphs state it: the rank may be unknown, and -1 is an unknown size.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PartialShape(pub Option<Vec<i64>>);

impl PartialShape {
    /// The sizes, if all are known.
    pub fn known(&self) -> Option<&[i64]> {
        self.0.as_deref().filter(|dims| dims.iter().all(|&size| size >= 0))
    }

    /// What both shapes say together; `None` if they contradict each other.
    pub fn merge(&self, other: &PartialShape) -> Option<PartialShape> {
        let (Some(own), Some(others)) = (&self.0, &other.0) else {
            return Some(PartialShape(self.0.clone().or_else(|| other.0.clone())));
        };
        let size = |(&a, &b): (&i64, &i64)| (a < 0 || b < 0 || a == b).then_some(a.max(b));
        let dims: Option<Vec<i64>> = own.iter().zip(others).map(size).collect();
        (own.len() == others.len()).then_some(PartialShape(Some(dims?)))
    }

    pub fn to_proto(&self) -> TensorShapeProto {
        let dim = self.0.iter().flatten().map(|&size| Dim { size, name: String::new() });
        TensorShapeProto { dim: dim.collect(), unknown_rank: self.0.is_none() }
    }
}

impl From<&TensorShapeProto> for PartialShape {
    fn from(shape: &TensorShapeProto) -> PartialShape {
        let sizes = shape.dim.iter().map(|dim| dim.size.max(-1));
        PartialShape((!shape.unknown_rank).then(|| sizes.collect()))
    }
}

impl std::fmt::Display for PartialShape {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Some(dims) = &self.0 else { return f.write_str("[...]") };
        let show = |&size: &i64| if size < 0 { "?".to_owned() } else { size.to_string() };
        write!(f, "[{}]", dims.iter().map(show).collect::<Vec<_>>().join(","))
    }
}

/// A Rust type that an attribute can be read as.
pub trait FromAttr<'a>: Sized {
    /// Completes "the attribute must be ...".
    const KIND: &'static str;

    fn from_attr(attr: &'a Attr) -> Option<Self>;
}

macro_rules! from_attr {
    ($($target:ty, $kind:literal, $pattern:pat => $value:expr;)*) => {$(
        impl<'a> FromAttr<'a> for $target {
            const KIND: &'static str = $kind;

            fn from_attr(attr: &'a Attr) -> Option<Self> {
                if let $pattern = attr { $value } else { None }
            }
        }
    )*};
}

from_attr! {
    bool, "a bool", Attr::B(value) => Some(*value);
    i64, "an integer", Attr::I(value) => Some(*value);
    usize, "an integer that is not negative", Attr::I(value) => usize::try_from(*value).ok();
    f32, "a float", Attr::F(value) => Some(*value);
    &'a str, "a string", Attr::S(value) => str::from_utf8(value).ok();
    &'a [u8], "a string", Attr::S(value) => Some(value);
    DataType, "a known type", Attr::Type(value) => data_type(*value);
    PartialShape, "a shape", Attr::Shape(value) => Some(value.into());
    &'a TensorProto, "a tensor", Attr::Tensor(value) => Some(value);
    FunctionRef<'a>, "a function", Attr::Func(value) => Some(value);
    &'a [i64], "a list of integers", Attr::List(list) => only(list, &list.i);
    &'a [f32], "a list of floats", Attr::List(list) => only(list, &list.f);
    &'a [NameAttrList], "a list of functions", Attr::List(list) => only(list, &list.func);
    Vec<&'a str>, "a list of strings",
        Attr::List(list) => only(list, &list.s)?.iter().map(|s| str::from_utf8(s).ok()).collect();
    Vec<DataType>, "a list of known types",
        Attr::List(list) => only(list, &list.r#type)?.iter().map(|&t| data_type(t)).collect();
    TypeList<'a>, "a list of types", Attr::List(list) => only(list, &list.r#type).map(TypeList);
    Vec<PartialShape>, "a list of shapes",
        Attr::List(list) => Some(only(list, &list.shape)?.iter().map(Into::into).collect());
}

/// A reference type reads as the type that it refers to.
pub(crate) fn data_type(number: i32) -> Option<DataType> {
    DataType::try_from(number).and_then(|_| DataType::try_from(number % 100)).ok()
}

/// `items`, unless `list` holds items of another kind.
fn only<'a, T>(list: &ListValue, items: &'a [T]) -> Option<&'a [T]> {
    let ListValue { s, i, f, b, r#type, shape, tensor, func } = list;
    let scalars = s.len() + i.len() + f.len() + b.len() + r#type.len();
    (scalars + shape.len() + tensor.len() + func.len() == items.len()).then_some(items)
}
