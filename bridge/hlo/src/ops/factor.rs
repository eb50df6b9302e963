//! Fourier transforms, and the matrix factorizations that XLA expands by itself.
//!
//! Matrices lie in the last two axes, and the axes before them are a batch.

use crate::{CustomCall, Fourier, Operation, Shape, Tensor, Transpose};

/// How a triangular matrix `a` and the unknowns `x` make up a system of equations.
#[derive(Clone, Copy, Debug)]
pub struct Triangular {
    /// `a x = b`, or else `x a = b`.
    pub left_side: bool,
    pub lower: bool,
    /// The diagonal is taken to be ones, and is not read.
    pub unit_diagonal: bool,
    pub transpose: Transpose,
}

impl<'b> Tensor<'b> {
    fn is_matrices(self) -> bool {
        self.rank() >= 2 && self.dtype().real().is_float()
    }

    fn is_square(self) -> bool {
        self.is_matrices() && self.dim(self.rank() - 2) == self.dim(self.rank() - 1)
    }

    /// The dimensions of one value for each element of the matrices' diagonals.
    fn diagonal_dims(self) -> Vec<i64> {
        let (batch, matrix) = self.dims().split_at(self.rank() - 2);
        [batch, &[matrix[0].min(matrix[1])]].concat()
    }

    /// Transforms the last axes, where the signal has the sizes `lengths`. The spectrum of a real
    /// signal keeps only the first half of the last axis.
    pub fn fft(self, kind: Fourier, lengths: &[i64]) -> Tensor<'b> {
        let (builder, dtype) = (self.builder, self.dtype());
        let valid = (1..=self.rank().min(3)).contains(&lengths.len())
            && lengths.iter().all(|&length| length > 0);
        require!(builder, valid, "{self} has no transform of the lengths {lengths:?}");
        let signal = [&self.dims()[..self.rank() - lengths.len()], lengths].concat();
        let mut half = signal.clone();
        half[self.rank() - 1] = lengths[lengths.len() - 1] / 2 + 1;
        let complex = dtype.complex().unwrap_or(dtype);
        let (real, full) = (Shape::array(dtype.real(), &signal), Shape::array(complex, &signal));
        let (input, output) = match kind {
            Fourier::Fft | Fourier::Ifft => (full.clone(), full),
            Fourier::Rfft => (real, Shape::Array(complex, half)),
            Fourier::Irfft => (Shape::Array(complex, half), real),
        };
        require!(
            builder,
            complex.is_complex() && *self.shape() == input,
            "{self} has no {} of the lengths {lengths:?}",
            kind.name()
        );
        builder.add(Operation::Fft(kind, lengths.to_vec()), output, &[self])
    }

    /// The lower factor, from the lower triangle. What it has above the diagonal is arbitrary.
    pub fn cholesky(self) -> Tensor<'b> {
        require!(self.builder, self.is_square(), "{self} is not a batch of square matrices");
        self.derive(Operation::Cholesky, self.dims().to_vec())
    }

    /// Solves `self x = rhs`, or the adjoint system, reading one triangle of `self`.
    pub fn triangular_solve(self, rhs: Tensor<'b>, lower: bool, adjoint: bool) -> Tensor<'b> {
        let transpose = if adjoint { Transpose::Adjoint } else { Transpose::None };
        self.solve(rhs, Triangular { left_side: true, lower, unit_diagonal: false, transpose })
    }

    /// Solves any triangular system whose matrix is `self`.
    pub fn solve(self, rhs: Tensor<'b>, how: Triangular) -> Tensor<'b> {
        let fits = self.is_square()
            && (rhs.dtype(), rhs.rank()) == (self.dtype(), self.rank())
            && rhs.dims().starts_with(&self.dims()[..self.rank() - 2])
            && rhs.dim(self.rank() - 1 - usize::from(how.left_side)) == self.dim(self.rank() - 1);
        require!(self.builder, fits, "{self} and {rhs} are not a system of equations");
        self.builder.add(Operation::TriangularSolve(how), rhs.shape().clone(), &[self, rhs])
    }

    /// LAPACK's form of QR: R with Householder reflectors below it, and the reflectors' scales.
    pub fn qr(self) -> [Tensor<'b>; 2] {
        let whole = || {
            require!(self.builder, self.is_matrices(), "{self} is not a batch of matrices");
            let scales = Shape::Array(self.dtype(), self.diagonal_dims());
            let shape = Shape::Tuple(vec![self.shape().clone(), scales]);
            self.builder.custom_call(CustomCall::new("Qr", ""), &[self], shape, None)
        };
        whole().pair()
    }

    /// The leading columns of Q, from the results of [`Tensor::qr`] with that many columns.
    pub fn householder_product(self, scales: Tensor<'b>) -> Tensor<'b> {
        let fits = self.is_matrices()
            && self.dim(self.rank() - 2) >= self.dim(self.rank() - 1)
            && (scales.dtype(), scales.rank() + 1) == (self.dtype(), self.rank());
        require!(self.builder, fits, "{self} and {scales} are not Householder reflectors");
        let call = CustomCall::new("ProductOfElementaryHouseholderReflectors", "");
        self.builder.custom_call(call, &[self, scales], self.shape().clone(), None)
    }

    /// The ascending eigenvalues, and the eigenvectors as columns, of the Hermitian matrices that
    /// one triangle gives. Jacobi's sweeps end once little enough is left off the diagonal.
    pub fn eigh(self, lower: bool, max_sweeps: i32, tolerance: f32) -> [Tensor<'b>; 2] {
        let whole = || {
            require!(self.builder, self.is_square(), "{self} is not a batch of square matrices");
            let values = Shape::Array(self.dtype().real(), self.diagonal_dims());
            let shape = Shape::Tuple(vec![self.shape().clone(), values]);
            let sorted = 1;
            let config = format!("{},{sorted},{max_sweeps},{tolerance:e}", u8::from(lower));
            self.builder.custom_call(CustomCall::new("Eigh", config), &[self], shape, None)
        };
        let pair = whole();
        [pair.element(1), pair.element(0)]
    }
}
