//! Convolutions, plain, grouped and depthwise, and their gradients, which are convolutions too.
//!
//! A filter is `[spatial..., inputs of one group, outputs]`. A depthwise one is
//! `[spatial..., inputs, outputs of one input]`, and has a group for each input.

use tpubridge_hlo::{Convolution, ConvolutionAxes, WindowDim};

use super::geometry::{Layout, positions, span, transposed};
use super::shaped;
use crate::prelude::*;

/// What an op's name says about its convolution.
#[derive(Clone, Copy)]
pub struct Kind {
    rank: usize,
    depthwise: bool,
}

pub const PLANAR: Kind = Kind { rank: 4, depthwise: false };
pub const VOLUMETRIC: Kind = Kind { rank: 5, depthwise: false };
pub const DEPTHWISE: Kind = Kind { rank: 4, depthwise: true };

pub fn register(ops: &mut Registry) {
    let mut add = |kind, [name, for_input, for_filter]: [&'static str; 3]| {
        ops.add(name, move |op| Ok(forward(op, kind, op.input("input")?)?.into()));
        ops.add(for_input, move |op| input_gradient(op, kind, &input_sizes(op, kind)?));
        ops.add(for_filter, move |op| filter_gradient(op, kind, &op.const_dims("filter_sizes")?));
    };
    add(PLANAR, ["Conv2D", "Conv2DBackpropInput", "Conv2DBackpropFilter"]);
    add(VOLUMETRIC, ["Conv3D", "Conv3DBackpropInputV2", "Conv3DBackpropFilterV2"]);
    add(
        DEPTHWISE,
        [
            "DepthwiseConv2dNative",
            "DepthwiseConv2dNativeBackpropInput",
            "DepthwiseConv2dNativeBackpropFilter",
        ],
    );
    ops.add("Conv", any_rank);
}

/// The forward convolution, checked.
struct Geometry {
    layout: Layout,
    window: Vec<WindowDim>,
    groups: i64,
    /// The filter's shape, with a depthwise one seen as a grouped one.
    grouped_filter: Vec<i64>,
    output: Vec<i64>,
}

impl Geometry {
    fn new(op: &Op, kind: Kind, input: &[i64], filter: &[i64]) -> Result<Geometry> {
        let rank = kind.rank;
        require!(
            input.len() == rank && filter.len() == rank,
            "the input and the filter must have rank {rank}, but their shapes are {input:?} and {filter:?}"
        );
        let layout = Layout::of(op, rank)?;
        let (channels, [taken, made]) =
            (input[layout.channel()], [filter[rank - 2], filter[rank - 1]]);
        let (groups, taken, outputs) = if kind.depthwise {
            require!(
                taken == channels,
                "the input has {channels} channels, but the filter {filter:?} is for {taken}"
            );
            (channels, 1, channels.saturating_mul(made))
        } else {
            require!(
                taken > 0 && channels > 0 && channels % taken == 0,
                "the input has {channels} channels, which is no multiple of the {taken} that the filter {filter:?} takes"
            );
            let groups = channels / taken;
            require!(
                made % groups == 0,
                "the {made} outputs of the filter {filter:?} can't be shared among {groups} groups"
            );
            (groups, taken, made)
        };

        let strides = layout.spatial_steps(op, "strides")?;
        let dilations = match op.attr::<&[i64]>("dilations")? {
            [] => &vec![1; rank - 2],
            _ => layout.spatial_steps(op, "dilations")?,
        };
        let dim = |axis: usize| WindowDim {
            stride: strides[axis],
            window_dilation: dilations[axis],
            ..WindowDim::of_size(filter[axis])
        };
        let mut window: Vec<WindowDim> = (0..rank - 2).map(dim).collect();
        layout.pad(op, &mut window, input, layout.spatial())?;
        let grouped_filter = [&filter[..rank - 2], &[taken, outputs]].concat();
        let output =
            layout.arrange(input[0], &positions(&window, &input[layout.spatial()]), outputs);
        Ok(Geometry { layout, window, groups, grouped_filter, output })
    }

    fn image_axes(&self) -> ConvolutionAxes {
        let spatial = self.layout.spatial().collect();
        ConvolutionAxes { outer: 0, inner: self.layout.channel(), spatial }
    }

    fn filter_axes(&self) -> ConvolutionAxes {
        let count = self.window.len();
        ConvolutionAxes { outer: count + 1, inner: count, spatial: (0..count).collect() }
    }
}

fn swapped(axes: ConvolutionAxes) -> ConvolutionAxes {
    ConvolutionAxes { outer: axes.inner, inner: axes.outer, ..axes }
}

/// Whether a convolution between these shapes has nothing to add up. XLA refuses some that do not.
fn is_vacuous(shapes: [&[i64]; 3]) -> bool {
    shapes.iter().any(|dims| dims.contains(&0))
}

