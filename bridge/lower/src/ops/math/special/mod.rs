//! Special functions, accurate to the precision of `f32` and of `f64`.
//!
//! Elementwise code has no branches: each function computes all its ranges and selects among them,
//! so NaN and infinity in a range that is not selected are harmless.

mod bessel;
mod erf;
mod gamma;
mod incomplete;
mod tables;

pub use erf::{erfc, erfinv, ndtri};
pub use gamma::{digamma, polygamma, zeta};
use tpubridge_hlo::broadcast_dims;

use super::{Function, FunctionOfTwo, same_shapes};
use crate::prelude::*;

pub const FUNCTIONS: &[(&str, Function)] = &[
    ("BesselI0", |x| x.widened(|x| bessel::i0e(x) * x.abs().exp())),
    ("BesselI0e", |x| x.widened(bessel::i0e)),
    ("BesselI1", |x| x.widened(|x| bessel::i1e(x) * x.abs().exp())),
    ("BesselI1e", |x| x.widened(bessel::i1e)),
    ("Digamma", |x| x.widened(|x| x.eq(0).select(f64::NEG_INFINITY, gamma::digamma(x)))),
    ("Erf", |x| x.erf()),
    ("Erfc", erfc),
    ("Erfinv", erfinv),
    ("Lgamma", gamma::lgamma),
    ("Ndtri", ndtri),
];

pub fn register(ops: &mut Registry) {
    ops.add("Igamma", |op| of_two(op, incomplete::igamma));
    ops.add("IgammaGradA", |op| of_two(op, incomplete::igamma_slope));
    ops.add("Igammac", |op| of_two(op, incomplete::igammac));
    ops.add("Polygamma", |op| of_two(op, gamma::polygamma));
    ops.add("RandomGammaGrad", |op| of_two(op, incomplete::gamma_sample_slope));
    ops.add("Zeta", |op| of_two(op, gamma::zeta));
    ops.add("Betainc", betainc);
}

fn of_two(op: &Op, function: FunctionOfTwo) -> Lowered {
    let [a, x] = op.inputs()?;
    let dims = broadcast_dims(a.dims(), x.dims())
        .ok_or_else(|| error!(InvalidNode, "the shapes {a} and {x} do not broadcast"))?;
    let wide = [a, x].map(|each| each.convert(x.dtype().widened()).broadcast_to(&dims));
    Ok(function(wide[0], wide[1]).convert(x.dtype()).into())
}

/// Only scalars broadcast.
fn betainc(op: &Op) -> Lowered {
    let inputs = op.inputs::<3>()?;
    let shaped: Vec<Tensor> = inputs.into_iter().filter(|input| input.rank() > 0).collect();
    same_shapes(&shaped)?;
    let dims = shaped.first().map_or(&[][..], |input| input.dims());
    let [a, b, x] = inputs.map(|input| input.broadcast_to(dims));
    Ok(incomplete::betainc(a, b, x).into())
}

/// The terms of a Chebyshev series that `dtype` can use; at least two.
fn significant(table: &[f64], dtype: Dtype) -> &[f64] {
    let negligible = table[0].abs() * dtype.epsilon() / 8.0;
    &table[..=table.iter().rposition(|term| term.abs() > negligible).unwrap_or(0).max(1)]
}

/// A Chebyshev series for `x` in `low..=high`.
fn chebyshev<'b>(x: Tensor<'b>, [low, high]: [f64; 2], table: &[f64]) -> Tensor<'b> {
    let last = significant(table, x.dtype()).len() - 1;
    let twice = (x - (low + high) / 2.0) * (4.0 / (high - low));
    // Clenshaw's recurrence.
    let start = (x.scalar_like(table[last]), x.scalar_like(0));
    let (b1, b2) =
        table[1..last].iter().rev().fold(start, |(b1, b2), &term| (twice * b1 - b2 + term, b1));
    0.5 * twice * b1 - b2 + table[0]
}

/// As [`chebyshev`] in `-1..=1`, with a third fewer instructions. The series is rewritten in powers
/// of `x`, which keeps its digits only if its terms fall quickly.
fn chebyshev_by_powers<'b>(x: Tensor<'b>, table: &[f64]) -> Tensor<'b> {
    let table = significant(table, x.dtype());
    // Clenshaw's recurrence again, on polynomials.
    let (mut b1, mut b2) = (vec![0.0; table.len()], vec![0.0; table.len()]);
    for (degree, term) in table.iter().enumerate().rev() {
        let factor = if degree == 0 { 1.0 } else { 2.0 };
        let shifted = [*term].into_iter().chain(b1.iter().map(|each| factor * each));
        b2 = shifted.zip(&b2).map(|(a, b)| a - b).collect();
        std::mem::swap(&mut b1, &mut b2);
    }
    let highest = x.scalar_like(b1[table.len() - 1]);
    b1.iter().rev().skip(1).fold(highest, |sum, &coefficient| sum * x + coefficient)
}
