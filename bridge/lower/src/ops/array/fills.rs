//! Tensors made from a few scalars.

use crate::prelude::*;

pub fn register(ops: &mut Registry) {
    ops.add("Fill", |op| Ok(op.scalar("value")?.broadcast_to(&op.const_dims("dims")?).into()));
    ops.add("Empty", |op| {
        Ok(op.hlo().zeros(op.dtype_attr("dtype")?, &op.const_dims("shape")?).into())
    });
    ops.add("ZerosLike", |op| match op.value("x")? {
        variant if variant.is_variant() => {
            Ok(crate::ops::flow::zeros_like_variant(op.hlo(), variant).into())
        }
        _ => Ok(op.input("x")?.zeros_like().into()),
    });
    ops.add("OnesLike", |op| Ok(op.input("x")?.full_like(1).into()));
    ops.add("Range", range);
    ops.add("LinSpace", lin_space);
    ops.add("OneHot", one_hot);
}

fn range(op: &Op) -> Lowered {
    let known =
        |name| Ok::<_, tpubridge_diagnostic::Diagnostic>(op.demand(op.scalar(name)?, name)?.get(0));
    let (start, limit, delta) = (known("start")?, known("limit")?, known("delta")?);
    let dtype = op.scalar("start")?.dtype();
    let step = delta.to_f64();
    ensure!(
        (step > 0.0 && start <= limit) || (step < 0.0 && start >= limit),
        InvalidNode,
        "steps of {delta} do not lead from {start} to {limit}"
    );
    let count = if dtype.is_integer() {
        let distance = limit.to_i128().abs_diff(start.to_i128());
        distance.div_ceil(delta.to_i128().unsigned_abs()) as f64
    } else {
        // The kernel counts in the type itself, and the rounding can add or drop an element.
        let rounded = |value: f64| tpubridge_hlo::Scalar::from(value).cast(dtype).to_f64();
        rounded(rounded(limit.to_f64() - start.to_f64()) / step).abs().ceil()
    };
    ensure!(
        count <= Builder::MAX_ELEMENTS as f64,
        InvalidNode,
        "there are too many steps of {delta} from {start} to {limit}"
    );
    let hlo = op.hlo();
    let mut values = hlo.iota(dtype, &[count as i64], 0);
    if step != 1.0 {
        values = values * delta;
    }
    Ok(if start.to_bool() { values + start } else { values }.into())
}

fn lin_space(op: &Op) -> Lowered {
    let (start, stop, count) = (op.scalar("start")?, op.scalar("stop")?, op.const_int("num")?);
    ensure!(count > 0, InvalidNode, "`num` must be positive, but it is {count}");
    if count == 1 {
        return Ok(start.reshape(&[1]).into());
    }
    let step = (stop - start) / (count - 1);
    let before = op.hlo().iota(start.dtype(), &[count - 1], 0) * step + start;
    Ok(before.pad_axis(stop, 0, 0, 1).into())
}

fn one_hot(op: &Op) -> Lowered {
    let (indices, depth) = (op.input("indices")?, op.const_int("depth")?);
    ensure!(depth >= 0, InvalidNode, "`depth` can't be negative, but it is {depth}");
    let axis = axis_in(op.attr("axis")?, indices.rank() + 1)?;
    let mut dims = indices.dims().to_vec();
    dims.insert(axis, depth);
    let indices = super::gathers::as_index(indices);
    let hot = indices.unreduce(&dims, &[axis]).eq(op.hlo().iota(indices.dtype(), &dims, axis));
    Ok(hot.select(op.scalar("on_value")?, op.scalar("off_value")?).into())
}
