//! Shapes as values, and arithmetic on axes and positions.

use tpubridge_hlo::broadcast_dims;

use super::scatter_rows;
use super::selections::selected;
use crate::dynamic::gather_along;
use crate::prelude::*;

pub fn register(ops: &mut Registry) {
    ops.add_each(&["Shape", "ShapeN"], shape);
    ops.add("Size", |op| {
        let count = Size::product(&op.bounded("input")?.sizes);
        Ok(as_out_type(op, &[count])?.reshape(&[]).into())
    });
    ops.add("Rank", |op| Ok(op.hlo().scalar(Dtype::S32, op.bounded("input")?.rank()).into()));
    ops.add("BroadcastArgs", broadcast_args);
    ops.add("BroadcastGradientArgs", broadcast_gradient_args);
    ops.add("ConcatOffset", concat_offset);
    ops.add("InvertPermutation", invert_permutation)
        .limits("a run-time input is not checked to be a permutation");
    ops.add("UnravelIndex", unravel_index).limits("an index out of range wraps around");
    ops.add("DataFormatDimMap", data_format_dim_map);
    ops.add("DataFormatVecPermute", data_format_vec_permute);
}

fn as_out_type<'a>(op: &Op<'a>, sizes: &[Size<'a>]) -> Result<Tensor<'a>> {
    let dtype = op.dtype_attr("out_type")?;
    let fits = |size: &Size| size.range().1 <= dtype.max_finite().to_i64();
    require!(sizes.iter().all(fits), "the input is too large for `out_type`, {dtype}");
    Ok(Size::vector(op.hlo(), dtype, sizes))
}

fn shape(op: &Op) -> Lowered {
    let inputs = op.bounded_list("input")?;
    let shapes = inputs.iter().map(|input| as_out_type(op, &input.sizes));
    Ok(shapes.collect::<Result<Vec<_>>>()?.into())
}

fn broadcast_args(op: &Op) -> Lowered {
    let (a, b) = (op.ranked("s0", 1)?, op.ranked("s1", 1)?);
    if let (Some(a), Some(b)) = (a.constant(), b.constant()) {
        return Ok(op.hlo().vector(a.dtype(), broadcast(&a.to_i64s(), &b.to_i64s())?).into());
    }
    let rank = a.count().max(b.count());
    let [a, b] = [a, b].map(|shape| shape.pad_axis(1, 0, rank - shape.count(), 0));
    Ok(a.eq(1).select(b, a).into())
}

fn broadcast(a: &[i64], b: &[i64]) -> Result<Vec<i64>> {
    broadcast_dims(a, b)
        .ok_or_else(|| error!(InvalidNode, "the shapes {a:?} and {b:?} do not broadcast"))
}

/// The axes to sum each operand's gradient over. Equal shapes have none, even where both are 1.
///
/// A run-time size of 1 is listed unless the other operand's size is the same or 1, where the sum
/// would change nothing. So the list has a static length whenever no run-time size can broadcast.
fn broadcast_gradient_args(op: &Op) -> Lowered {
    let (hlo, dtype) = (op.hlo(), op.dtype_attr("T")?);
    let [a, b] = [op.sizes("s0")?, op.sizes("s1")?];
    if let (Some(a), Some(b)) = (Size::all_fixed(&a), Size::all_fixed(&b)) {
        broadcast(&a, &b)?;
    }
    let equal = a.len() == b.len() && a.iter().zip(&b).all(|(a, b)| a.same_as(*b));
    let rank = if equal { 0 } else { a.len().max(b.len()) };
    let size = |shape: &[Size], axis: usize| (axis + shape.len()).checked_sub(rank);
    let summed = |own: &[Size], other: &[Size]| {
        let one = Size::Fixed(1);
        let (mut axes, mut flags) = (Vec::new(), Vec::new());
        for axis in 0..rank {
            let own = size(own, axis).map_or(one, |axis| own[axis]);
            let other = size(other, axis).map_or(one, |axis| other[axis]);
            let is_idle = own.fixed().is_none() && (own.same_as(other) || other.same_as(one));
            if own.can_be(1) && !is_idle {
                axes.push(axis);
                flags.push(own.varying().map(|size| size.id()));
            }
        }
        let axes = hlo.vector(dtype, axes);
        if flags.iter().all(Option::is_none) {
            return Ok(Bounded::from(axes));
        }
        let flag = |size: &Option<_>| {
            size.map_or(hlo.scalar(Dtype::Pred, true), |id| hlo.tensor(id).eq(1))
        };
        selected(&axes.into(), 0, hlo.stack(&flags.iter().map(flag).collect::<Vec<_>>(), 0))
    };
    Ok([summed(&a, &b)?, summed(&b, &a)?].into())
}

fn concat_offset(op: &Op) -> Lowered {
    let shapes = op.input_list("shape")?;
    let alike = |shape: &Tensor| shape.rank() == 1 && shape.dims() == shapes[0].dims();
    require!(
        !shapes.is_empty() && shapes.iter().all(alike),
        "the shapes must be vectors of one length"
    );
    let rank = shapes[0].count();
    let axis = op.const_axis("concat_dim", rank as usize)? as i64;
    let mut offset = op.hlo().zeros(shapes[0].dtype(), &[1]);
    let offsets = shapes.iter().map(|shape| {
        let own = offset.pad_axis(0, 0, axis, rank - axis - 1);
        offset = offset + shape.slice_axis(0, axis, axis + 1);
        own
    });
    Ok(offsets.collect::<Vec<_>>().into())
}

fn invert_permutation(op: &Op) -> Lowered {
    let order = op.bounded("x")?;
    require!(order.rank() == 1, "`x` must be a vector, but it is {order}");
    if let Some(known) = order.constant() {
        let mut sorted = known.to_i64s();
        sorted.sort_unstable();
        let whole = sorted.into_iter().eq(0..order.data.count());
        require!(whole, "`x` is {known:?}, which is not a permutation");
    }
    let positions = order.map(|x| op.hlo().iota(x.dtype(), x.dims(), 0));
    let data = scatter_rows(order.data.zeros_like(), order.clone(), positions, None)?;
    Ok(Bounded { data, ..order }.into())
}

fn unravel_index(op: &Op) -> Lowered {
    let (Bounded { data: indices, sizes: count }, sizes) =
        (op.bounded("indices")?, op.sizes("dims")?);
    require!(indices.rank() <= 1, "`indices` must be a scalar or vector, but it is {indices}");
    let positive = sizes.iter().all(|size| size.range().1 > 0);
    require!(positive && !sizes.is_empty(), "`dims` must hold positive sizes");
    let mut rest = indices;
    let mut coordinates = Vec::new();
    for size in sizes.iter().rev().map(|size| size.scalar(op.hlo(), indices.dtype())) {
        coordinates.insert(0, rest % size);
        rest = rest / size;
    }
    let rows = Size::Fixed(sizes.len() as i64);
    Ok(Bounded::new(op.hlo().stack(&coordinates, 0), [vec![rows], count].concat()).into())
}

/// `src_format` and `dst_format`, which order the same four or five letters.
fn formats<'a>(op: &Op<'a>) -> Result<[&'a [u8]; 2]> {
    let (from, to): (&str, &str) = (op.attr("src_format")?, op.attr("dst_format")?);
    let once = |letter| from.matches(letter).count() == 1 && to.matches(letter).count() == 1;
    require!(
        from.is_ascii()
            && matches!(from.len(), 4 | 5)
            && from.len() == to.len()
            && from.chars().all(once),
        "the formats `{from}` and `{to}` must be orders of the same four or five letters"
    );
    Ok([from.as_bytes(), to.as_bytes()])
}

