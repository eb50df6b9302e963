//! Cutting a tensor or variable into a grid of equal tiles, in row-major order, and joining them.

use tpubridge_tensor::element_count;

use crate::ops::state::assign;
use crate::prelude::*;

pub fn register(ops: &mut Registry) {
    ops.add("XlaSplitND", |op| split(op, op.input("input")?));
    ops.add("ReadVariableXlaSplitND", |op| split(op, op.read("resource")?));
    ops.add("XlaConcatND", |op| Ok(join(op)?.into()));
    ops.add("AssignVariableXlaConcatND", |op| assign(op, join(op)?));
}

/// The number of tiles along each of `rank` axes, and the padding at the end of each.
fn grid<'a>(op: &Op<'a>, name: &str, rank: usize) -> Result<(&'a [i64], Vec<i64>)> {
    let (counts, tiles): (&[i64], i64) = (op.attr(name)?, op.attr("N")?);
    require!(
        counts.len() == rank && tiles > 0 && element_count(counts) == Some(tiles),
        "`{name}` is {counts:?}, but must arrange {tiles} tiles along {rank} axes"
    );
    let paddings = match op.attr::<&[i64]>("paddings")? {
        [] => vec![0; rank],
        listed => listed.to_vec(),
    };
    require!(
        paddings.len() == rank && paddings.iter().all(|&amount| amount >= 0),
        "`paddings` is {paddings:?}, but needs an amount of zero or more for each of {rank} axes"
    );
    Ok((counts, paddings))
}

fn split<'a>(op: &Op<'a>, whole: Tensor<'a>) -> Lowered {
    let (counts, paddings) = grid(op, "num_splits", whole.rank())?;
    let padded = whole.dims().iter().zip(paddings).map(|(size, more)| size.saturating_add(more));
    let dims: Vec<i64> = padded.collect();
    let mut tiles = vec![whole.resize(&dims)];
    for (axis, (&size, &count)) in dims.iter().zip(counts).enumerate() {
        require!(size % count == 0, "axis {axis} of size {size} has no {count} equal parts");
        let length = size / count;
        let cut = |tile: Tensor<'a>| {
            (0..count).map(move |part| tile.slice_axis(axis, part * length, (part + 1) * length))
        };
        tiles = tiles.into_iter().flat_map(cut).collect();
    }
    Ok(tiles.into())
}

fn join<'a>(op: &Op<'a>) -> Result<Tensor<'a>> {
    let (mut tiles, first) = (op.input_list("inputs")?, op.input("inputs")?);
    let (counts, paddings) = grid(op, "num_concats", first.rank())?;
    let are_alike = tiles.iter().all(|tile| tile.dims() == first.dims());
    require!(are_alike, "every tile must have the shape of the first, {first}");
    for (axis, &count) in counts.iter().enumerate().rev() {
        tiles = tiles.chunks(count as usize).map(|row| op.hlo().concat(row, axis)).collect();
    }
    let kept = tiles[0].dims().iter().zip(paddings).map(|(size, less)| [0, size - less, 1]);
    Ok(tiles[0].slice(&kept.collect::<Vec<_>>()))
}
