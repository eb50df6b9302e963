//! The singular value decomposition, by one-sided Jacobi rotations.
//!
//! Rotating pairs of columns of A until all are orthogonal gives `A V = U S`. The lengths of the
//! columns are then S. A QR decomposition of them gives U, even where some have length zero.

use super::decompose::{MAX_SWEEPS, qr, sweeps_attr};
use super::matrices::{
    Batch, COLUMNS, ROWS, adjoint, diagonal, identity, normalized, phase, position, product,
    scaled, transposed,
};
use crate::prelude::*;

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
    // Each row here is a column of A, followed by the same column of V.
    let vectors = hlo.concat(&[transposed(x), identity(x, columns, columns)], COLUMNS);
    let vectors = orthogonalize(vectors, rows, max_sweeps);
    let lengths = squared_lengths(vectors.slice_axis(COLUMNS, 0, rows)).sqrt();

    let places = descending_places(lengths);
    let s = places.select(lengths.insert_axis(COLUMNS), 0).sum(&[ROWS]);
    let sorted = product(transposed(vectors), places.select(x.scalar_like(1), 0));
    let [q, r] = qr(sorted.slice_axis(ROWS, 0, rows), full);
    let phases = phase(diagonal(r.slice_axis(ROWS, 0, columns)));
    let u = q * phases.pad_axis(1, 1, 0, q.dim(COLUMNS) - columns).insert_axis(ROWS);
    [s * size, u, sorted.slice_axis(ROWS, rows, rows + columns)]
}

fn squared_lengths(x: Tensor) -> Tensor {
    let squares =
        if x.dtype().is_complex() { x.real().square() + x.imag().square() } else { x * x };
    squares.sum(&[COLUMNS])
}

/// `[batch, i, j]` is true if value `i` comes in place `j` of the descending order.
fn descending_places(values: Tensor) -> Tensor {
    let (own, other) = (values.insert_axis(COLUMNS), values.insert_axis(ROWS));
    let greater = other.gt(own);
    let (row, column) = (position(greater, ROWS), position(greater, COLUMNS));
    let ahead = greater | (other.eq(own) & column.lt(row));
    ahead.convert(Dtype::S32).sum(&[COLUMNS]).insert_axis(COLUMNS).eq(column)
}

/// Rotates pairs of rows until the first `width` elements of all rows are orthogonal.
///
/// The two halves of the rows are paired off, and move on as in a round-robin tournament, so that
/// after one sweep each pair has met and each row is back in its place. An odd number of rows gets
/// a row of zeros, which never rotates.
fn orthogonalize(x: Tensor, width: i64, max_sweeps: i32) -> Tensor {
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
                let [top, bottom, rotated] = rotate(round[0], round[1], width);
                let [top, bottom] = next_round(top, bottom);
                vec![top, bottom, round[2] | rotated]
            });
            [swept, vec![state[3] + 1]].concat()
        },
    );
    hlo.concat(&result[..2], ROWS).slice_axis(ROWS, 0, count)
}

/// Makes each row of `p` orthogonal to the same row of `q`, and tells whether any was not.
fn rotate<'b>(p: Tensor<'b>, q: Tensor<'b>, width: i64) -> [Tensor<'b>; 3] {
    let (a, b) = (p.slice_axis(COLUMNS, 0, width), q.slice_axis(COLUMNS, 0, width));
    let (alpha, beta) = (squared_lengths(a), squared_lengths(b));
    let gamma = (a.conj() * b).sum(&[COLUMNS]);
    // The floor ends the work on rows that are only rounding noise.
    let epsilon = p.dtype().epsilon();
    let noise = alpha.sqrt() * beta.sqrt() * (epsilon * (width as f64).sqrt());
    let skewed = gamma.abs().gt(noise.max(epsilon.powi(4)));

    let gap = 0.5 * (beta - alpha);
    let size = gamma.abs() / (gap.abs() + gap.complex(gamma.abs()).abs());
    let tangent = skewed.select(gap.lt(0).select(-size, size), 0);
    let cosine = (1 + tangent.square()).rsqrt();
    let sine = scaled(phase(gamma), cosine * tangent).insert_axis(COLUMNS);
    let cosine = cosine.insert_axis(COLUMNS);
    let any = skewed.reduce(Binary::Or, &[0, 1]);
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