/// `input` convolved with the op's `filter`.
pub fn forward<'a>(op: &Op<'a>, kind: Kind, input: Tensor<'a>) -> Result<Tensor<'a>> {
    let filter = op.input("filter")?;
    let geometry = Geometry::new(op, kind, input.dims(), filter.dims())?;
    if is_vacuous([input.dims(), filter.dims(), &geometry.output]) {
        return Ok(op.hlo().zeros(input.dtype(), &geometry.output));
    }
    let convolution = Convolution {
        feature_groups: geometry.groups,
        window: geometry.window.clone(),
        input: geometry.image_axes(),
        kernel: geometry.filter_axes(),
        output: geometry.image_axes(),
        ..Convolution::default()
    };
    Ok(input.convolve(filter.reshape(&geometry.grouped_filter), convolution, input.dtype()))
}

/// `Conv`: the filter gives the rank, and the batch may have any number of axes.
fn any_rank(op: &Op) -> Lowered {
    let (input, filter) = (op.input("input")?, op.ranked_at_least("filter", 3)?);
    let (batch_rank, rank): (usize, usize) = (op.attr("batch_dims")?, filter.rank());
    require!(
        input.rank().checked_sub(batch_rank) == Some(rank - 1),
        "after {batch_rank} batch axes, the input {input} does not suit the filter {filter}"
    );
    let (batch, image) = input.dims().split_at(batch_rank);
    let input = input.reshape(&[&[batch.iter().product()], image].concat());
    let (groups, channels): (i64, i64) =
        (op.attr("groups")?, image[Layout::of(op, rank)?.channel() - 1]);
    require!(
        groups == 1 || filter.dim(rank - 2).checked_mul(groups) == Some(channels),
        "the filter {filter} does not split {channels} channels into {groups} groups"
    );
    let output = forward(op, Kind { rank, depthwise: false }, input)?;
    Ok(output.reshape(&[batch, output.dims().get(1..).unwrap_or_default()].concat()).into())
}

/// `input_sizes`, which in two dimensions may be the height and width alone.
fn input_sizes(op: &Op, kind: Kind) -> Result<Vec<i64>> {
    let sizes = op.const_dims("input_sizes")?;
    if sizes.len() != 2 || kind.rank != 4 {
        return Ok(sizes);
    }
    let (batch, channels) = (op.ranked("out_backprop", 4)?.dim(0), op.ranked("filter", 4)?.dim(2));
    Ok(Layout::of(op, 4)?.arrange(batch, &sizes, channels))
}

/// The gradient, spread out by the strides, is convolved with the mirrored filter.
fn input_gradient(op: &Op, kind: Kind, input: &[i64]) -> Lowered {
    let mut filter = op.input("filter")?;
    let geometry = Geometry::new(op, kind, input, filter.dims())?;
    let gradient = shaped(op, "out_backprop", &geometry.output)?;
    if is_vacuous([input, filter.dims(), gradient.dims()]) {
        return Ok(op.hlo().zeros(gradient.dtype(), input).into());
    }
    let (count, groups) = (geometry.window.len(), geometry.groups);
    if groups > 1 && !kind.depthwise {
        // Inputs and outputs swap roles, so the groups move from the one axis to the other.
        let (spatial, [taken, made]) =
            (&filter.dims()[..count], [filter.dim(count), filter.dim(count + 1) / groups]);
        filter = filter
            .reshape(&[spatial, &[taken, groups, made]].concat())
            .move_axis(count + 1, count)
            .reshape(&[spatial, &[groups * taken, made]].concat());
    }
    let back = |(&dim, axis): (&WindowDim, usize)| transposed(dim, input[axis], gradient.dim(axis));
    let convolution = Convolution {
        feature_groups: groups,
        window: geometry.window.iter().zip(geometry.layout.spatial()).map(back).collect(),
        input: geometry.image_axes(),
        kernel: swapped(geometry.filter_axes()),
        output: geometry.image_axes(),
        ..Convolution::default()
    };
    let mirrored = filter.reverse(&(0..count).collect::<Vec<_>>());
    Ok(gradient.convolve(mirrored, convolution, gradient.dtype()).into())
}

/// The gradient is the kernel, and the batch is what is summed over. It takes one position for
/// each element of the filter, so strides and dilations swap.
fn filter_gradient(op: &Op, kind: Kind, filter: &[i64]) -> Lowered {
    let input = op.input("input")?;
    let geometry = Geometry::new(op, kind, input.dims(), filter)?;
    let gradient = shaped(op, "out_backprop", &geometry.output)?;
    if is_vacuous([input.dims(), filter, gradient.dims()]) {
        return Ok(op.hlo().zeros(gradient.dtype(), filter).into());
    }
    let across = |(&dim, axis): (&WindowDim, usize)| WindowDim {
        size: gradient.dim(axis),
        stride: dim.window_dilation,
        window_dilation: dim.stride,
        high: (gradient.dim(axis) - 1) * dim.stride + span(dim) - input.dim(axis) - dim.low,
        ..dim
    };
    let convolution = Convolution {
        batch_groups: geometry.groups,
        window: geometry.window.iter().zip(geometry.layout.spatial()).map(across).collect(),
        input: swapped(geometry.image_axes()),
        kernel: swapped(geometry.image_axes()),
        output: swapped(geometry.filter_axes()),
        ..Convolution::default()
    };
    Ok(input.convolve(gradient, convolution, input.dtype()).reshape(filter).into())
}
