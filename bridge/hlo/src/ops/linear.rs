//! Matrix products and convolutions.

use super::window::positions;
use super::{are_axes, dims_without};
use crate::{Dtype, Operation, Precision, Shape, Tensor, WindowDim};

/// The axes that a product pairs up. Each lists those of the left factor, and then of the right.
#[derive(Clone, Debug, Default)]
pub struct DotAxes {
    pub batch: [Vec<usize>; 2],
    pub contracted: [Vec<usize>; 2],
}

impl DotAxes {
    /// The batch axes of one factor, and then its contracted axes.
    pub(crate) fn paired(&self, side: usize) -> Vec<usize> {
        [&self.batch[side][..], &self.contracted[side]].concat()
    }
}

/// The roles of one tensor's axes. `inner` is summed over in the operands, and holds the result's
/// features. `outer` is the batch, or a kernel's outputs.
#[derive(Clone, Debug, Default)]
pub struct ConvolutionAxes {
    pub outer: usize,
    pub inner: usize,
    pub spatial: Vec<usize>,
}

/// Everything about a convolution but its operands.
#[derive(Clone, Debug)]
pub struct Convolution {
    pub input: ConvolutionAxes,
    pub kernel: ConvolutionAxes,
    pub output: ConvolutionAxes,
    /// One for each spatial axis; its size is the kernel's.
    pub window: Vec<WindowDim>,
    pub feature_groups: i64,
    pub batch_groups: i64,
    pub precision: Precision,
}

impl Default for Convolution {
    fn default() -> Convolution {
        let (input, kernel, output, window) = Default::default();
        let precision = Precision::Default;
        Convolution { input, kernel, output, window, feature_groups: 1, batch_groups: 1, precision }
    }
}

impl<'b> Tensor<'b> {
    /// A product whose axes are the batch, then this tensor's others, then those of `other`.
    pub fn dot(
        self,
        other: Tensor<'b>,
        batch: [&[usize]; 2],
        contracted: [&[usize]; 2],
    ) -> Tensor<'b> {
        let axes = DotAxes { batch: batch.map(Vec::from), contracted: contracted.map(Vec::from) };
        self.dot_general(other, axes, self.dtype(), Precision::Default)
    }

    /// As `dot`, with the result's type, and the precision of a TPU's matrix unit.
    pub fn dot_general(
        self,
        other: Tensor<'b>,
        axes: DotAxes,
        result: Dtype,
        precision: Precision,
    ) -> Tensor<'b> {
        let (builder, own, others) = (self.builder, axes.paired(0), axes.paired(1));
        let valid = axes.batch[0].len() == axes.batch[1].len()
            && are_axes(&own, self.rank())
            && are_axes(&others, other.rank())
            && self.sizes(&own) == other.sizes(&others);
        require!(
            builder,
            valid,
            "{self} and {other} can't be multiplied: axes {own:?} must match axes {others:?}"
        );
        require!(builder, self.dtype() == other.dtype(), "{self} and {other} differ in type");
        let mut dims = self.sizes(&axes.batch[0]);
        dims.extend(dims_without(self.dims(), &own));
        dims.extend(dims_without(other.dims(), &others));
        let op = Operation::Dot(Box::new(axes), precision);
        builder.add(op, Shape::Array(result, dims), &[self, other])
    }

    pub fn convolve(self, kernel: Tensor<'b>, how: Convolution, result: Dtype) -> Tensor<'b> {
        let (builder, dims) = (self.builder, how.result_dims(self, kernel));
        let Some(dims) = dims.filter(|_| self.dtype() == kernel.dtype()) else {
            return builder.fail(format!("{self} can't be convolved with the kernel {kernel}"));
        };
        let op = Operation::Convolution(Box::new(how));
        builder.add(op, Shape::Array(result, dims), &[self, kernel])
    }
}

impl Convolution {
    fn result_dims(&self, input: Tensor, kernel: Tensor) -> Option<Vec<i64>> {
        let rank = self.window.len() + 2;
        let order = |own: &ConvolutionAxes| {
            let axes = [&[own.outer, own.inner], &own.spatial[..]].concat();
            ([axes.len(), input.rank(), kernel.rank()] == [rank; 3] && are_axes(&axes, rank))
                .then_some(axes)
        };
        let (input, kernel) =
            (input.sizes(&order(&self.input)?), kernel.sizes(&order(&self.kernel)?));
        let output = order(&self.output)?;

        let (feature_groups, batch_groups) = (self.feature_groups, self.batch_groups);
        let valid = feature_groups.min(batch_groups) == 1
            && kernel[1].checked_mul(feature_groups) == Some(input[1])
            && kernel[0] % feature_groups.max(batch_groups) == 0
            && input[0] % batch_groups == 0
            && self.window.iter().map(|dim| dim.size).eq(kernel[2..].iter().copied());
        valid.then_some(())?;
        let sizes =
            [vec![input[0] / batch_groups, kernel[0]], positions(&self.window, &input[2..])?];
        let mut dims = vec![0; rank];
        output.into_iter().zip(sizes.concat()).for_each(|(axis, size)| dims[axis] = size);
        Some(dims)
    }
}
