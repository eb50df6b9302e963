//! Moving blocks of spatial positions to and from the batch or the channels.

use super::pads::{margins, padded};
use super::window::{Span, Window};
use crate::prelude::*;

pub fn register(ops: &mut Registry) {
    ops.add("SpaceToDepth", |op| in_channels_last(op, space_to_depth));
    ops.add("DepthToSpace", |op| in_channels_last(op, depth_to_space));
    ops.add_each(&["SpaceToBatch", "SpaceToBatchND"], space_to_batch);
    ops.add_each(&["BatchToSpace", "BatchToSpaceND"], batch_to_space);
}

fn divided<'b>(size: Size<'b>, block: i64, what: &str) -> Result<Size<'b>> {
    let even = size.fixed().is_none_or(|size| size % block == 0);
    require!(even, "{what}, {}, is not a multiple of {block}", size.bound());
    Ok(size / block)
}

type Move = for<'b> fn(&Bounded<'b>, [Size<'b>; 4], i64) -> Result<Bounded<'b>>;

/// `NCHW_VECT_C` is `NCHW` with a last axis that holds groups of channels.
fn in_channels_last(op: &Op, rearrange: Move) -> Lowered {
    let (input, block) = (op.bounded("input")?, op.attr::<i64>("block_size")?);
    require!(
        (2..=i32::MAX.into()).contains(&block),
        "`block_size` must be 2 or more, but it is {block}"
    );
    Ok(match (op.attr("data_format")?, &input.sizes[..]) {
        ("NHWC", &[n, h, w, c]) => rearrange(&input, [n, h, w, c], block)?,
        ("NCHW", &[n, c, h, w]) => rearrange(&input.transpose(&[0, 2, 3, 1]), [n, h, w, c], block)?
            .transpose(&[0, 3, 1, 2]),
        ("NCHW_VECT_C", &[n, c, h, w, Size::Fixed(group @ 1..)]) => {
            let moved = rearrange(&input.transpose(&[0, 2, 3, 1, 4]), [n, h, w, c * group], block)?;
            let groups = divided(moved.sizes[3], group, "the number of channels")?;
            moved
                .reshape(&[&moved.sizes[..3], &[groups, group.into()]].concat())?
                .transpose(&[0, 3, 1, 2, 4])
        }
        (format, _) => bail!(InvalidNode, "{input} is not in the format {format}"),
    }
    .into())
}

fn space_to_depth<'b>(
    image: &Bounded<'b>,
    [n, h, w, c]: [Size<'b>; 4],
    block: i64,
) -> Result<Bounded<'b>> {
    let (h, w) = (divided(h, block, "the height")?, divided(w, block, "the width")?);
    let blocks = image.reshape(&[n, h, block.into(), w, block.into(), c])?;
    blocks.transpose(&[0, 1, 3, 2, 4, 5]).reshape(&[n, h, w, c * (block * block)])
}

fn depth_to_space<'b>(
    image: &Bounded<'b>,
    [n, h, w, c]: [Size<'b>; 4],
    block: i64,
) -> Result<Bounded<'b>> {
    let c = divided(c, block * block, "the number of channels")?;
    let blocks = image.reshape(&[n, h, w, block.into(), block.into(), c])?;
    blocks.transpose(&[0, 1, 3, 2, 4, 5]).reshape(&[n, h * block, w * block, c])
}

/// The block's size along each of the axes after the batch.
fn block_shape(op: &Op, input: &Bounded) -> Result<Vec<i64>> {
    let blocks = if op.name().ends_with("ND") {
        op.const_dims("block_shape")?
    } else {
        vec![op.attr("block_size")?; 2]
    };
    let fits = blocks.len() < input.rank()
        && blocks.iter().all(|block| (1..=i32::MAX.into()).contains(block));
    require!(fits, "{input} can't be cut in blocks of {blocks:?}");
    Ok(blocks)
}

/// `[n, h, w, c]` is split to `[n, h/a, a, w/b, b, c]`, and ordered `[a, b, n, h/a, w/b, c]`.
fn space_to_batch(op: &Op) -> Lowered {
    let input = op.bounded("input")?;
    let blocks = block_shape(op, &input)?;
    let count = blocks.len();
    let margins = [vec![[0.into(); 2]], margins(op, "paddings", count)?].concat();
    let input = padded(op, &input, &margins, input.data.scalar_like(0))?;
    let (mut split, mut sizes) = (vec![input.sizes[0]], input.sizes.clone());
    for (axis, &block) in (1..).zip(&blocks) {
        (sizes[0], sizes[axis]) = (sizes[0] * block, divided(sizes[axis], block, "a padded size")?);
        split.extend([sizes[axis], block.into()]);
    }
    split.extend(&sizes[count + 1..]);
    let (inner, outer) = ((1..=count).map(|i| 2 * i), (1..=count).map(|i| 2 * i - 1));
    let order: Vec<usize> =
        inner.chain([0]).chain(outer).chain(2 * count + 1..split.len()).collect();
    Ok(input.reshape(&split)?.transpose(&order).reshape(&sizes)?.into())
}

/// The inverse of [`space_to_batch`].
fn batch_to_space(op: &Op) -> Lowered {
    let input = op.bounded("input")?;
    let blocks = block_shape(op, &input)?;
    let (count, mut sizes) = (blocks.len(), input.sizes.clone());
    sizes[0] = divided(sizes[0], blocks.iter().product(), "the batch")?;
    let split: Vec<Size> = blocks.iter().map(|&block| block.into()).chain(sizes.clone()).collect();
    let pairs = (0..count).flat_map(|i| [count + 1 + i, i]);
    let order: Vec<usize> =
        [count].into_iter().chain(pairs).chain(2 * count + 1..split.len()).collect();
    let mut spans: Vec<Span> = sizes.iter().map(|&size| Span::whole(size)).collect();
    for ((axis, &block), [first, after]) in (1..).zip(&blocks).zip(margins(op, "crops", count)?) {
        sizes[axis] = sizes[axis] * block;
        spans[axis] = Span { first, length: sizes[axis] - first - after, stride: 1 };
        require!(spans[axis].length.bound() >= 0, "`crops` takes more than all of axis {axis}");
    }
    let whole = input.reshape(&split)?.transpose(&order).reshape(&sizes)?;
    Ok(Window::new(spans, whole.data.dims()).read(whole.data).into())
}
