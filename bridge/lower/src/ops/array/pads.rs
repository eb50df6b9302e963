//! Padding with a constant or with reflections.

use tpubridge_hlo::Padding;

use crate::prelude::*;

pub fn register(ops: &mut Registry) {
    ops.add_each(&["Pad", "PadV2"], pad);
    ops.add("MirrorPad", mirror_pad);
    ops.add("MirrorPadGrad", mirror_pad_grad);
}

/// An input with two amounts, before and after, for each of `rank` axes.
pub fn edges(op: &Op, name: &str, rank: usize) -> Result<Vec<Padding>> {
    let tensor = op.input(name)?;
    ensure!(
        tensor.dims() == [rank as i64, 2],
        InvalidNode,
        "`{name}` must have the shape [{rank},2], but it is {tensor}"
    );
    let amounts = op.constant(name)?.to_i64s();
    let valid = amounts.iter().all(|amount| (0..=Builder::MAX_ELEMENTS).contains(amount));
    ensure!(valid, InvalidNode, "`{name}` is {amounts:?}, of which one is negative or too large");
    Ok(amounts.chunks(2).map(|pair| Padding::edges(pair[0], pair[1])).collect())
}

fn pad(op: &Op) -> Lowered {
    let input = op.input("input")?;
    let value =
        if op.name() == "Pad" { input.scalar_like(0) } else { op.scalar("constant_values")? };
    Ok(input.pad(value, &edges(op, "paddings", input.rank())?).into())
}

/// How many positions at each end of an axis of `size` the mirror leaves out.
fn unreflected(op: &Op, edge: Padding, size: i64) -> Result<i64> {
    let skipped = i64::from(op.attr::<&str>("mode")? == "REFLECT");
    let most = edge.low.max(edge.high);
    ensure!(
        size >= 0 && most <= (size - skipped).max(0),
        InvalidNode,
        "an axis of size {size} is too short to mirror {most} positions"
    );
    Ok(skipped.min(size))
}

fn mirror_pad(op: &Op) -> Lowered {
    let mut x = op.input("input")?;
    for (axis, edge) in edges(op, "paddings", x.rank())?.into_iter().enumerate() {
        let skipped = unreflected(op, edge, x.dim(axis))?;
        let mirror = |start, count| x.slice_axis(axis, start, start + count).reverse(&[axis]);
        let after = mirror(x.dim(axis) - skipped - edge.high, edge.high);
        x = op.hlo().concat(&[mirror(skipped, edge.low), x, after], axis);
    }
    Ok(x.into())
}

fn mirror_pad_grad(op: &Op) -> Lowered {
    let mut dy = op.input("input")?;
    for (axis, edge) in edges(op, "paddings", dy.rank())?.into_iter().enumerate() {
        let size = dy.dim(axis) - edge.low - edge.high;
        let skipped = unreflected(op, edge, size)?;
        let mut dx = dy.slice_axis(axis, edge.low, edge.low + size);
        let margins =
            [(0, edge.low, skipped), (edge.low + size, edge.high, size - skipped - edge.high)];
        for (start, count, target) in margins.into_iter().filter(|margin| margin.1 > 0) {
            let folded = dy.slice_axis(axis, start, start + count).reverse(&[axis]);
            dx = dx + folded.pad_axis(0, axis, target, size - target - count);
        }
        dy = dx;
    }
    Ok(dy.into())
}
