//! The windows of an image, laid out along its channels. Elements are only moved, so the result is
//! exact for every type.

use tpubridge_hlo::WindowDim;

use super::geometry::{Layout, positions};
use crate::prelude::*;

/// The longest side of patches that overlap or leave gaps. Each element of a side is a slice.
const MAX_SIDE: i64 = 1024;

pub fn register(ops: &mut Registry) {
    const LIMITS: &str = "a side over 1024 must equal its stride, with a rate of 1";
    ops.add("ExtractImagePatches", |op| patches(op, op.ranked("images", 4)?)).limits(LIMITS);
    ops.add("ExtractVolumePatches", |op| patches(op, op.ranked("input", 5)?)).limits(LIMITS);
}

fn patches(op: &Op, image: Tensor) -> Lowered {
    let layout = Layout::of(op, image.rank())?;
    let (sizes, strides) =
        (layout.spatial_steps(op, "ksizes")?, layout.spatial_steps(op, "strides")?);
    let rates = if image.rank() == 4 { layout.spatial_steps(op, "rates")? } else { &[1; 3] };
    let dim = |axis: usize| WindowDim {
        stride: strides[axis],
        window_dilation: rates[axis],
        ..WindowDim::of_size(sizes[axis])
    };
    let mut window: Vec<WindowDim> = (0..sizes.len()).map(dim).collect();
    layout.pad(op, &mut window, image.dims(), layout.spatial())?;
    let counts = positions(&window, &image.dims()[layout.spatial()]);
    let depth = sizes.iter().fold(image.dim(layout.channel()), |n, &size| n.saturating_mul(size));
    let dims = layout.arrange(image.dim(0), &counts, depth);
    if dims.contains(&0) {
        return Ok(op.hlo().zeros(image.dtype(), &dims).into());
    }
    // From the last axis to the first, so that each side goes in front of the ones before it.
    let mut patches = image;
    for axis in layout.spatial().rev() {
        patches = unfold(patches, axis, window[axis - 1], counts[axis - 1])?
            .move_axis(axis + 1, layout.channel());
    }
    Ok(patches.reshape(&dims).into())
}

/// Replaces `axis` with two: the `count` positions of the window, and its elements.
fn unfold(tensor: Tensor, axis: usize, dim: WindowDim, count: i64) -> Result<Tensor> {
    let padded = tensor.pad_axis(0, axis, dim.low, dim.high);
    if dim.stride == dim.size && dim.window_dilation == 1 {
        let dims =
            [&tensor.dims()[..axis], &[count, dim.size], &tensor.dims()[axis + 1..]].concat();
        return Ok(padded.slice_axis(axis, 0, count * dim.size).reshape(&dims));
    }
    ensure!(
        dim.size <= MAX_SIDE,
        Unsupported,
        "patches that overlap or leave gaps can have a side of {MAX_SIDE}, but not of {}",
        dim.size
    );
    let element = |index: i64| {
        let start = index * dim.window_dilation;
        let mut ranges: Vec<[i64; 3]> = padded.dims().iter().map(|&size| [0, size, 1]).collect();
        ranges[axis] = [start, start + (count - 1) * dim.stride + 1, dim.stride];
        padded.slice(&ranges)
    };
    Ok(tensor.builder().stack(&(0..dim.size).map(element).collect::<Vec<_>>(), axis + 1))
}
