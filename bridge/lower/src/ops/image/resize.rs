//! Resizing images, one axis after the other.
//!
//! Where each new pixel falls is worked out here, in `f32` as TensorFlow's kernels do it, since one
//! rounding more or less can pick another pixel. Pixels are then gathered. A product with a matrix
//! of weights would round them to `bf16` on a TPU, and spread a NaN over its whole row.

use tpubridge_hlo::IndexMap;

use crate::dynamic::gather_along;
use crate::ops::nn::wide;
use crate::prelude::*;

/// The longest side of an image. The tables of positions have an entry for each pixel of a side.
const MAX_SIDE: i64 = 1 << 20;

const HEIGHT: usize = 1;
const WIDTH: usize = 2;

pub fn register(ops: &mut Registry) {
    const LIMITS: &str = "a side has at most 1,048,576 pixels";
    ops.add("ResizeNearestNeighbor", nearest).limits(LIMITS);
    ops.add("ResizeNearestNeighborGrad", nearest_gradient).limits(LIMITS);
    ops.add("ResizeBilinear", bilinear).limits(LIMITS);
    ops.add("ResizeBilinearGrad", |op| weighted_gradient(op, Side::linear_taps)).limits(LIMITS);
    ops.add("ResizeBicubic", bicubic).limits(LIMITS);
    ops.add("ResizeBicubicGrad", |op| weighted_gradient(op, Side::cubic_taps)).limits(LIMITS);
}

/// The height or the width, as the forward op changes it.
#[derive(Clone, Copy)]
struct Side {
    axis: usize,
    old: i64,
    new: i64,
    align_corners: bool,
    half_pixel_centers: bool,
}

/// For each new pixel, the `N` old ones that make it, with their weights.
type Taps<const N: usize> = Vec<[(i64, f32); N]>;

impl Side {
    /// The width and then the height, which is the kernels' order.
    fn both(op: &Op, old: &[i64], new: &[i64]) -> Result<[Side; 2]> {
        let (align_corners, half_pixel_centers) =
            (op.attr("align_corners")?, op.attr("half_pixel_centers")?);
        require!(
            !(align_corners && half_pixel_centers),
            "`align_corners` and `half_pixel_centers` can't both be set"
        );
        require!(
            old.len() == 2 && new.len() == 2 && old.iter().chain(new).all(|&size| size > 0),
            "an image can't be resized from {old:?} to {new:?}: each needs a positive height and width"
        );
        ensure!(
            old.iter().chain(new).all(|&size| size <= MAX_SIDE),
            Unsupported,
            "resizing from {old:?} to {new:?} passes the limit of {MAX_SIDE} pixels a side"
        );
        Ok([WIDTH, HEIGHT].map(|axis| Side {
            axis,
            old: old[axis - 1],
            new: new[axis - 1],
            align_corners,
            half_pixel_centers,
        }))
    }

    /// Where each new pixel lies, in old pixels from the edge.
    fn places(self) -> impl Iterator<Item = f32> {
        let ends = i64::from(self.align_corners && self.old > 1 && self.new > 1);
        let scale = (self.old - ends) as f32 / (self.new - ends) as f32;
        (0..self.new).map(move |pixel| (pixel as f32 + self.center()) * scale)
    }

    fn center(self) -> f32 {
        if self.half_pixel_centers { 0.5 } else { 0.0 }
    }

    fn inside(self, pixel: f32) -> i64 {
        (pixel as i64).clamp(0, self.old - 1)
    }

    fn nearest(self) -> Vec<i64> {
        let round = if self.align_corners { f32::round } else { f32::floor };
        self.places().map(|place| self.inside(round(place))).collect()
    }

