//! The singular value decomposition, by one-sided Jacobi rotations.
//!
//! Rotating pairs of columns of A until all are orthogonal gives `A V = U S`. The lengths of the
//! columns are then S. A QR decomposition of them gives U, even where some have length zero.

use super::decompose::{qr, sweeps_attr};
use super::jacobi::{Form, MAX_SWEEPS, diagonalize, inner, squared_length};
use super::matrices::{Batch, COLUMNS, ROWS, adjoint, diagonal, identity, normalized, phase};
use crate::prelude::*;

/// The inner products of the columns of `A V`.
const GRAM: Form = Form {
    diagonal: |column| squared_length(column.image),
    coupling: |a, b| {
        let (a, b) = (a.image, b.image);
        let rounding = a.dtype().epsilon() * (a.dim(COLUMNS) as f64).sqrt().min(8.0);
        [inner(a, b), squared_length(a).sqrt() * squared_length(b).sqrt() * rounding]
    },
};

pub fn register(ops: &mut Registry) {
    ops.add("Svd", |op| {
        let (batch, x) = Batch::of_matrices(op, "input")?;
        let mut results = svd(x, op.attr("full_matrices")?, MAX_SWEEPS).map(|x| batch.restore(x));
        if !op.attr::<bool>("compute_uv")? {
            results[1..].fill(batch.nothing(op.hlo()));
        }
        Ok(results.into())
    })
    .limits("the sign or phase of a pair of singular vectors can differ from TensorFlow's");
    ops.add("XlaSvd", |op| {
        let (batch, x) = Batch::of_matrices(op, "a")?;
        Ok(svd(x, true, sweeps_attr(op)?).map(|result| batch.restore(result)).into())
    })
    .limits("converges to the type's precision, whatever `epsilon` is");
}

/// S in descending order, U and V.
fn svd(x: Tensor, full: bool, max_sweeps: i32) -> [Tensor; 3] {
    let (hlo, rows, columns) = (x.builder(), x.dim(ROWS), x.dim(COLUMNS));
    if rows < columns {
        let [s, u, v] = svd(adjoint(x), full, max_sweeps);
        return [s, v, u];
    }
    if x.count() == 0 {
        let s = hlo.zeros(x.dtype(), &[x.dim(0), columns]);
        return [s, qr(x, full)[0], identity(x, columns, columns)];
    }
    let (x, size) = normalized(x);
    let [squares, image, v] = diagonalize(x, &GRAM, max_sweeps);
    let [q, r] = qr(image, full);
    let phases = phase(diagonal(r.slice_axis(ROWS, 0, columns)));
    let u = q * phases.pad_axis(1, 1, 0, q.dim(COLUMNS) - columns).insert_axis(ROWS);
    [squares.sqrt() * size, u, v]
}
