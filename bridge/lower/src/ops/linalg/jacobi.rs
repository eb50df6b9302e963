//! Jacobi's method, which finds the unitary V that makes a Hermitian form diagonal: `Vᴴ A V` for
//! eigenvalues, and `(A V)ᴴ (A V)` for singular values.
//!
//! It works on rows that each hold a column of `A V` and then the same column of V. One rotation
//! of two such rows then updates both matrices.

use super::matrices::{COLUMNS, ROWS, identity, phase, position, product, scaled, transposed};
use crate::prelude::*;

/// It takes about ten sweeps; this many stops it on input that never converges.
pub const MAX_SWEEPS: i32 = 60;

/// One column of `A V`, and the same of V, for each of several rows.
#[derive(Clone, Copy)]
pub struct Column<'b> {
    pub image: Tensor<'b>,
    pub vector: Tensor<'b>,
}

/// The Hermitian form to make diagonal.
pub struct Form {
    /// The element on the diagonal, which is real.
    pub diagonal: for<'b> fn(Column<'b>) -> Tensor<'b>,
    /// The element between two columns, and the size up to which that is only rounding error.
    pub coupling: for<'b> fn(Column<'b>, Column<'b>) -> [Tensor<'b>; 2],
}

/// A form, and the number of rows of A.
type Measure<'f> = (&'f Form, i64);

fn split(rows: Tensor, height: i64) -> Column {
    let part = |start, limit| rows.slice_axis(COLUMNS, start, limit);
    Column { image: part(0, height), vector: part(height, rows.dim(COLUMNS)) }
}

/// The inner product of each row of `a` with the same row of `b`.
pub fn inner<'b>(a: Tensor<'b>, b: Tensor<'b>) -> Tensor<'b> {
    (a.conj() * b).sum(&[COLUMNS])
}

pub fn squared_length(x: Tensor) -> Tensor {
    real_part(inner(x, x))
}

pub fn real_part(x: Tensor) -> Tensor {
    x.convert(x.dtype().real())
}

/// The form's diagonal in descending order, `A V` and V. The elements of `a` are at most about one.
pub fn diagonalize<'b>(a: Tensor<'b>, form: &Form, max_sweeps: i32) -> [Tensor<'b>; 3] {
    let (height, width) = (a.dim(ROWS), a.dim(COLUMNS));
    let rows = a.builder().concat(&[transposed(a), identity(a, width, width)], COLUMNS);
    let rows = sweep(rows, (form, height), max_sweeps);
    let values = (form.diagonal)(split(rows, height));
    let places = descending_places(values);
    let sorted = product(transposed(rows), places.select(a.scalar_like(1), 0));
    [
        places.select(values.insert_axis(COLUMNS), 0).sum(&[ROWS]),
        sorted.slice_axis(ROWS, 0, height),
        sorted.slice_axis(ROWS, height, height + width),
    ]
}

/// `[batch, i, j]` is true if value `i` comes in place `j` of the descending order.
fn descending_places(values: Tensor) -> Tensor {
    let (own, other) = (values.insert_axis(COLUMNS), values.insert_axis(ROWS));
    let greater = other.gt(own);
    let (row, column) = (position(greater, ROWS), position(greater, COLUMNS));
    let ahead = greater | (other.eq(own) & column.lt(row));
    ahead.convert(Dtype::S32).sum(&[COLUMNS]).insert_axis(COLUMNS).eq(column)
}

/// Rotates pairs of rows until none are coupled.
///
/// The two halves of the rows are paired off, and move on as in a round-robin tournament, so that
/// after one sweep each pair has met and each row is back in its place. An odd number of rows gets
/// a row of zeros, which never rotates.
fn sweep<'b>(x: Tensor<'b>, measure: Measure, max_sweeps: i32) -> Tensor<'b> {
    let (hlo, count) = (x.builder(), x.dim(ROWS));
    let half = (count + 1) / 2;
    let even = x.pad_axis(0, ROWS, 0, 2 * half - count);
    let flag = |value: bool| hlo.scalar(Dtype::Pred, value);
    let (top, bottom) = (even.slice_axis(ROWS, 0, half), even.slice_axis(ROWS, half, 2 * half));
    let result = hlo.while_loop(
        &[top, bottom, flag(true), hlo.scalar(Dtype::S32, 0)],
        |state| state[2] & state[3].lt(max_sweeps),
        |state| {
            let swept = hlo.repeat(2 * half - 1, &[state[0], state[1], flag(false)], |_, round| {
                let [top, bottom, rotated] = rotate(round[0], round[1], measure);
                let [top, bottom] = next_round(top, bottom);
                vec![top, bottom, round[2] | rotated]
            });
            [swept, vec![state[3] + 1]].concat()
        },
    );
    hlo.concat(&result[..2], ROWS).slice_axis(ROWS, 0, count)
}

/// Uncouples each row of `p` from the same row of `q`, and tells whether any was coupled.
fn rotate<'b>(p: Tensor<'b>, q: Tensor<'b>, (form, height): Measure) -> [Tensor<'b>; 3] {
    let (a, b) = (split(p, height), split(q, height));
    let [coupling, noise] = (form.coupling)(a, b);
    // The floor ends the work on rows that are nothing but rounding error.
    let coupled = coupling.abs().gt(noise.max(p.dtype().epsilon().powi(4)));

    let gap = 0.5 * ((form.diagonal)(b) - (form.diagonal)(a));
    let ratio = gap.abs() / coupling.abs();
    let size = 1 / (ratio + (1 + ratio.square()).sqrt());
    let tangent = coupled.select(gap.lt(0).select(-size, size), 0);
    let cosine = (1 + tangent.square()).rsqrt();
    let sine = scaled(phase(coupling), cosine * tangent).insert_axis(COLUMNS);
    let cosine = cosine.insert_axis(COLUMNS);
    let any = coupled.reduce(Binary::Or, &[0, 1]);
    [scaled(p, cosine) - sine.conj() * q, scaled(q, cosine) + sine * p, any]
}

/// The first row stays, and the others move one seat around the table.
fn next_round<'b>(top: Tensor<'b>, bottom: Tensor<'b>) -> [Tensor<'b>; 2] {
    let (hlo, count) = (top.builder(), top.dim(ROWS));
    if count == 1 {
        return [top, bottom];
    }
    let rows = |x: Tensor<'b>, start, limit| x.slice_axis(ROWS, start, limit);
    [
        hlo.concat(&[rows(top, 0, 1), rows(bottom, 0, 1), rows(top, 1, count - 1)], ROWS),
        hlo.concat(&[rows(bottom, 1, count), rows(top, count - 1, count)], ROWS),
    ]
}