    /// The `shift` for which new pixel `i` is the old one nearest to `(i + shift) / factor`, rounded
    /// down, if the side grows by a whole factor and `pixels` follow such a rule.
    fn shift(self, pixels: &[i64]) -> Option<i64> {
        let factor = Some(self.new / self.old).filter(|_| self.new % self.old == 0)?;
        let fits = |&shift: &i64| {
            let old = |new: i64| (new + shift).div_euclid(factor).clamp(0, self.old - 1);
            pixels.iter().copied().eq((0..self.new).map(old))
        };
        // The first step from one old pixel to the next gives it away.
        let step = pixels.iter().position(|&pixel| pixel != pixels[0]);
        Some(step.map_or(0, |step| pixels[step] * factor - step as i64)).filter(fits)
    }

    /// `dims` with this side split in two: the old pixels, and the repeats of each.
    fn split(self, dims: &[i64]) -> Vec<i64> {
        [&dims[..self.axis], &[self.old, self.new / self.old], &dims[self.axis + 1..]].concat()
    }

    fn linear_taps(self) -> Taps<2> {
        let taps = |place: f32| {
            let fraction = place - place.floor();
            [(self.inside(place.floor()), 1.0 - fraction), (self.inside(place.ceil()), fraction)]
        };
        self.places().map(|place| taps(place - self.center())).collect()
    }

    /// Keys' cubic. The kernel has it in a table of 1024 steps. With half-pixel centers it is less
    /// sharp, and pixels outside the image count for nothing instead of repeating the edge.
    fn cubic_taps(self) -> Taps<4> {
        let a = if self.half_pixel_centers { -0.5 } else { -0.75 };
        let taps = |place: f32| {
            let fraction = ((place - place.floor()) * 1024.0).round_ties_even() / 1024.0;
            let taps = [-1.0, 0.0, 1.0, 2.0].map(|step: f32| {
                let (pixel, x) = (place.floor() + step, f64::from((step - fraction).abs()));
                let weight = match x {
                    _ if self.half_pixel_centers && self.inside(pixel) != pixel as i64 => 0.0,
                    ..=1.0 => ((a + 2.0) * x - (a + 3.0)) * x * x + 1.0,
                    _ => ((x - 5.0) * x + 8.0) * x * a - 4.0 * a,
                };
                (self.inside(pixel), weight as f32)
            });
            let total: f32 = taps.iter().map(|(_, weight)| weight).sum();
            taps.map(|(pixel, weight)| (pixel, weight / total))
        };
        self.places().map(|place| taps(place - self.center())).collect()
    }

    fn gather<'b>(
        self,
        image: Tensor<'b>,
        pixels: impl Iterator<Item = i64>,
    ) -> Result<Tensor<'b>> {
        let (hlo, axis, pixels) = (image.builder(), self.axis, Vec::from_iter(pixels));
        let Some(shift) = self.shift(&pixels) else {
            return gather_along(image, hlo.vector(Dtype::S32, pixels), axis, 0);
        };
        // A TPU repeats and shifts more cheaply than it gathers.
        let dims = self.dims(image, self.new);
        let repeated = image.unreduce(&self.split(&dims), &[axis + 1]).reshape(&dims);
        let (before, after) = ((-shift).max(0), shift.max(0));
        let edge =
            |at, count| image.slice_axis(axis, at, at + 1).broadcast_to(&self.dims(image, count));
        let middle = repeated.slice_axis(axis, after, self.new - before);
        Ok(hlo.concat(&[edge(0, before), middle, edge(self.old - 1, after)], axis))
    }

    fn weigh<'b>(self, image: Tensor<'b>, weights: impl Iterator<Item = f32>) -> Tensor<'b> {
        let weights = image.builder().vector(image.dtype(), weights);
        image * weights.broadcast_in(image.dims(), &[self.axis])
    }

    /// The reverse of `gather`: adds each row or column of `image` to `total`, at its old pixel.
    fn scatter<'b>(
        self,
        total: Tensor<'b>,
        image: Tensor<'b>,
        pixels: impl Iterator<Item = i64>,
    ) -> Tensor<'b> {
        let (hlo, axis) = (image.builder(), self.axis);
        let numbers = IndexMap::picking([axis], 1, (0..4).filter(|&other| other != axis));
        let add = hlo.reducer(Binary::Add, image.dtype());
        total.scatter(hlo.vector(Dtype::S32, pixels), image, numbers, add)
    }

    /// The shape of `image` with this side at `size`.
    fn dims(self, image: Tensor, size: i64) -> Vec<i64> {
        (0..4).map(|axis| if axis == self.axis { size } else { image.dim(axis) }).collect()
    }
}

