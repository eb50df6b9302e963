//! Arithmetic: elementwise ops, special functions, casts, reductions, scans and matrix products.

mod binary;
mod cast;
mod chlo;
mod compare;
mod einsum;
mod gradient;
mod matmul;
mod reduce;
mod scan;
mod special;
mod trigonometry;
mod unary;

pub use chlo::chlo_function;
pub use matmul::batch_matmul;
pub use reduce::arg_extreme;
pub use special::{erfc, erfinv, ndtri};

use crate::prelude::*;

pub type Function = for<'b> fn(Tensor<'b>) -> Tensor<'b>;
pub type FunctionOfTwo = for<'b> fn(Tensor<'b>, Tensor<'b>) -> Tensor<'b>;

pub fn register(ops: &mut Registry) {
    register!(ops, binary, cast, compare, einsum, gradient, matmul, reduce, scan, special, unary);
}

/// Refuses what broadcasting would accept, for the ops whose kernels don't broadcast.
fn same_shapes(tensors: &[Tensor]) -> Result<()> {
    match tensors.windows(2).find(|pair| pair[0].dims() != pair[1].dims()) {
        Some([a, b]) => bail!(InvalidNode, "the inputs {a} and {b} must have the same shape"),
        _ => Ok(()),
    }
}
