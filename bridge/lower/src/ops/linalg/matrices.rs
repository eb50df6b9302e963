//! Batches of matrices. The algorithms see one batch axis, however many the input has.

use tpubridge_hlo::Precision;

use crate::ops::math::batch_matmul;
use crate::prelude::*;

pub const ROWS: usize = 1;
pub const COLUMNS: usize = 2;

/// The batch axes and the type of an input, to give back to the results.
pub struct Batch<'b> {
    dims: &'b [i64],
    dtype: Dtype,
}

impl<'b> Batch<'b> {
    /// Splits `x`, of rank 2 or more, into its batch and a `[batch, rows, columns]` tensor in a
    /// type of at least 32 bits.
    pub fn split(x: Tensor<'b>) -> (Batch<'b>, Tensor<'b>) {
        let (dims, matrix) = x.dims().split_at(x.rank() - 2);
        let flat = x.reshape(&[dims.iter().product(), matrix[0], matrix[1]]);
        (Batch { dims, dtype: x.dtype() }, flat.convert(x.dtype().widened()))
    }

    pub fn of_matrices(op: &Op<'b>, name: &str) -> Result<(Batch<'b>, Tensor<'b>)> {
        let x = op.ranked_at_least(name, 2)?;
        ensure!(x.dtype().real().is_float(), Unsupported, "`{name}` is {x}, but must hold floats");
        Ok(Batch::split(x))
    }

    pub fn of_squares(op: &Op<'b>, name: &str) -> Result<(Batch<'b>, Tensor<'b>)> {
        let (batch, x) = Batch::of_matrices(op, name)?;
        let (rows, columns) = (x.dim(ROWS), x.dim(COLUMNS));
        require!(rows == columns, "`{name}` is {rows} by {columns}, and not square");
        Ok((batch, x))
    }

    /// The input `rhs`, which must have this batch and so many rows.
    pub fn right_side(&self, op: &Op<'b>, rows: i64) -> Result<Tensor<'b>> {
        let (batch, rhs) = Batch::of_matrices(op, "rhs")?;
        require!(
            batch.dims == self.dims && rhs.dim(ROWS) == rows,
            "`rhs` must have the batch axes {:?} and {rows} rows",
            self.dims
        );
        Ok(rhs)
    }

    /// A result, whose first axis is the batch, with the input's batch axes and type.
    pub fn restore(&self, x: Tensor<'b>) -> Tensor<'b> {
        x.reshape(&[self.dims, x.dims().get(1..).unwrap_or_default()].concat()).convert(self.dtype)
    }

    /// Stands for a factor that was not asked for, in the shape that the ops declare.
    pub fn nothing(&self, hlo: &'b Builder) -> Tensor<'b> {
        hlo.zeros(self.dtype, &[0])
    }
}

/// Each element's position along `axis`.
pub fn position(x: Tensor, axis: usize) -> Tensor {
    x.builder().iota(Dtype::S32, x.dims(), axis)
}

/// Matrices with the batch and type of `like`, and ones on their diagonals.
pub fn identity(like: Tensor, rows: i64, columns: i64) -> Tensor {
    let ones = like.scalar_like(1).broadcast_to(&[like.dim(0), rows, columns]);
    position(ones, ROWS).eq(position(ones, COLUMNS)).select(ones, 0)
}

/// The diagonals of square matrices.
pub fn diagonal(x: Tensor) -> Tensor {
    position(x, ROWS).eq(position(x, COLUMNS)).select(x, 0).sum(&[ROWS])
}

pub fn transposed(x: Tensor) -> Tensor {
    x.transpose(&[0, COLUMNS, ROWS])
}

pub fn adjoint(x: Tensor) -> Tensor {
    transposed(x).conj()
}

/// A product at full precision, since the steps of an algorithm compound a matrix unit's rounding.
pub fn product<'b>(a: Tensor<'b>, b: Tensor<'b>) -> Tensor<'b> {
    batch_matmul([a, b], [false; 2], a.dtype(), Precision::Highest)
}

/// Multiplies by a real factor. A complex product would cost more, and a quotient could overflow.
pub fn scaled<'b>(x: Tensor<'b>, factor: Tensor<'b>) -> Tensor<'b> {
    if x.dtype().is_complex() { (x.real() * factor).complex(x.imag() * factor) } else { x * factor }
}

/// The matrices scaled so that sums of squares neither overflow nor vanish, and the real
/// `[batch, 1]` factors that undo this.
pub fn normalized(x: Tensor) -> (Tensor, Tensor) {
    let least = x.dtype().min_positive();
    let size = x.abs().reduce(Binary::Maximum, &[ROWS, COLUMNS]).clamp(least, 0.5 / least);
    let size = size.insert_axis(1);
    (scaled(x, 1 / size.insert_axis(1)), size)
}

/// `x / |x|`, and one for zero.
pub fn phase(x: Tensor) -> Tensor {
    x.eq(0).select(1, x.sign())
}