/// Where each of `letters` stands in `format`.
fn positions<'b>(hlo: &'b Builder, dtype: Dtype, letters: &[u8], format: &[u8]) -> Tensor<'b> {
    let position = |letter| format.iter().position(|each| each == letter);
    hlo.vector(dtype, letters.iter().filter_map(position))
}

fn data_format_dim_map(op: &Op) -> Lowered {
    let (axes, [from, to]) = (op.input("x")?, formats(op)?);
    let table = positions(op.hlo(), axes.dtype(), from, to);
    Ok(gather_along(table, (axes + from.len()) % from.len(), 0, 0)?.into())
}

fn data_format_vec_permute(op: &Op) -> Lowered {
    let (x, formats) = (op.input("x")?, formats(op)?);
    let rank = formats[0].len() as i64;
    let fits = matches!(*x.dims(), [size] | [size, 2] if size == rank || size == rank - 2);
    require!(fits, "`x` must have {rank} or {} rows, but it is {x}", rank - 2);
    let listed = |letter: &u8| x.dim(0) == rank || b"DHW".contains(letter);
    let [from, to] =
        formats.map(|format| format.iter().copied().filter(listed).collect::<Vec<_>>());
    require!(from.len() as i64 == x.dim(0), "the formats lack the spatial axes of {x}");
    Ok(gather_along(x, positions(op.hlo(), Dtype::S32, &to, &from), 0, 0)?.into())
}
