//! Batch normalization, local response normalization and the L2 loss.

use tpubridge_hlo::WindowDim;

use super::geometry::Layout;
use super::{other_axes, shaped, wide};
use crate::prelude::*;

pub fn register(ops: &mut Registry) {
    ops.add_each(&["FusedBatchNorm", "FusedBatchNormV2"], |op| {
        Ok(batch_norm(op, Ok)?[..5].to_vec().into())
    });
    ops.add("FusedBatchNormV3", |op| Ok(batch_norm(op, Ok)?.into()));
    ops.add_each(&["FusedBatchNormGrad", "FusedBatchNormGradV2"], batch_norm_gradient);
    ops.add("FusedBatchNormGradV3", batch_norm_gradient);
    ops.add("LRN", local_response);
    ops.add("LRNGrad", local_response_gradient);
    ops.add("L2Loss", |op| Ok(op.input("t")?.widened(|t| t.square().sum(&t.axes()) * 0.5).into()));
}

/// A batch of images in `f32`, seen channel by channel.
#[derive(Clone, Copy)]
pub struct Channels<'b> {
    images: Tensor<'b>,
    axis: usize,
    /// Which elements are real, if the images are padded.
    inside: Option<Tensor<'b>>,
    /// The number of elements in one channel.
    samples: Size<'b>,
}

