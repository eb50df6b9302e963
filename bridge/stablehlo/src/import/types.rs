//! Declared types, and the shapes that they stand for.

use tpubridge_diagnostic::{Diagnostic, Result, error};
use tpubridge_hlo::{Builder, Dtype, Shape};
use tpubridge_mlir::Type;
use tpubridge_tensor::element_count;

use crate::read::{FUTURE, TOKEN};

pub fn is_token(ty: &Type) -> bool {
    matches!(ty, Type::Named(name, _) if &**name == TOKEN)
}

pub fn tuple_items(ty: &Type) -> Option<&[Type]> {
    match ty {
        Type::Named(name, items) if &**name == "tuple" => Some(items),
        _ => None,
    }
}

/// The element type of a tensor.
pub fn dtype_of(ty: &Type) -> Result<Dtype> {
    match ty.as_tensor().map(|tensor| &tensor.element) {
        Some(&Type::Number(dtype)) => Ok(dtype),
        _ => Err(unsupported(ty)),
    }
}

pub fn unsupported(ty: &Type) -> Diagnostic {
    error!(Unsupported, "the type `{ty}` is not supported here")
        .help("use tensors of booleans, integers, floats or complex numbers")
}

/// The shape of a type that has no open size.
pub fn shape_of(ty: &Type) -> Result<Shape> {
    if is_token(ty) {
        return Ok(Shape::Token);
    }
    if let Some(items) = tuple_items(ty) {
        return items.iter().map(shape_of).collect::<Result<_>>().map(Shape::Tuple);
    }
    let dtype = dtype_of(ty)?;
    let dims = ty.as_tensor().and_then(|tensor| tensor.known_dims()).ok_or_else(|| {
        error!(UnknownShape, "nothing settles the open sizes of `{ty}`")
            .help("export the function with static shapes")
    })?;
    array(dtype, dims)
}

/// The builder does not look for oversized arrays inside a tuple.
pub fn array(dtype: Dtype, dims: &[i64]) -> Result<Shape> {
    let fits = element_count(dims).is_some_and(|count| count <= Builder::MAX_ELEMENTS);
    require!(fits && dims.len() <= Builder::MAX_RANK, "{dims:?} is not a valid shape");
    Ok(Shape::array(dtype, dims))
}

/// Whether a value of `shape` may have the type `ty`.
pub fn admits(ty: &Type, shape: &Shape) -> bool {
    match (ty, shape) {
        (Type::Tensor(tensor), Shape::Array(dtype, dims)) => {
            let agree = |stated: &Vec<i64>| {
                stated.len() == dims.len()
                    && stated.iter().zip(dims).all(|(&a, &b)| a < 0 || a == b)
            };
            tensor.element == Type::Number(*dtype) && tensor.dims.as_ref().is_none_or(agree)
        }
        (Type::Named(name, types), Shape::Tuple(items)) if matches!(&**name, "tuple" | FUTURE) => {
            types.len() == items.len() && types.iter().zip(items).all(|(ty, item)| admits(ty, item))
        }
        _ => is_token(ty) && *shape == Shape::Token,
    }
}
