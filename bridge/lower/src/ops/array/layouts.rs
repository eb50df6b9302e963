//! Ops that keep, repeat or reorder all of one tensor's elements.

use crate::dynamic::gather_along;
use crate::prelude::*;

pub fn register(ops: &mut Registry) {
    ops.add("Reshape", reshape);
    ops.add("ExpandDims", |op| {
        let input = op.bounded("input")?;
        Ok(input.insert_axis(op.const_axis("dim", input.rank() + 1)?).into())
    });
    ops.add("Squeeze", squeeze).limits("with run-time sizes, the axes must be listed");
    ops.add("BroadcastTo", |op| {
        Ok(op.bounded("input")?.broadcast_to(&op.extents("shape")?).into())
    });
    ops.add("Transpose", |op| Ok(transposed(op)?.into()));
    ops.add("ConjugateTranspose", |op| Ok(transposed(op)?.map(Tensor::conj).into()));
    ops.add("Tile", tile);
    ops.add("Reverse", reverse_by_mask);
    ops.add("ReverseV2", |op| {
        let tensor = op.bounded("tensor")?;
        Ok(reversed(&tensor, &op.const_axes("axis", tensor.rank())?).into())
    });
    ops.add("ReverseSequence", reverse_sequence).limits("a length out of range is clamped");
    ops.add("Roll", roll);
}

fn reshape(op: &Op) -> Lowered {
    let tensor = op.bounded("tensor")?;
    op.specialize_if_unbounded(op.input("shape")?);
    let given = op.sizes("shape")?;
    let open = given.iter().position(|size| size.fixed() == Some(-1));
    let mut sizes = Vec::new();
    for (axis, &size) in given.iter().enumerate() {
        let others = || [&given[..axis], &given[axis + 1..]].concat();
        sizes.push(match open {
            Some(open) if open == axis => inferred(&tensor, &others())?,
            None if size.can_be(-1) => {
                let rest = inferred(&tensor, &others())?;
                op.extent(size.if_negative(rest, size), "shape")?
            }
            _ => op.extent(size, "shape")?,
        });
    }
    Ok(tensor.reshape(&sizes)?.into())
}

/// The size that -1 stands for beside `others`. If both shapes have a zero, the kernel infers it
/// from the sizes that are not. Run-time sizes cancel first, which keeps the bound tight.
fn inferred<'b>(tensor: &Bounded<'b>, others: &[Size<'b>]) -> Result<Size<'b>> {
    let skip_zeros = others.iter().any(|size| size.fixed() == Some(0));
    let counted = |size: &Size| size.fixed() != Some(0) || !skip_zeros;
    let mut above: Vec<Size> = tensor.sizes.iter().copied().filter(counted).collect();
    let mut below: Vec<Size> = others.iter().copied().filter(counted).collect();
    for divisor in &mut below {
        let shared = above.iter_mut().find_map(|size| Some((size.ratio(*divisor)?, size)));
        if let Some(((a, b), size)) = shared {
            (*size, *divisor) = (a.into(), b.into());
        }
    }
    let (total, divisor) = (Size::product(&above), Size::product(&below));
    if let (Some(total), Some(divisor)) = (total.fixed(), divisor.fixed()) {
        let shown = Size::bounds(others);
        let divides = divisor > 0 && (skip_zeros || total % divisor == 0);
        require!(
            divides,
            "{tensor} can't be reshaped to the sizes {shown:?} and one that is inferred"
        );
    }
    let (fixed, varying): (Vec<Size>, Vec<Size>) =
        above.iter().partition(|size| size.fixed().is_some());
    Ok(match (Size::product(&fixed).bound(), divisor) {
        (factor, Size::Fixed(divisor @ 1..)) if factor % divisor == 0 => {
            Size::product(&varying) * (factor / divisor)
        }
        _ => total / divisor.max(1),
    })
}

fn squeeze(op: &Op) -> Lowered {
    let (input, listed) = (op.bounded("input")?, op.attr::<&[i64]>("squeeze_dims")?);
    let mut axes =
        listed.iter().map(|&axis| axis_in(axis, input.rank())).collect::<Result<Vec<_>>>()?;
    let can_be_one = |axis: usize| input.sizes[axis].can_be(1);
    if listed.is_empty() {
        axes.extend((0..input.rank()).filter(|&axis| can_be_one(axis)));
        if axes.iter().any(|&axis| input.sizes[axis].fixed().is_none()) {
            let unknown = error!(Unsupported, "the rank of the result depends on a run-time size");
            return Err(unknown.help("list the axes to drop"));
        }
    }
    require!(
        axes.iter().all(|&axis| can_be_one(axis)),
        "the axes {listed:?} of {input} are not all of size 1"
    );
    let kept = (0..input.rank()).filter(|axis| !axes.contains(axis));
    Ok(input.with_axes(&kept.map(Some).collect::<Vec<_>>()).into())
}

fn transposed<'a>(op: &Op<'a>) -> Result<Bounded<'a>> {
    let x = op.bounded("x")?;
    Ok(x.transpose(&op.const_axes("perm", x.rank())?))
}

