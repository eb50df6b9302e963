//! Types and attributes as MLIR text. Those of a dialect show only their names and parameters.

use std::fmt::{Display, Formatter, Result, from_fn};

use tpubridge_tensor::{Dtype, Literal, Scalar};

use crate::{Attribute, Dictionary, TensorType, Type};

fn commas<T: Display>(items: impl IntoIterator<Item = T> + Clone) -> impl Display {
    from_fn(move |f| {
        let mut items = items.clone().into_iter().enumerate();
        items.try_for_each(|(at, item)| write!(f, "{}{item}", if at == 0 { "" } else { ", " }))
    })
}

fn quoted(bytes: &[u8]) -> impl Display {
    from_fn(move |f| {
        f.write_str("\"")?;
        bytes.iter().try_for_each(|&byte| match byte {
            b' '..=b'~' if !b"\"\\".contains(&byte) => write!(f, "{}", byte as char),
            _ => write!(f, "\\{byte:02X}"),
        })?;
        f.write_str("\"")
    })
}

/// Bare if it is an identifier.
fn name(name: &str) -> impl Display {
    let is_bare = name.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_')
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_$.".contains(&byte));
    from_fn(move |f| if is_bare { f.write_str(name) } else { quoted(name.as_bytes()).fmt(f) })
}

fn number(value: Scalar, dtype: Dtype) -> impl Display {
    from_fn(move |f| match value {
        Scalar::Complex(real, imaginary) => {
            let [real, imaginary] =
                [real, imaginary].map(|part| number(part.into(), dtype.real()).to_string());
            write!(f, "({real}, {imaginary})")
        }
        Scalar::Float(float) if !float.is_finite() => {
            let bytes: Vec<u8> =
                Literal::scalar(dtype, float).bytes().iter().rev().copied().collect();
            write!(f, "0x{}", hex::encode_upper(bytes))
        }
        // MLIR takes a number for a float only if it has a point.
        Scalar::Float(float) => match format!("{float:?}") {
            text if text.contains('.') => f.write_str(&text),
            text => f.write_str(&text.replace('e', ".0e")),
        },
        _ => value.fmt(f),
    })
}

/// The `count` elements from `first` on, as nested lists of the shape `dims`.
fn lists(
    f: &mut Formatter,
    dims: &[i64],
    first: usize,
    count: usize,
    element: &dyn Fn(usize) -> String,
) -> Result {
    let Some((&size, inner)) = dims.split_first() else { return f.write_str(&element(first)) };
    let step = count / size as usize;
    let row = |row| from_fn(move |f| lists(f, inner, first + row * step, step, element));
    write!(f, "[{}]", commas((0..size as usize).map(row)))
}

fn dense(
    f: &mut Formatter,
    ty: &TensorType,
    count: usize,
    element: &dyn Fn(usize) -> String,
) -> Result {
    f.write_str("dense<")?;
    match count {
        0 => {}
        1 => f.write_str(&element(0))?,
        _ => lists(f, ty.dims.as_deref().unwrap_or_default(), 0, count, element)?,
    }
    write!(f, "> : {ty}")
}

impl Display for Type {
    fn fmt(&self, f: &mut Formatter) -> Result {
        match self {
            Type::Number(Dtype::Pred) => f.write_str("i1"),
            Type::Number(dtype) if dtype.is_complex() => write!(f, "complex<{}>", dtype.real()),
            Type::Number(dtype) if dtype.is_signed() => write!(f, "i{}", dtype.bits()),
            Type::Number(dtype) if dtype.is_unsigned() => write!(f, "ui{}", dtype.bits()),
            Type::Number(dtype) => {
                let (width, layout) =
                    dtype.name().split_at(dtype.name().find('e').unwrap_or(dtype.name().len()));
                write!(f, "{width}{}", layout.to_uppercase())
            }
            Type::Tensor(tensor) => tensor.fmt(f),
            Type::Function(from, to) => write!(f, "({}) -> ({})", commas(&**from), commas(&**to)),
            Type::Named(name, held) if held.is_empty() && &**name != "tuple" => name.fmt(f),
            Type::Named(name, held) => write!(f, "{name}<{}>", commas(&**held)),
        }
    }
}

impl Display for TensorType {
    fn fmt(&self, f: &mut Formatter) -> Result {
        f.write_str(if self.dims.is_some() { "tensor<" } else { "tensor<*x" })?;
        for &size in self.dims.iter().flatten() {
            if size < 0 { f.write_str("?x") } else { write!(f, "{size}x") }?;
        }
        self.element.fmt(f)?;
        self.encoding.iter().try_for_each(|encoding| write!(f, ", {encoding}"))?;
        f.write_str(">")
    }
}

impl Display for Dictionary {
    fn fmt(&self, f: &mut Formatter) -> Result {
        let entries = self
            .0
            .iter()
            .map(|(key, value)| from_fn(move |f| write!(f, "{} = {value}", name(key))));
        write!(f, "{{{}}}", commas(entries))
    }
}

impl Display for Attribute {
    fn fmt(&self, f: &mut Formatter) -> Result {
        match *self {
            Attribute::Bool(value) => value.fmt(f),
            Attribute::Integer(value, Dtype::S64) => value.fmt(f),
            Attribute::Integer(value, dtype) => {
                write!(f, "{} : {}", Scalar::from(value).cast(dtype), Type::Number(dtype))
            }
            Attribute::Float(value, dtype) => {
                write!(f, "{} : {}", number(value.into(), dtype), Type::Number(dtype))
            }
            Attribute::String(ref bytes) => quoted(bytes).fmt(f),
            Attribute::Type(ref ty) => ty.fmt(f),
            Attribute::Symbol(ref symbol) => write!(f, "@{}", name(symbol)),
            Attribute::Dense(ref ty, ref values) => {
                dense(f, ty, values.len(), &|at| number(values.get(at), values.dtype()).to_string())
            }
            Attribute::Strings(ref ty, ref values) => {
                dense(f, ty, values.len(), &|at| quoted(&values[at]).to_string())
            }
            Attribute::List(ref items) => write!(f, "[{}]", commas(&**items)),
            Attribute::Dictionary(ref entries) => entries.fmt(f),
            Attribute::Named(ref name, ref parameters) => {
                write!(f, "{name}<{}>", commas(&**parameters))
            }
        }
    }
}
