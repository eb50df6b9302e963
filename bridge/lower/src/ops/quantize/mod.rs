//! Quantization. A quantized type is held as its plain integer.

mod fake;
mod ranges;
mod uniform;

use tpubridge_hlo::Operand;

use super::nn::shaped;
use crate::prelude::*;

pub fn register(ops: &mut Registry) {
    register!(ops, fake, ranges, uniform);
}

/// A correctly rounded quotient, for the few numbers that decide how all the others are rounded.
///
/// XLA turns a division into a product with the reciprocal, which can be off in the last bit. For a
/// symmetric range such as -6 to 6, that bit decides between the zero points 127 and 128.
pub fn divide<'b>(dividend: Tensor<'b>, divisor: impl Operand<'b>) -> Tensor<'b> {
    let divisor = divisor.beside(dividend);
    (dividend.convert(Dtype::F64) / divisor.convert(Dtype::F64)).convert(dividend.dtype())
}

/// Which elements of a tensor share their quantization parameters: all, or those of one channel.
#[derive(Clone, Copy)]
struct Grain<'b> {
    dims: &'b [i64],
    axis: Option<usize>,
}

impl<'b> Grain<'b> {
    /// Reads the axis from the attribute `name`, where -1 is the whole tensor.
    fn of(op: &Op, name: &str, tensor: Tensor<'b>) -> Result<Grain<'b>> {
        let axis = op.attr_or(name, -1)?;
        require!(
            (-1..tensor.rank() as i64).contains(&axis),
            "`{name}` is {axis}, but must be -1 or an axis of {tensor}"
        );
        Ok(Grain { dims: tensor.dims(), axis: usize::try_from(axis).ok() })
    }

    /// The input `name`: a scalar, or a number for each channel.
    fn parameter(self, op: &Op<'b>, name: &str) -> Result<Tensor<'b>> {
        match self.axis {
            Some(axis) => shaped(op, name, &[self.dims[axis]]),
            None => op.scalar(name),
        }
    }

    /// A scalar or a parameter, for each element of the tensor.
    fn spread(self, parameter: Tensor<'b>) -> Tensor<'b> {
        match self.axis {
            Some(axis) if parameter.rank() > 0 => parameter.broadcast_in(self.dims, &[axis]),
            _ => parameter,
        }
    }

    /// The axes along which the parameters stay the same.
    fn shared_axes(self) -> Vec<usize> {
        (0..self.dims.len()).filter(|&axis| Some(axis) != self.axis).collect()
    }
}
