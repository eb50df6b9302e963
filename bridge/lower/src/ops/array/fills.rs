//! Tensors made from a few scalars.

use tpubridge_hlo::Scalar;

use crate::dynamic::as_index;
use crate::prelude::*;

pub fn register(ops: &mut Registry) {
    ops.add("Fill", |op| Ok(Bounded::full(op.scalar("value")?, &op.extents("dims")?).into()));
    ops.add("Empty", |op| {
        let zero = op.hlo().scalar(op.dtype_attr("dtype")?, 0);
        Ok(Bounded::full(zero, &op.extents("shape")?).into())
    });
    ops.add("ZerosLike", |op| match op.value("x")? {
        variant if variant.is_variant() => {
            Ok(crate::ops::flow::zeros_like_variant(op.hlo(), variant).into())
        }
        _ => Ok(op.bounded("x")?.map(Tensor::zeros_like).into()),
    });
    ops.add("OnesLike", |op| Ok(op.bounded("x")?.map(|x| x.full_like(1)).into()));
    ops.add("Range", range);
    ops.add("LinSpace", lin_space);
    ops.add("OneHot", one_hot);
}

fn range(op: &Op) -> Lowered {
    let (start, limit) = (op.scalar("start")?, op.scalar("limit")?);
    let delta = op.demand(op.scalar("delta")?, "delta")?.get(0);
    require!(delta.to_bool(), "`delta` can't be 0");
    let count = match bounded_steps(start, limit, delta) {
        Some(count) => count,
        None => {
            let limit = op.demand(limit, "limit");
            let limit = limit.map_err(|unknown| unknown.help(Size::HOW_TO_BOUND))?.get(0);
            steps(start.dtype(), op.demand(start, "start")?.get(0), limit, delta)?.into()
        }
    };
    let mut values = op.hlo().iota(start.dtype(), &[count.bound()], 0);
    if delta.to_f64() != 1.0 {
        values = values * delta;
    }
    if start.constant().is_none_or(|start| start.get(0).to_bool()) {
        values = values + start;
    }
    Ok(Bounded { data: values, sizes: vec![count] }.into())
}

fn steps(dtype: Dtype, start: Scalar, limit: Scalar, delta: Scalar) -> Result<i64> {
    let step = delta.to_f64();
    let count = if dtype.is_integer() {
        limit.to_i128().abs_diff(start.to_i128()).div_ceil(delta.to_i128().unsigned_abs()) as f64
    } else {
        // The kernel counts in the type itself, and the rounding can add or drop an element.
        let rounded = |value: f64| Scalar::from(value).cast(dtype).to_f64();
        rounded(rounded(limit.to_f64() - start.to_f64()) / step).abs().ceil()
    };
    require!(
        if step > 0.0 { start <= limit } else { start >= limit }
            && count <= Builder::MAX_ELEMENTS as f64,
        "steps of {delta} do not lead from {start} to {limit}, or too many are needed"
    );
    Ok(count as i64)
}

/// The number of steps between whole numbers that are not both constants, if it has a bound.
fn bounded_steps<'b>(start: Tensor<'b>, limit: Tensor<'b>, delta: Scalar) -> Option<Size<'b>> {
    let (dtype, step) = (start.dtype(), delta.to_f64());
    let is_exact = |value: f64| value.fract() == 0.0 && value.abs() * dtype.epsilon() <= 1.0;
    let whole = |end: Tensor<'b>| match end.constant().map(|end| end.get(0).to_f64()) {
        _ if dtype.is_integer() => Some(if dtype.is_signed() && dtype.bits() >= 32 {
            end
        } else {
            end.convert(Dtype::S64)
        }),
        Some(value) => is_exact(value).then(|| end.convert(Dtype::S64)),
        None => end.integer_source().map(|source| source.convert(Dtype::S64)).filter(|source| {
            let (low, high) = source.affine().range;
            is_exact(low as f64) && is_exact(high as f64)
        }),
    };
    (is_exact(step) && (start.constant().is_none() || limit.constant().is_none())).then_some(())?;
    let (low, high) =
        if step > 0.0 { (whole(start)?, whole(limit)?) } else { (whole(limit)?, whole(start)?) };
    let distance = match Size::of(high - low) {
        Size::Fixed(distance) => distance.max(0).into(),
        Size::Varying(_) => Size::of(high.max(low) - low).max(0),
    };
    let has_bound = distance.varying().is_none_or(|distance| distance.upper_bound().is_some());
    has_bound.then(|| distance.div_ceil((step.abs() as i64).min(distance.bound().max(1))))
}

fn lin_space(op: &Op) -> Lowered {
    let (start, stop, count) = (op.scalar("start")?, op.scalar("stop")?, op.const_int("num")?);
    require!(count > 0, "`num` must be positive, but it is {count}");
    if count == 1 {
        return Ok(start.reshape(&[1]).into());
    }
    let step = (stop - start) / (count - 1);
    let before = op.hlo().iota(start.dtype(), &[count - 1], 0) * step + start;
    Ok(before.pad_axis(stop, 0, 0, 1).into())
}

fn one_hot(op: &Op) -> Lowered {
    let Bounded { data: indices, mut sizes } = op.bounded("indices")?.map(as_index);
    let axis = axis_in(op.attr("axis")?, indices.rank() + 1)?;
    sizes.insert(axis, op.extent(Size::of(op.scalar("depth")?), "depth")?);
    let dims = Size::bounds(&sizes);
    let hot = indices.unreduce(&dims, &[axis]).eq(op.hlo().iota(indices.dtype(), &dims, axis));
    Ok(Bounded { data: hot.select(op.scalar("on_value")?, op.scalar("off_value")?), sizes }.into())
}
