//! Padding with a constant or with reflections.

use super::window::{Span, Window};
use crate::prelude::*;

pub fn register(ops: &mut Registry) {
    ops.add_each(&["Pad", "PadV2"], pad);
    ops.add("MirrorPad", mirror_pad);
    ops.add("MirrorPadGrad", mirror_pad_grad);
}

/// An input with two amounts, before and after, for each of `rank` axes.
pub fn margins<'a>(op: &Op<'a>, name: &str, rank: usize) -> Result<Vec<[Size<'a>; 2]>> {
    let tensor = op.input(name)?;
    require!(
        tensor.dims() == [rank as i64, 2],
        "`{name}` must have the shape [{rank},2], but it is {tensor}"
    );
    let amounts = Size::list(tensor);
    let valid = amounts.iter().all(|amount| (0..=Builder::MAX_ELEMENTS).contains(&amount.bound()));
    require!(valid, "`{name}` has an amount that is negative or too large");
    // A slice's gradient pads by `start` and by `room - start`. Their sum is taken in their own
    // type, as each `s64` that becomes a size saturates, which would hide that the sum is fixed.
    let pair = |(pair, axis): (&[Size<'a>], i64)| {
        let Size::Varying(_) = pair[0] else { return [pair[0], pair[1]] };
        let both = tensor.at(0, axis);
        let total = Size::of(both.at(0, 0) + both.at(0, 1)).fixed();
        [pair[0], total.map_or(pair[1], |total| Size::Fixed(total) - pair[0])]
    };
    Ok(amounts.chunks(2).zip(0..).map(pair).collect())
}

/// The input, static along the axes that are mirrored, and the margins of those axes.
fn mirrored<'a>(op: &Op<'a>) -> Result<(Bounded<'a>, Vec<(usize, Padding)>)> {
    op.constant("paddings")?;
    let input = op.bounded("input")?;
    let edges = margins(op, "paddings", input.rank())?
        .into_iter()
        .map(|[low, high]| Padding::edges(low.bound(), high.bound()));
    let edges: Vec<(usize, Padding)> =
        edges.enumerate().filter(|(_, edge)| *edge != Padding::default()).collect();
    let axes: Vec<usize> = edges.iter().map(|&(axis, _)| axis).collect();
    Ok((op.fixed_along(&input, &axes, "input")?, edges))
}

fn pad(op: &Op) -> Lowered {
    let input = op.bounded("input")?;
    let fill =
        if op.name() == "Pad" { input.data.scalar_like(0) } else { op.scalar("constant_values")? };
    Ok(padded(op, &input, &margins(op, "paddings", input.rank())?, fill)?.into())
}

/// `input` with `margins` of `fill` around its first axes.
pub fn padded<'a>(
    op: &Op<'a>,
    input: &Bounded<'a>,
    margins: &[[Size<'a>; 2]],
    fill: Tensor<'a>,
) -> Result<Bounded<'a>> {
    let (mut sizes, mut spans) = (Vec::new(), Vec::new());
    for (axis, &length) in input.sizes.iter().enumerate() {
        let [first, after] = margins.get(axis).copied().unwrap_or([0.into(); 2]);
        sizes.push(op.extent(length + first + after, "paddings")?);
        spans.push(Span { first: first.varying().map_or(first, Size::of), length, stride: 1 });
    }
    Ok(Bounded { data: Window::new(spans, &Size::bounds(&sizes)).spread(input, fill), sizes })
}

/// How many positions at each end of an axis of `size` the mirror leaves out.
fn unreflected(op: &Op, edge: Padding, size: i64) -> Result<i64> {
    let skipped = i64::from(op.attr::<&str>("mode")? == "REFLECT");
    let most = edge.low.max(edge.high);
    require!(
        most <= size - skipped,
        "an axis of size {size} is too short to mirror {most} positions"
    );
    Ok(skipped)
}

fn mirror_pad(op: &Op) -> Lowered {
    let (Bounded { data: mut x, mut sizes }, edges) = mirrored(op)?;
    for (axis, edge) in edges {
        let skipped = unreflected(op, edge, x.dim(axis))?;
        let mirror = |start, count| x.slice_axis(axis, start, start + count).reverse(&[axis]);
        let after = mirror(x.dim(axis) - skipped - edge.high, edge.high);
        x = op.hlo().concat(&[mirror(skipped, edge.low), x, after], axis);
        sizes[axis] = x.dim(axis).into();
    }
    Ok(Bounded { data: x, sizes }.into())
}

fn mirror_pad_grad(op: &Op) -> Lowered {
    let (Bounded { data: mut dy, mut sizes }, edges) = mirrored(op)?;
    for (axis, edge) in edges {
        let size = dy.dim(axis) - edge.low - edge.high;
        let skipped = unreflected(op, edge, size)?;
        let mut dx = dy.slice_axis(axis, edge.low, edge.low + size);
        let margins =
            [(0, edge.low, skipped), (edge.low + size, edge.high, size - skipped - edge.high)];
        for (start, count, target) in margins.into_iter().filter(|margin| margin.1 > 0) {
            let folded = dy.slice_axis(axis, start, start + count).reverse(&[axis]);
            dx = dx + folded.pad_axis(0, axis, target, size - target - count);
        }
        (dy, sizes[axis]) = (dx, size.into());
    }
    Ok(Bounded { data: dy, sizes }.into())
}
