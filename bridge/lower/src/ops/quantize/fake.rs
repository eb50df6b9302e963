//! `FakeQuant*`: floats rounded to evenly spaced levels, one of which is zero.

use super::{Grain, divide};
use crate::ops::nn::shaped;
use crate::prelude::*;

pub fn register(ops: &mut Registry) {
    ops.add("FakeQuantWithMinMaxArgs", fake_quantize);
    ops.add("FakeQuantWithMinMaxArgsGradient", |op| Ok(gradients(op)?[0].into()));
    ops.add("FakeQuantWithMinMaxVars", fake_quantize);
    ops.add("FakeQuantWithMinMaxVarsGradient", |op| Ok(gradients(op)?.into()));
    ops.add("FakeQuantWithMinMaxVarsPerChannel", fake_quantize);
    ops.add("FakeQuantWithMinMaxVarsPerChannelGradient", |op| Ok(gradients(op)?.into()));
}

/// The op's range, nudged so that zero is a level.
struct Levels<'b> {
    grain: Grain<'b>,
    min: Tensor<'b>,
    max: Tensor<'b>,
    step: Tensor<'b>,
    per_unit: Tensor<'b>,
    /// Both ends are zero, as they are before training has seen any data.
    is_unset: Tensor<'b>,
}

impl<'b> Levels<'b> {
    fn of(op: &Op<'b>) -> Result<Levels<'b>> {
        let per_channel = op.name().contains("PerChannel");
        let inputs = op.ranked_at_least("inputs", per_channel.into())?;
        let grain = Grain { dims: inputs.dims(), axis: per_channel.then(|| inputs.rank() - 1) };
        let (min, max) = if op.name().contains("Args") {
            let (min, max): (f32, f32) = (op.attr("min")?, op.attr("max")?);
            require!(min < max, "`min` is {min}, which is not below `max`, {max}");
            (inputs.scalar_like(min), inputs.scalar_like(max))
        } else {
            (grain.parameter(op, "min")?, grain.parameter(op, "max")?)
        };
        let bits: i64 = op.attr("num_bits")?;
        require!((2..=16).contains(&bits), "`num_bits` is {bits}, not 2 to 16");
        let (first, last) = (i64::from(op.attr::<bool>("narrow_range")?), (1_i64 << bits) - 1);

        let step = divide(max - min, last - first);
        let zero = (first - divide(min, step)).clamp(first, last).round_away();
        Ok(Levels {
            grain,
            min: grain.spread((first - zero) * step),
            max: grain.spread((last - zero) * step),
            step: grain.spread(step),
            per_unit: grain.spread(divide(min.scalar_like(last - first), max - min)),
            is_unset: grain.spread(min.eq(0) & max.eq(0)),
        })
    }
}

fn fake_quantize(op: &Op) -> Lowered {
    let Levels { min, max, step, per_unit, is_unset, .. } = Levels::of(op)?;
    let above_min = op.input("inputs")?.clamp(min, max) - min;
    // The kernels differ in this, which shows in values that lie halfway between two levels.
    let steps = if op.name().ends_with("Vars") { above_min / step } else { above_min * per_unit };
    let zero = (-min * per_unit + 0.5).floor();
    Ok(is_unset.select(0, (steps - zero + 0.5).floor() * step).into())
}

/// With respect to the inputs, the minimum and the maximum.
fn gradients<'a>(op: &Op<'a>) -> Result<[Tensor<'a>; 3]> {
    let Levels { grain, min, max, is_unset, .. } = Levels::of(op)?;
    let (inputs, incoming) = (op.input("inputs")?, shaped(op, "gradients", grain.dims)?);
    let total =
        |clipped: Tensor<'a>| (clipped & !is_unset).select(incoming, 0).sum(&grain.shared_axes());
    let passes = (inputs.ge(min) & inputs.le(max)) | is_unset;
    Ok([passes.select(incoming, 0), total(inputs.lt(min)), total(inputs.gt(max))])
}