impl<'b> Channels<'b> {
    pub fn of(op: &Op, images: impl Into<Bounded<'b>>) -> Result<Channels<'b>> {
        let images = images.into();
        require!(
            matches!(images.rank(), 4 | 5),
            "the input must have rank 4 or 5, but it is {images}"
        );
        let axis = Layout::of(op, images.rank())?.channel();
        let others = other_axes(images.data, axis);
        let samples =
            Size::product(&others.iter().map(|&other| images.sizes[other]).collect::<Vec<_>>());
        Ok(Channels { images: wide(images.data), axis, inside: images.inside(&others), samples })
    }

    /// Checks that `vector` has a number for each channel.
    pub fn check(self, name: &str, vector: Tensor<'b>) -> Result<Tensor<'b>> {
        let count = self.images.dim(self.axis);
        require!(
            vector.dims() == [count],
            "`{name}` must have a number for each of {count} channels, but it is {vector}"
        );
        Ok(wide(vector))
    }

    fn input(self, op: &Op<'b>, name: &str) -> Result<Tensor<'b>> {
        self.check(name, op.input(name)?)
    }

    fn samples(self) -> Tensor<'b> {
        self.samples.scalar(self.images.builder(), self.images.dtype())
    }

    fn sum(self, like_images: Tensor<'b>) -> Tensor<'b> {
        let real = self.inside.map_or(like_images, |inside| inside.select(like_images, 0));
        real.sum(&other_axes(self.images, self.axis))
    }

    fn spread(self, vector: Tensor<'b>) -> Tensor<'b> {
        vector.broadcast_in(self.images.dims(), &[self.axis])
    }

    fn centered(self, mean: Tensor<'b>) -> Tensor<'b> {
        self.images - self.spread(mean)
    }

    pub fn normalized(
        self,
        [scale, offset, mean, variance]: [Tensor<'b>; 4],
        epsilon: f32,
    ) -> Tensor<'b> {
        self.centered(mean) * self.spread((variance + epsilon).rsqrt() * scale)
            + self.spread(offset)
    }
}

/// All six outputs. `finish` is applied to the first before it is rounded to its type.
///
/// The reserve spaces hold the mean and the biased variance, as on a CPU, and the third is unused.
pub fn batch_norm<'a>(
    op: &Op<'a>,
    finish: impl FnOnce(Tensor<'a>) -> Result<Tensor<'a>>,
) -> Result<Vec<Bounded<'a>>> {
    let x = op.bounded("x")?;
    let channels = Channels::of(op, x.clone())?;
    let (scale, offset) = (channels.input(op, "scale")?, channels.input(op, "offset")?);
    let [running_mean, running_variance, mean, variance] = if op.attr("is_training")? {
        let samples = channels.samples();
        let mean = channels.sum(channels.images) / samples;
        // The mean square less the squared mean would save a pass, but cancels when the mean is large.
        let variance = channels.sum(channels.centered(mean).square()) / samples;
        let unbiased = variance * (samples / (samples - 1.0).max(1.0));
        let factor: f32 = op.attr("exponential_avg_factor")?;
        let running = |name: &str, new: Tensor<'a>| -> Result<Tensor<'a>> {
            if factor == 1.0 {
                return Ok(new);
            }
            Ok(channels.input(op, name)? * (1.0 - factor) + new * factor)
        };
        [running("mean", mean)?, running("variance", unbiased)?, mean, variance]
    } else {
        let (mean, variance) = (channels.input(op, "mean")?, channels.input(op, "variance")?);
        [mean, variance, mean, variance]
    };
    let y = finish(channels.normalized([scale, offset, mean, variance], op.attr("epsilon")?))?;
    let dtype = op.input("scale")?.dtype();
    let statistics = [running_mean, running_variance, mean, variance, mean.scalar_like(0)];
    let y = x.map(|x| y.convert(x.dtype()));
    Ok([&[y][..], &statistics.map(|each| each.convert(dtype).into())].concat())
}

fn batch_norm_gradient(op: &Op) -> Lowered {
    let (x, gradient) = (op.bounded("x")?, op.bounded("y_backprop")?);
    let (channels, gradient) = (Channels::of(op, x.clone())?, wide(gradient.conform(&x.sizes)));
    require!(gradient.dims() == x.data.dims(), "`y_backprop` must have the shape of `x`, {x}");
    let centered = channels.centered(channels.input(op, "reserve_space_1")?);
    let precision = (channels.input(op, "reserve_space_2")? + op.attr::<f32>("epsilon")?).rsqrt();
    let (offset_gradient, covariance) = (channels.sum(gradient), channels.sum(gradient * centered));
    let mut direct = gradient;
    if op.attr("is_training")? {
        // Each element also moves the mean and the variance of its channel.
        let samples = channels.samples();
        direct = gradient
            - channels.spread(offset_gradient / samples)
            - centered * channels.spread(covariance * precision.square() / samples);
    }
    let x_gradient = direct * channels.spread(channels.input(op, "scale")? * precision);
    // With no sample the statistics are NaN, but the gradient is still a sum of nothing.
    let scale_gradient = match channels.samples {
        Size::Fixed(0) => covariance,
        Size::Fixed(_) => covariance * precision,
        Size::Varying(samples) => samples.eq(0).select(0, covariance * precision),
    };
    let unused = op.hlo().zeros(Dtype::F32, &[0]);
    let others = [scale_gradient, offset_gradient, unused, unused].map(Bounded::from);
    Ok([&[x.map(|x| x_gradient.convert(x.dtype()))][..], &others].concat().into())
}

/// For each element of an image, the sum over the channels within `depth_radius` of its own.
fn nearby_sum<'b>(op: &Op, image: Tensor<'b>) -> Result<Tensor<'b>> {
    let radius = (op.attr::<usize>("depth_radius")? as i64).min(image.dim(3));
    let mut window = [WindowDim::of_size(1); 4];
    window[3] = WindowDim { low: radius, high: radius, ..WindowDim::of_size(2 * radius + 1) };
    Ok(image.reduce_window(Binary::Add, &window))
}

fn local_norm<'b>(op: &Op, image: Tensor<'b>) -> Result<Tensor<'b>> {
    Ok(nearby_sum(op, image.square())? * op.attr::<f32>("alpha")? + op.attr::<f32>("bias")?)
}

fn local_response(op: &Op) -> Lowered {
    let (input, beta): (_, f32) = (op.ranked("input", 4)?, op.attr("beta")?);
    let x = wide(input);
    Ok((x * local_norm(op, x)?.pow(-beta)).convert(input.dtype()).into())
}

fn local_response_gradient(op: &Op) -> Lowered {
    let input = op.ranked("input_image", 4)?;
    let (x, y) = (wide(input), wide(shaped(op, "output_image", input.dims())?));
    let gradient = wide(shaped(op, "input_grads", input.dims())?);
    let (norm, alpha, beta): (_, f32, f32) =
        (local_norm(op, x)?, op.attr("alpha")?, op.attr("beta")?);
    let through_norms = x * nearby_sum(op, gradient * y / norm)? * (-2.0 * alpha * beta);
    Ok((gradient * norm.pow(-beta) + through_norms).convert(input.dtype()).into())
}