fn plane<'b>(image: Tensor<'b>) -> &'b [i64] {
    &image.dims()[HEIGHT..=WIDTH]
}

fn forward<'a>(op: &Op<'a>) -> Result<(Tensor<'a>, [Side; 2])> {
    let image = op.ranked("images", 4)?;
    Ok((image, Side::both(op, plane(image), &op.const_ints("size")?)?))
}

fn nearest(op: &Op) -> Lowered {
    let (mut image, sides) = forward(op)?;
    for side in sides {
        image = side.gather(image, side.nearest().into_iter())?;
    }
    Ok(image.into())
}

fn nearest_gradient(op: &Op) -> Lowered {
    let incoming = op.ranked("grads", 4)?;
    let mut gradient = wide(incoming);
    for side in Side::both(op, &op.const_ints("size")?, plane(incoming))? {
        gradient = if side.shift(&side.nearest()) == Some(0) {
            gradient.reshape(&side.split(&side.dims(gradient, side.new))).sum(&[side.axis + 1])
        } else {
            let zeros = op.hlo().zeros(gradient.dtype(), &side.dims(gradient, side.old));
            side.scatter(zeros, gradient, side.nearest().into_iter())
        };
    }
    Ok(gradient.convert(incoming.dtype()).into())
}

fn bilinear(op: &Op) -> Lowered {
    let (image, sides) = forward(op)?;
    let mut image = image.convert(Dtype::F32);
    for side in sides.into_iter().filter(|side| side.old != side.new) {
        let taps = side.linear_taps();
        let low = side.gather(image, taps.iter().map(|[low, _]| low.0))?;
        let high = side.gather(image, taps.iter().map(|[_, high]| high.0))?;
        // Unlike a weighted sum, this leaves an area of one colour exactly as it is.
        image = low + side.weigh(high - low, taps.iter().map(|[_, high]| high.1));
    }
    Ok(image.into())
}

fn bicubic(op: &Op) -> Lowered {
    let (image, sides) = forward(op)?;
    let mut image = image.convert(Dtype::F32);
    for side in sides.into_iter().filter(|side| side.old != side.new) {
        let taps = side.cubic_taps();
        let term = |tap: usize| -> Result<Tensor> {
            let pixels = side.gather(image, taps.iter().map(|taps| taps[tap].0))?;
            Ok(side.weigh(pixels, taps.iter().map(|taps| taps[tap].1)))
        };
        image = term(0)? + term(1)? + term(2)? + term(3)?;
    }
    Ok(image.into())
}

fn weighted_gradient<const N: usize>(op: &Op, taps: fn(Side) -> Taps<N>) -> Lowered {
    let (incoming, original) = (op.ranked("grads", 4)?, op.ranked("original_image", 4)?);
    require!(
        [0, 3].iter().all(|&axis| incoming.dim(axis) == original.dim(axis)),
        "the gradient {incoming} and the image {original} differ in batch or channels"
    );
    let sides = Side::both(op, plane(original), plane(incoming))?;
    let mut gradient = incoming.convert(original.dtype().widened());
    for side in sides.into_iter().filter(|side| side.old != side.new) {
        let taps = taps(side);
        let zeros = op.hlo().zeros(gradient.dtype(), &side.dims(gradient, side.old));
        gradient = (0..N).fold(zeros, |total, tap| {
            let share = side.weigh(gradient, taps.iter().map(|taps| taps[tap].1));
            side.scatter(total, share, taps.iter().map(|taps| taps[tap].0))
        });
    }
    Ok(gradient.convert(original.dtype()).into())
}
