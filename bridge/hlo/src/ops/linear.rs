//! Matrix products and convolutions.

use tpubridge_proto::xla::precision_config::Precision;
use tpubridge_proto::xla::{
    ConvolutionDimensionNumbers, DotDimensionNumbers, HloInstructionProto, PrecisionConfig,
};

use super::window::{positions, window_proto};
use super::{are_axes, dims_without, opcode, to_axes, to_i64s};
use crate::{Dtype, Shape, Tensor, WindowDim};

/// Everything about a convolution but its operands.
#[derive(Clone, Debug)]
pub struct Convolution {
    pub numbers: ConvolutionDimensionNumbers,
    /// One for each spatial axis; its size is the kernel's.
    pub window: Vec<WindowDim>,
    pub feature_groups: i64,
    pub batch_groups: i64,
    pub precision: Precision,
}

fn precision_config(precision: Precision) -> Option<PrecisionConfig> {
    Some(PrecisionConfig { operand_precision: vec![precision.into(); 2] })
}

impl<'b> Tensor<'b> {
    /// A product whose axes are the batch, then this tensor's others, then those of `other`.
    /// `batch` and `contracted` each list this tensor's axes, and then those of `other`.
    pub fn dot(
        self,
        other: Tensor<'b>,
        batch: [&[usize]; 2],
        contracted: [&[usize]; 2],
    ) -> Tensor<'b> {
        let numbers = DotDimensionNumbers {
            lhs_batch_dimensions: to_i64s(batch[0]),
            rhs_batch_dimensions: to_i64s(batch[1]),
            lhs_contracting_dimensions: to_i64s(contracted[0]),
            rhs_contracting_dimensions: to_i64s(contracted[1]),
        };
        self.dot_general(other, numbers, self.dtype(), Precision::Default)
    }

    /// As `dot`, with the result's type, and the precision of a TPU's matrix unit.
    pub fn dot_general(
        self,
        other: Tensor<'b>,
        numbers: DotDimensionNumbers,
        result: Dtype,
        precision: Precision,
    ) -> Tensor<'b> {
        let builder = self.builder;
        let (batch, other_batch) = (&numbers.lhs_batch_dimensions, &numbers.rhs_batch_dimensions);
        let own = to_axes(&[&batch[..], &numbers.lhs_contracting_dimensions].concat());
        let others = to_axes(&[&other_batch[..], &numbers.rhs_contracting_dimensions].concat());
        let valid = batch.len() == other_batch.len()
            && are_axes(&own, self.rank())
            && are_axes(&others, other.rank())
            && own
                .iter()
                .map(|&axis| self.dim(axis))
                .eq(others.iter().map(|&axis| other.dim(axis)));
        require!(
            builder,
            valid,
            "{self} and {other} can't be multiplied: axes {own:?} must match axes {others:?}"
        );
        require!(builder, self.dtype() == other.dtype(), "{self} and {other} differ in type");
        let mut dims: Vec<i64> = own[..batch.len()].iter().map(|&axis| self.dim(axis)).collect();
        dims.extend(dims_without(self.dims(), &own));
        dims.extend(dims_without(other.dims(), &others));
        let attributes = HloInstructionProto {
            dot_dimension_numbers: Some(numbers),
            precision_config: precision_config(precision),
            ..opcode("dot")
        };
        builder.instruction(attributes, Shape::Array(result, dims), &[self, other], &[])
    }

    pub fn convolve(
        self,
        kernel: Tensor<'b>,
        convolution: Convolution,
        result: Dtype,
    ) -> Tensor<'b> {
        let dims = convolution.result_dims(self.dims(), kernel.dims());
        let Some(dims) = dims.filter(|_| self.dtype() == kernel.dtype()) else {
            return self
                .builder
                .fail(format!("{self} can't be convolved with the kernel {kernel}"));
        };
        let attributes = HloInstructionProto {
            window: window_proto(&convolution.window),
            convolution_dimension_numbers: Some(convolution.numbers),
            feature_group_count: convolution.feature_groups,
            batch_group_count: convolution.batch_groups,
            precision_config: precision_config(convolution.precision),
            ..opcode("convolution")
        };
        self.builder.instruction(attributes, Shape::Array(result, dims), &[self, kernel], &[])
    }
}

impl Convolution {
    fn result_dims(&self, input: &[i64], kernel: &[i64]) -> Option<Vec<i64>> {
        let (numbers, rank) = (&self.numbers, self.window.len() + 2);
        let order = |first: i64, second: i64, spatial: &[i64]| {
            Some(to_axes(&[&[first, second], spatial].concat()))
                .filter(|axes| axes.len() == rank && are_axes(axes, rank))
        };
        let arrange = |dims: &[i64], axes: Vec<usize>| {
            (dims.len() == rank).then(|| axes.iter().map(|&axis| dims[axis]).collect::<Vec<i64>>())
        };
        let input = arrange(
            input,
            order(
                numbers.input_batch_dimension,
                numbers.input_feature_dimension,
                &numbers.input_spatial_dimensions,
            )?,
        )?;
        let kernel = arrange(
            kernel,
            order(
                numbers.kernel_output_feature_dimension,
                numbers.kernel_input_feature_dimension,
                &numbers.kernel_spatial_dimensions,
            )?,
        )?;
        let output = order(
            numbers.output_batch_dimension,
            numbers.output_feature_dimension,
            &numbers.output_spatial_dimensions,
        )?;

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
