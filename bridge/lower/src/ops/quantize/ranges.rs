//! Ops that state a quantization by the range of floats that it covers.

use super::{Grain, divide};
use crate::ops::nn::shaped;
use crate::prelude::*;

pub fn register(ops: &mut Registry) {
    ops.add("QuantizeAndDequantizeV2", round_trip);
    ops.add("QuantizeAndDequantizeV3", round_trip);
    ops.add("QuantizeAndDequantizeV4", round_trip);
    ops.add("QuantizeAndDequantizeV4Grad", round_trip_gradient);
    ops.add("Dequantize", dequantize);
}

/// The least and the greatest integer of `num_bits`, as `s64` scalars.
fn integer_range<'a>(op: &Op<'a>) -> Result<(Tensor<'a>, Tensor<'a>)> {
    let (hlo, signed): (_, bool) = (op.hlo(), op.attr("signed_input")?);
    let bits = match op.name() {
        "QuantizeAndDequantizeV3" => op.scalar("num_bits")?.convert(Dtype::S64),
        _ => hlo.scalar(Dtype::S64, op.attr::<i64>("num_bits")?),
    };
    if let Some(bits) = bits.constant().map(|bits| bits.get(0).to_i64()) {
        let most = if signed { 61 } else { 62 };
        require!((1..=most).contains(&bits), "`num_bits` is {bits}, not 1 to {most}");
    }
    let count = hlo.scalar(Dtype::S64, 1).shift_left(bits - i64::from(signed));
    let narrow = i64::from(op.attr::<bool>("narrow_range")?);
    Ok((if signed { narrow - count } else { count.zeros_like() }, count - 1))
}

fn round_trip<'a>(op: &Op<'a>) -> Lowered {
    let input = op.input("input")?;
    let (dtype, grain) = (input.dtype(), Grain::of(op, "axis", input)?);
    let range_given: bool = op.attr("range_given")?;
    let end = |name: &str, extreme: Binary| match range_given {
        true => grain.parameter(op, name),
        false => Ok(input.reduce(extreme, &grain.shared_axes())),
    };
    let (min, max) = (end("input_min", Binary::Minimum)?, end("input_max", Binary::Maximum)?);
    let (lowest, highest) = integer_range(op)?;
    let (lowest, highest) = (lowest.convert(dtype), highest.convert(dtype));

    // The end that needs the coarser scale sets it, and the other end moves out to match.
    let scale_for = |integer: Tensor<'a>, end: Tensor<'a>| {
        (integer * end).gt(0).select(divide(integer, end), dtype.max_finite())
    };
    let (low_scale, high_scale) = (scale_for(lowest, min), scale_for(highest, max));
    let low_decides = low_scale.lt(high_scale);
    let step = low_decides.select(divide(min, lowest), divide(max, highest));
    let clamped = if range_given {
        let min = low_decides.select(min, lowest * step);
        let max = low_decides.select(highest * step, max);
        input.min(grain.spread(max)).max(grain.spread(min))
    } else {
        input
    };
    let scaled = clamped * grain.spread(low_scale.min(high_scale));
    let rounded = match op.attr_or("round_mode", "HALF_TO_EVEN")? {
        "HALF_TO_EVEN" => scaled.round_even(),
        "HALF_UP" => (scaled + 0.5).floor(),
        other => bail!(InvalidNode, "`round_mode` is `{other}`, not HALF_TO_EVEN or HALF_UP"),
    };
    Ok((rounded * grain.spread(step)).into())
}

fn round_trip_gradient(op: &Op) -> Lowered {
    let input = op.input("input")?;
    let grain = Grain::of(op, "axis", input)?;
    let (min, max) = (grain.parameter(op, "input_min")?, grain.parameter(op, "input_max")?);
    let inside = input.ge(grain.spread(min)) & input.le(grain.spread(max));
    let gradient = inside.select(shaped(op, "gradients", input.dims())?, 0);
    Ok([gradient, min.zeros_like(), max.zeros_like()].into())
}

fn dequantize(op: &Op) -> Lowered {
    let input = op.input("input")?;
    let grain = Grain::of(op, "axis", input)?;
    let (min, max) = (grain.parameter(op, "min_range")?, grain.parameter(op, "max_range")?);
    let (lowest, highest) = (input.dtype().lowest().to_f64(), input.dtype().highest().to_f64());
    let (levels, step) = (input.convert(Dtype::F32), divide(max - min, highest - lowest));
    let output = match op.attr("mode")? {
        "MIN_COMBINED" => (levels - lowest) * grain.spread(step) + grain.spread(min),
        "MIN_FIRST" => {
            let start = min.eq(max).select(min, divide(min, step).round_away() * step);
            grain.spread(start - step * lowest) + levels * grain.spread(step)
        }
        "SCALED" if lowest == 0.0 => levels * grain.spread(max / highest),
        "SCALED" => {
            let lowest = lowest + f64::from(op.attr::<bool>("narrow_range")?);
            levels * grain.spread((min / lowest).max(max / highest))
        }
        other => bail!(InvalidNode, "`mode` is `{other}`, not MIN_COMBINED, MIN_FIRST or SCALED"),
    };
    Ok(output.convert(op.dtype_attr("dtype")?).into())
}