/// `[2, 3]` tiled by `[4, 1]` is broadcast to `[4, 2, 3]`, which is `[8, 3]`.
fn tile(op: &Op) -> Lowered {
    let (input, multiples) = (op.bounded("input")?, op.extents("multiples")?);
    require!(
        multiples.len() == input.rank(),
        "`multiples` must have an element for each axis of {input}"
    );
    let (mut spread, mut own_axes, mut sizes) = (Vec::new(), Vec::new(), Vec::new());
    for (&size, &times) in input.sizes.iter().zip(&multiples) {
        let tiled = size * times;
        if size.fixed() == Some(1) || times.fixed() == Some(1) {
            spread.push(tiled);
        } else {
            spread.extend([times, size]);
        }
        own_axes.push(spread.len() - 1);
        sizes.push(tiled);
    }
    let data = input.data.broadcast_in(&Size::bounds(&spread), &own_axes);
    Ok(Bounded { data, sizes: spread }.reshape(&sizes)?.into())
}

/// Moves the positions before `start` to the end.
fn rotated<'b>(data: Tensor<'b>, axis: usize, start: Size<'b>) -> Tensor<'b> {
    let (hlo, size) = (data.builder(), data.dim(axis));
    match start {
        Size::Fixed(start) => {
            hlo.concat(&[data.slice_axis(axis, start, size), data.slice_axis(axis, 0, start)], axis)
        }
        Size::Varying(start) => {
            hlo.concat(&[data, data], axis).dynamic_slice_axis(axis, start, size)
        }
    }
}

/// Reversal puts padding first, so the result is rotated to bring it to the end again.
fn reversed<'b>(tensor: &Bounded<'b>, axes: &[usize]) -> Bounded<'b> {
    let mut data = tensor.data.reverse(axes);
    for &axis in axes.iter().filter(|&&axis| tensor.sizes[axis].fixed().is_none()) {
        data = rotated(data, axis, Size::Fixed(data.dim(axis)) - tensor.sizes[axis]);
    }
    Bounded { data, sizes: tensor.sizes.clone() }
}

fn reverse_by_mask(op: &Op) -> Lowered {
    let (tensor, mask) = (op.bounded("tensor")?, op.const_ints("dims")?);
    require!(mask.len() == tensor.rank(), "`dims` must have an element for each axis of {tensor}");
    let axes: Vec<usize> = (0..mask.len()).filter(|&axis| mask[axis] != 0).collect();
    Ok(reversed(&tensor, &axes).into())
}

fn reverse_sequence(op: &Op) -> Lowered {
    let Bounded { data: input, sizes } = op.bounded("input")?;
    let batch = axis_in(op.attr("batch_dim")?, input.rank())?;
    let sequence = axis_in(op.attr("seq_dim")?, input.rank())?;
    require!(batch != sequence, "`batch_dim` and `seq_dim` are both {batch}");
    let lengths = op.bounded("seq_lengths")?.conform(&[sizes[batch]]);
    require!(
        lengths.dims() == [input.dim(batch)],
        "`seq_lengths` must have an element for each position along axis {batch} of {input}"
    );
    let steps = input.dim(sequence);
    let lengths = lengths.clamp(0, steps).convert(Dtype::S32).insert_axis(1);
    let step = op.hlo().iota(Dtype::S32, &[input.dim(batch), steps], 1);
    let source = step.lt(lengths).select(lengths - 1 - step, step);
    let axis = sequence + usize::from(sequence < batch);
    let data = gather_along(input.move_axis(batch, 0), source, axis, 1)?.move_axis(0, batch);
    Ok(Bounded { data, sizes }.into())
}

fn roll(op: &Op) -> Lowered {
    let (Bounded { mut data, sizes }, shifts) = (op.bounded("input")?, op.input("shift")?);
    let axes = op.const_axes("axis", data.rank())?;
    require!(
        shifts.dims() == op.input("axis")?.dims() && axes.len() <= Builder::MAX_RANK,
        "`shift` and `axis` must have one shape, with at most {} elements",
        Builder::MAX_RANK
    );
    for (index, &axis) in axes.iter().enumerate() {
        let size = sizes[axis].max(1).scalar(op.hlo(), shifts.dtype());
        let start = (size - shifts.flatten().at(0, index as i64) % size) % size;
        data = match sizes[axis] {
            Size::Fixed(_) => rotated(data, axis, Size::of(start)),
            Size::Varying(_) => {
                let positions = op.hlo().iota(size.dtype(), &[data.dim(axis)], 0);
                gather_along(data, (positions + start) % size, axis, 0)?
            }
        };
    }
    Ok(Bounded { data, sizes }.into())
}
