//! Where the axes of an image are, and how a window is padded to slide over it.

use std::ops::Range;

use tpubridge_hlo::WindowDim;

use crate::prelude::*;

/// The batch is always axis 0. The channels come right after it, or last.
#[derive(Clone, Copy)]
pub struct Layout {
    pub rank: usize,
    channels_first: bool,
}

impl Layout {
    /// Reads `data_format`, whose letters may be fewer than `rank`, which is 2 or more.
    pub fn of(op: &Op, rank: usize) -> Result<Layout> {
        let channels_first = match op.attr_or("data_format", "NHWC")? {
            "NHWC" | "NDHWC" | "CHANNELS_LAST" => false,
            "NCHW" | "NCDHW" | "CHANNELS_FIRST" => true,
            "NCHW_VECT_C" => bail!(Unsupported, "the layout NCHW_VECT_C exists only for GPUs"),
            other => bail!(InvalidNode, "`data_format` is `{other}`, which is not a layout"),
        };
        Ok(Layout { rank, channels_first })
    }

    pub fn channel(self) -> usize {
        if self.channels_first { 1 } else { self.rank - 1 }
    }

    pub fn spatial(self) -> Range<usize> {
        if self.channels_first { 2..self.rank } else { 1..self.rank - 1 }
    }

    pub fn arrange(self, batch: i64, spatial: &[i64], channels: i64) -> Vec<i64> {
        let mut dims = [&[batch], spatial].concat();
        dims.insert(self.channel(), channels);
        dims
    }

    /// Checks a list of sizes or steps, which has one for each axis and leaves the batch alone.
    pub fn check_steps(self, name: &str, steps: &[i64]) -> Result<()> {
        let valid = |step: &i64| (1..=i32::MAX.into()).contains(step);
        require!(
            steps.len() == self.rank && steps.iter().all(valid) && steps[0] == 1,
            "`{name}` must have {} positive numbers, with 1 for the batch, but it is {steps:?}",
            self.rank
        );
        Ok(())
    }

    /// An attribute of sizes or steps that leaves the channels alone too.
    pub fn spatial_steps<'a>(self, op: &Op<'a>, name: &str) -> Result<&'a [i64]> {
        let steps: &[i64] = op.attr(name)?;
        self.check_steps(name, steps)?;
        require!(
            steps[self.channel()] == 1,
            "`{name}` must have 1 for the channels, but it is {steps:?}"
        );
        Ok(&steps[self.spatial()])
    }

    /// Pads `window`, which covers the axes `axes` of the shape `dims`, as the op's `padding` says.
    pub fn pad(
        self,
        op: &Op,
        window: &mut [WindowDim],
        dims: &[i64],
        axes: Range<usize>,
    ) -> Result<()> {
        let explicit: &[i64] = op.attr_or("explicit_paddings", &[][..])?;
        let padding: &str = op.attr("padding")?;
        if padding == "EXPLICIT" {
            let valid = |(index, edge): (usize, &i64)| {
                let most = if self.spatial().contains(&(index / 2)) { i32::MAX } else { 0 };
                (0..=most.into()).contains(edge)
            };
            require!(
                explicit.len() == 2 * self.rank && explicit.iter().enumerate().all(valid),
                "`explicit_paddings` must have two sizes for each of {} axes, with 0 for the batch and the channels, but it is {explicit:?}",
                self.rank
            );
        } else {
            require!(explicit.is_empty(), "`explicit_paddings` is set, but `padding` is {padding}");
        }
        for (dim, axis) in window.iter_mut().zip(axes) {
            let size = dim.size;
            require!((1..=i32::MAX.into()).contains(&size), "a window can't have the size {size}");
            (dim.low, dim.high) = match padding {
                "VALID" => (0, 0),
                "SAME" => same_padding(*dim, dims[axis]),
                "EXPLICIT" => (explicit[2 * axis], explicit[2 * axis + 1]),
                other => bail!(InvalidNode, "`padding` is `{other}`, not SAME, VALID or EXPLICIT"),
            };
            // TensorFlow's formula for the size of the result, which may be zero but not less.
            let room = dims[axis] + dim.low + dim.high;
            require!(
                (room - span(*dim) + dim.stride) / dim.stride >= 0,
                "a window that spans {} does not fit in axis {axis} of the shape {dims:?}",
                span(*dim)
            );
        }
        Ok(())
    }
}

/// How far a window reaches, gaps included.
pub fn span(dim: WindowDim) -> i64 {
    (dim.size - 1) * dim.window_dilation + 1
}

/// The edges that give a window `ceil(size / stride)` positions. The odd one goes at the end.
pub fn same_padding(dim: WindowDim, size: i64) -> (i64, i64) {
    let last_start = ((size + dim.stride - 1) / dim.stride - 1) * dim.stride;
    let total = (last_start + span(dim) - size).max(0);
    (total / 2, total - total / 2)
}

/// The number of positions of `window` along each axis of `dims`.
pub fn positions(window: &[WindowDim], dims: &[i64]) -> Vec<i64> {
    window.iter().zip(dims).map(|(dim, &size)| dim.positions(size).unwrap_or(0)).collect()
}

/// The window that carries a gradient from the `positions` of `dim` back to an input of `size`.
///
/// With size 3 and stride 2 on 5 inputs, the gradients `a b` are spread to `0 0 a 0 b 0 0`. Each of
/// the five windows of 3 over that then holds the gradients that its input had a part in.
pub fn transposed(dim: WindowDim, size: i64, positions: i64) -> WindowDim {
    let spread = (positions - 1) * dim.stride + 1;
    WindowDim {
        stride: 1,
        base_dilation: dim.stride,
        low: span(dim) - 1 - dim.low,
        high: size + dim.low - spread,
        ..dim
    }
}
