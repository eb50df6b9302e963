//! The decompositions that XLA has: Cholesky, QR, and eigenvalues of Hermitian matrices.

use super::matrices::{Batch, COLUMNS, ROWS, identity, normalized, position, scaled};
use crate::prelude::*;

/// Jacobi's method takes about ten sweeps; this many stops it on input that never converges.
pub const MAX_SWEEPS: i32 = 60;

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
    [
        packed.resize(&[count, rows, inner]).householder_product(scales),
        scaled(r, size.insert_axis(1)),
    ]
}

fn eigh(x: Tensor, lower: bool, max_sweeps: i32, tolerance: f32) -> [Tensor; 2] {
    if x.count() == 0 {
        return [x.reshape(&[x.dim(0), x.dim(ROWS)]), x];
    }
    let (x, size) = normalized(triangle(x, lower));
    let [values, vectors] = x.eigh(lower, max_sweeps, tolerance);
    [values * size, vectors]
}

fn self_adjoint_eig(op: &Op) -> Lowered {
    let (batch, x) = Batch::of_squares(op, "input")?;
    let [values, vectors] = eigh(x, true, MAX_SWEEPS, x.dtype().epsilon() as f32);
    let wanted = op.attr("compute_v")?;
    let vectors = if wanted { batch.restore(vectors) } else { batch.nothing(op.hlo()) };
    Ok([batch.restore(values), vectors].into())
}

fn xla_self_adjoint_eig(op: &Op) -> Lowered {
    let (batch, x) = Batch::of_squares(op, "a")?;
    let results = eigh(x, op.attr("lower")?, sweeps_attr(op)?, op.attr("epsilon")?);
    Ok(results.map(|result| batch.restore(result)).into())
}

pub fn sweeps_attr(op: &Op) -> Result<i32> {
    Ok(op.attr::<usize>("max_iter")?.try_into().unwrap_or(i32::MAX))
}
