//! General dot products and convolutions.

use tpubridge_hlo::{Convolution, Precision};
use tpubridge_proto::xla::{ConvolutionDimensionNumbers, DotDimensionNumbers, PrecisionConfig};

use super::{message, window};
use crate::prelude::*;

pub fn register(ops: &mut Registry) {
    ops.add_each(&["XlaDot", "XlaDotV2"], |op| {
        let ([lhs, rhs], result) = operands(op)?;
        let axes = message::<DotDimensionNumbers>(op, "dimension_numbers")?.into();
        let product = lhs.dot_general(rhs, axes, accumulator(lhs, result), precision(op)?);
        Ok(product.convert(result).into())
    });
    ops.add_each(&["XlaConv", "XlaConvV2"], convolve);
}

/// The two operands in one type, and the type of the result.
fn operands<'a>(op: &Op<'a>) -> Result<([Tensor<'a>; 2], Dtype)> {
    let [lhs, rhs] = op.inputs()?;
    let result = match op.name().ends_with("V2") {
        true => op.dtype_attr("preferred_element_type")?,
        false => lhs.dtype(),
    };
    let kind = |dtype: Dtype| (dtype.is_complex(), dtype.is_float());
    if lhs.dtype() == rhs.dtype() && kind(lhs.dtype()) == kind(result) {
        return Ok(([lhs, rhs], result));
    }
    let types = [lhs.dtype(), rhs.dtype(), result].into_iter();
    let common = types.max_by_key(|&dtype| (kind(dtype), dtype.bytes()));
    Ok(([lhs, rhs].map(|operand| operand.convert(common.unwrap_or(result))), result))
}

/// XLA widens while it multiplies, but does not narrow.
fn accumulator(operand: Tensor, result: Dtype) -> Dtype {
    let own = operand.dtype();
    let is_wider = result.bytes() > own.bytes() && result.is_integer() == own.is_integer();
    if is_wider { result } else { own }
}

/// The highest precision that either operand asks for.
fn precision(op: &Op) -> Result<Precision> {
    let config: PrecisionConfig = message(op, "precision_config")?;
    Ok(Precision::ALL[config.operand_precision().max().unwrap_or_default() as usize])
}

fn convolve(op: &Op) -> Lowered {
    let ([lhs, rhs], result) = operands(op)?;
    let axes = Convolution::from(message::<ConvolutionDimensionNumbers>(op, "dimension_numbers")?);
    let sizes = rhs.sizes(&axes.kernel.spatial);
    let convolution = Convolution {
        window: window(op, &sizes, Some(["lhs_dilation", "rhs_dilation"]))?,
        feature_groups: op.const_int("feature_group_count")?,
        batch_groups: op.attr_or("batch_group_count", 1)?,
        precision: precision(op)?,
        ..axes
    };
    Ok(lhs.convolve(rhs, convolution, accumulator(lhs, result)).convert(result).into())
}
