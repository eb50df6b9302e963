//! Tridiagonal matrices. Element `i` of each diagonal belongs to row `i`, so the last element above
//! the diagonal and the first below it lie outside the matrix, and are ignored.

use super::matrices::{Batch, COLUMNS, ROWS, transposed};
use crate::prelude::*;

pub fn register(ops: &mut Registry) {
    ops.add("TridiagonalMatMul", multiply);
    ops.add("TridiagonalSolve", solve).limits("`perturb_singular` is refused");
}

fn multiply(op: &Op) -> Lowered {
    let rhs = op.ranked_at_least("rhs", 2)?;
    let (batch, flat) = Batch::split(rhs);
    let size = flat.dim(ROWS);
    let dims = [&rhs.dims()[..rhs.rank() - 2], &[1, size]].concat();
    let band = |name: &str| -> Result<Tensor> {
        let band = op.input(name)?;
        require!(band.dims() == dims, "`{name}` is {band}, but `rhs` needs {dims:?}");
        Ok(transposed(Batch::split(band).1))
    };
    let (above, main, below) = (band("superdiag")?, band("maindiag")?, band("subdiag")?);
    if size == 0 {
        return Ok(rhs.into());
    }
    let upper = above.slice_axis(ROWS, 0, size - 1) * flat.slice_axis(ROWS, 1, size);
    let lower = below.slice_axis(ROWS, 1, size) * flat.slice_axis(ROWS, 0, size - 1);
    let sum = main * flat + upper.pad_axis(0, ROWS, 0, 1) + lower.pad_axis(0, ROWS, 1, 0);
    Ok(batch.restore(sum).into())
}

/// A row of the system is kept as three neighbouring coefficients, and then its right side.
const BAND: i64 = 3;

fn solve(op: &Op) -> Lowered {
    ensure!(!op.attr::<bool>("perturb_singular")?, Unsupported, "`perturb_singular` must be false");
    let (batch, diagonals) = Batch::of_matrices(op, "diagonals")?;
    require!(diagonals.dim(ROWS) == BAND, "`diagonals` must have {BAND} rows");
    let size = diagonals.dim(COLUMNS);
    let rhs = batch.right_side(op, size)?;
    if rhs.count() == 0 {
        return Ok(batch.restore(rhs).into());
    }
    let band = |index| transposed(diagonals.slice_axis(ROWS, index, index + 1));
    let above = band(0).slice_axis(ROWS, 0, size - 1).pad_axis(0, ROWS, 0, 1);
    let rows = op.hlo().concat(&[band(2), band(1), above, rhs], COLUMNS);
    let upper = eliminate(rows, op.attr("partial_pivoting")?);
    // The kernel fills the solution of a singular system with NaN.
    let singular = column(upper, 0).eq(0).reduce(Binary::Or, &[ROWS]).insert_axis(ROWS);
    Ok(batch.restore(singular.select(f64::NAN, substitute(upper, rhs))).into())
}

fn column(rows: Tensor, index: i64) -> Tensor {
    rows.slice_axis(COLUMNS, index, index + 1)
}

fn right_side(rows: Tensor) -> Tensor {
    rows.slice_axis(COLUMNS, BAND, rows.dim(COLUMNS))
}

/// Drops a row's first coefficient, which has been eliminated.
fn shifted(row: Tensor) -> Tensor {
    let band = row.slice_axis(COLUMNS, 1, BAND).pad_axis(0, COLUMNS, 0, 1);
    row.builder().concat(&[band, right_side(row)], COLUMNS)
}

/// From rows that start below the diagonal, rows that start on it.
fn eliminate(rows: Tensor, pivoting: bool) -> Tensor {
    let (hlo, last) = (rows.builder(), rows.dim(ROWS) - 1);
    let first = shifted(rows.slice_axis(ROWS, 0, 1));
    let state = hlo.repeat(last, &[rows.zeros_like(), first], |i, state| {
        let (mut pivot, mut other) = (state[1], rows.dynamic_slice_axis(ROWS, i + 1, 1));
        if pivoting {
            let exchange = column(other, 0).abs().gt(column(pivot, 0).abs());
            (pivot, other) = (exchange.select(other, pivot), exchange.select(pivot, other));
        }
        let remaining = other - column(other, 0) / column(pivot, 0) * pivot;
        vec![state[0].dynamic_update_axis(pivot, ROWS, i), shifted(remaining)]
    });
    hlo.concat(&[state[0].slice_axis(ROWS, 0, last), state[1]], ROWS)
}

/// Solves from the last row up. The solution has the shape of `like`.
fn substitute<'b>(upper: Tensor<'b>, like: Tensor<'b>) -> Tensor<'b> {
    let (size, zeros) = (upper.dim(ROWS), like.slice_axis(ROWS, 0, 1).zeros_like());
    upper.builder().repeat(size, &[like.zeros_like(), zeros, zeros], |step, state| {
        let i = (size - 1) - step;
        let row = upper.dynamic_slice_axis(ROWS, i, 1);
        let known = column(row, 1) * state[1] + column(row, 2) * state[2];
        let value = (right_side(row) - known) / column(row, 0);
        vec![state[0].dynamic_update_axis(value, ROWS, i), value, state[1]]
    })[0]
}
