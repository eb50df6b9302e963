//! Colour spaces and adjustments, computed in `f32` for the 16-bit floats.

use crate::ops::nn::wide;
use crate::prelude::*;

/// Red, green and blue, or hue, saturation and value.
type Planes<'b> = [Tensor<'b>; 3];

pub fn register(ops: &mut Registry) {
    ops.add("RGBToHSV", |op| recolour(op, 1, to_hsv));
    ops.add("HSVToRGB", |op| recolour(op, 1, to_rgb));
    ops.add("AdjustHue", |op| {
        let delta = op.scalar("delta")?;
        recolour(op, 3, |rgb| {
            // Not through saturation, which is lost where no channel is positive.
            let (least, greatest) = extremes(rgb);
            let hue = hue(rgb) + delta;
            pure_colour(hue - hue.floor()).map(|share| least + (greatest - least) * share)
        })
    });
    ops.add("AdjustSaturation", |op| {
        let scale = op.scalar("scale")?;
        recolour(op, 3, |rgb| {
            let [hue, saturation, value] = to_hsv(rgb);
            to_rgb([hue, (saturation * scale).clamp(0, 1), value])
        })
    });
    ops.add("AdjustContrastv2", adjust_contrast);
}

/// Applies `change` to the three channels of `images`, whose rank is at least `rank`.
fn recolour<'a>(
    op: &Op<'a>,
    rank: usize,
    change: impl FnOnce(Planes<'a>) -> Planes<'a>,
) -> Lowered {
    let images = op.ranked_at_least("images", rank)?;
    let last = images.rank() - 1;
    require!(images.dim(last) == 3, "`images` must have 3 channels, but it is {images}");
    let planes = change([0, 1, 2].map(|channel| wide(images.at(last, channel))));
    Ok(op.hlo().stack(&planes, last).convert(images.dtype()).into())
}

fn extremes<'b>([red, green, blue]: Planes<'b>) -> (Tensor<'b>, Tensor<'b>) {
    (red.min(green).min(blue), red.max(green).max(blue))
}

/// From 0 to 1. Greys have the hue 0.
fn hue<'b>(rgb @ [red, green, blue]: Planes<'b>) -> Tensor<'b> {
    let (least, greatest) = extremes(rgb);
    let norm = 1.0 / (greatest - least) * (1.0 / 6.0);
    let hue = red.eq(greatest).select(
        norm * (green - blue),
        green
            .eq(greatest)
            .select(norm * (blue - red) + 2.0 / 6.0, norm * (red - green) + 4.0 / 6.0),
    );
    greatest.gt(least).select(hue.lt(0).select(hue + 1, hue), 0)
}

/// The brightest, most saturated colour of a hue.
fn pure_colour(hue: Tensor) -> Planes {
    let distance = |sextant: i64| (hue * 6 - sextant).abs();
    [distance(3) - 1, 2.0 - distance(2), 2.0 - distance(4)].map(|share| share.clamp(0, 1))
}

fn to_hsv(rgb: Planes) -> Planes {
    let (least, value) = extremes(rgb);
    [hue(rgb), value.gt(0).select((value - least) / value, 0), value]
}

fn to_rgb([hue, saturation, value]: Planes) -> Planes {
    pure_colour(hue).map(|share| (1.0 - saturation + saturation * share) * value)
}

fn adjust_contrast(op: &Op) -> Lowered {
    let (images, factor) = (op.ranked_at_least("images", 3)?, op.scalar("contrast_factor")?);
    let plane = [images.rank() - 3, images.rank() - 2];
    let pixels = images.dim(plane[0]) as f64 * images.dim(plane[1]) as f64;
    let adjusted = images.widened(|images| {
        let mean = (images.sum(&plane) / pixels).unreduce(images.dims(), &plane);
        (images - mean) * factor + mean
    });
    Ok(adjusted.into())
}
