//! Cholesky, QR, and the eigenvalues of Hermitian matrices.

use super::jacobi::{Form, MAX_SWEEPS, diagonalize, inner, real_part, squared_length};
use super::matrices::{Batch, COLUMNS, ROWS, adjoint, identity, normalized, position, scaled};
use crate::prelude::*;

/// `Vᴴ A V`. Rounding leaves it not quite Hermitian, so the two sides are averaged.
const RAYLEIGH: Form = Form {
    diagonal: |column| real_part(inner(column.vector, column.image)),
    coupling: |a, b| {
        let size = squared_length(a.image).sqrt() + squared_length(b.image).sqrt();
        let mean = 0.5 * (inner(a.vector, b.image) + inner(a.image, b.vector));
        [mean, size * size.dtype().epsilon()]
    },
};

pub fn register(ops: &mut Registry) {
    ops.add("Cholesky", cholesky);
    ops.add("Qr", |op| {
        let (batch, x) = Batch::of_matrices(op, "input")?;
        Ok(qr(x, op.attr("full_matrices")?).map(|factor| batch.restore(factor)).into())
    });
    ops.add("SelfAdjointEigV2", self_adjoint_eig)
        .limits("an eigenvector's sign or phase can differ from TensorFlow's");
    ops.add("XlaSelfAdjointEig", xla_self_adjoint_eig);
}

fn triangle(x: Tensor, lower: bool) -> Tensor {
    let (row, column) = (position(x, ROWS), position(x, COLUMNS));
    (if lower { row.ge(column) } else { row.le(column) }).select(x, 0)
}

/// As in the kernel, a matrix that is not positive definite gives NaN in the lower triangle.
fn cholesky(op: &Op) -> Lowered {
    let (batch, x) = Batch::of_squares(op, "input")?;
    let factor = if x.count() == 0 { x } else { triangle(x.cholesky(), true) };
    Ok(batch.restore(factor).into())
}

pub fn qr(x: Tensor, full: bool) -> [Tensor; 2] {
    let (count, rows, columns) = (x.dim(0), x.dim(ROWS), x.dim(COLUMNS));
    let inner = if full { rows } else { rows.min(columns) };
    if x.count() == 0 {
        return [identity(x, rows, inner), x.resize(&[count, inner, columns])];
    }
    let (x, size) = normalized(x);
    let [packed, scales] = x.qr();
    let r = triangle(packed.slice_axis(ROWS, 0, inner), false);
    let q = packed.resize(&[count, rows, inner]).householder_product(scales);
    [q, scaled(r, size.insert_axis(1))]
}

/// XLA's own `Eigh` stops when half the digits are right, so this does its own sweeps.
fn self_adjoint_eig(op: &Op) -> Lowered {
    let (batch, x) = Batch::of_squares(op, "input")?;
    let [values, vectors] = eigenpairs(x, |x| {
        let whole = position(x, ROWS).ge(position(x, COLUMNS)).select(x, adjoint(x));
        // The negative's eigenvalues descend as these ascend.
        let (negative, size) = normalized(-whole);
        let [values, _, vectors] = diagonalize(negative, &RAYLEIGH, MAX_SWEEPS);
        [-values * size, vectors]
    });
    let wanted = op.attr("compute_v")?;
    let vectors = if wanted { batch.restore(vectors) } else { batch.nothing(op.hlo()) };
    Ok([batch.restore(values), vectors].into())
}

fn xla_self_adjoint_eig(op: &Op) -> Lowered {
    let (batch, x) = Batch::of_squares(op, "a")?;
    let (lower, sweeps, tolerance) = (op.attr("lower")?, sweeps_attr(op)?, op.attr("epsilon")?);
    let results = eigenpairs(x, |x| x.eigh(lower, sweeps, tolerance));
    Ok(results.map(|result| batch.restore(result)).into())
}

/// Runs `method`, unless there are no elements.
fn eigenpairs<'b>(
    x: Tensor<'b>,
    method: impl FnOnce(Tensor<'b>) -> [Tensor<'b>; 2],
) -> [Tensor<'b>; 2] {
    if x.count() == 0 { [x.reshape(&[x.dim(0), x.dim(ROWS)]), x] } else { method(x) }
}

pub fn sweeps_attr(op: &Op) -> Result<i32> {
    Ok(op.attr::<usize>("max_iter")?.try_into().unwrap_or(i32::MAX))
}
