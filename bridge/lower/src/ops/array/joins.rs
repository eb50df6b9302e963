//! Joining tensors along an axis, and taking them apart.

use super::window::{Span, Window};
use crate::prelude::*;

pub fn register(ops: &mut Registry) {
    ops.add("Concat", |op| concat(op, op.const_int("concat_dim")?));
    ops.add("ConcatV2", |op| concat(op, op.const_int("axis")?));
    ops.add("ParallelConcat", |op| concat(op, 0));
    ops.add("Pack", pack);
    ops.add("Unpack", unpack);
    ops.add("Split", split);
    ops.add("SplitV", split_v);
}

fn concat(op: &Op, axis: i64) -> Lowered {
    let parts = op.bounded_list("values")?;
    Ok(joined(&parts, axis_in(axis, parts.first().map_or(0, Bounded::rank))?)?.into())
}

fn pack(op: &Op) -> Lowered {
    let parts = op.bounded_list("values")?;
    let rank = parts.first().map_or(0, Bounded::rank);
    require!(parts.iter().all(|part| part.rank() == rank), "the inputs differ in rank");
    let axis = axis_in(op.attr("axis")?, rank + 1)?;
    Ok(joined(&parts.iter().map(|part| part.insert_axis(axis)).collect::<Vec<_>>(), axis)?.into())
}

/// A part of run-time size is followed at once by the next, which overwrites its padding.
fn joined<'b>(parts: &[Bounded<'b>], axis: usize) -> Result<Bounded<'b>> {
    let Some(first) = parts.first() else { bail!(InvalidNode, "there is nothing to join") };
    let (hlo, mut sizes) = (first.data.builder(), first.sizes.clone());
    for part in parts {
        let agree = |(other, (size, &own)): (usize, (&mut Size<'b>, &Size<'b>))| {
            other == axis || size.equate(own).map(|common| *size = common).is_some()
        };
        let fits =
            part.rank() == first.rank() && sizes.iter_mut().zip(&part.sizes).enumerate().all(agree);
        require!(fits, "{first} and {part} can't be joined along axis {axis}");
    }
    let mut dims: Vec<i64> = sizes.iter().map(|size| size.range().1).collect();
    let fit = |part: &Bounded<'b>| {
        dims[axis] = part.data.dim(axis);
        part.data.resize(&dims)
    };
    let pieces: Vec<Tensor> = parts.iter().map(fit).collect();
    let (mut data, mut offset) = (hlo.concat(&pieces, axis), Size::Fixed(0));
    for (part, piece) in parts.iter().zip(pieces) {
        if let Size::Varying(offset) = offset {
            data = data.dynamic_update_axis(piece, axis, offset);
        }
        offset = offset + part.sizes[axis];
    }
    sizes[axis] = offset;
    Ok(Bounded::new(data, sizes))
}

/// Consecutive parts of these lengths.
fn parts<'b>(whole: &Bounded<'b>, axis: usize, lengths: &[Size<'b>]) -> Vec<Bounded<'b>> {
    let mut first = Size::Fixed(0);
    let part = |&length: &Size<'b>| {
        let mut spans: Vec<Span> = whole.sizes.iter().map(|&size| Span::whole(size)).collect();
        spans[axis] = Span { first, length, stride: 1 };
        first = first + length;
        Window::new(spans, whole.data.dims()).read(whole.data)
    };
    lengths.iter().map(part).collect()
}

fn unpack(op: &Op) -> Lowered {
    let (value, count) = (op.bounded("value")?, op.attr::<usize>("num")?);
    let axis = axis_in(op.attr("axis")?, value.rank())?;
    let fits = value.sizes[axis].equate(Size::Fixed(count as i64)).is_some();
    require!(fits, "{value} does not have {count} positions along axis {axis}");
    let kept: Vec<Option<usize>> =
        (0..value.rank()).filter(|&each| each != axis).map(Some).collect();
    let parts = parts(&value, axis, &vec![Size::Fixed(1); count]);
    Ok(parts.iter().map(|part| part.with_axes(&kept)).collect::<Vec<_>>().into())
}

fn split(op: &Op) -> Lowered {
    let (value, count) = (op.bounded("value")?, op.attr::<i64>("num_split")?);
    let axis = op.const_axis("split_dim", value.rank())?;
    let size = value.sizes[axis];
    let even = count > 0 && size.fixed().is_none_or(|size| size % count == 0);
    require!(even, "axis {axis} of {value} does not split evenly in {count}");
    Ok(parts(&value, axis, &vec![size / count; count as usize]).into())
}

fn split_v(op: &Op) -> Lowered {
    let (value, count) = (op.bounded("value")?, op.attr::<i64>("num_split")?);
    let axis = op.const_axis("split_dim", value.rank())?;
    let listed = op.ranked("size_splits", 1)?;
    require!(listed.count() == count, "`size_splits` must have {count} elements");
    let (given, size) = (Size::list(listed), value.sizes[axis]);
    let rest = given.iter().fold(size, |rest, length| rest - length.max(0));
    let open: Vec<i64> =
        given.iter().filter_map(|length| length.fixed()).filter(|&n| n < 0).collect();
    let fits = match (&open[..], rest.fixed()) {
        ([] | [-1], None) => true,
        ([], Some(rest)) => rest == 0,
        (open, rest) => open == [-1] && rest >= Some(0),
    };
    require!(fits, "`size_splits` does not add up to the size of axis {axis} of {value}");
    let lengths: Vec<Size> = given.iter().map(|&length| length.if_negative(rest, length)).collect();
    Ok(parts(&value, axis, &lengths).into())
}
