//! Matrix decompositions, solvers and Fourier transforms.

mod decompose;
mod fourier;
mod jacobi;
mod matrices;
mod solve;
mod svd;
mod tridiagonal;

use crate::prelude::*;

pub fn register(ops: &mut Registry) {
    register!(ops, decompose, fourier, solve, svd, tridiagonal);
}
