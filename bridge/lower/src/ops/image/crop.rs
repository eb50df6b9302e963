//! `CropAndResize`: a grid of samples from each of some boxes.

use crate::ops::nn::shaped;
use crate::ops::quantize::divide;
use crate::prelude::*;

pub fn register(ops: &mut Registry) {
    ops.add("CropAndResize", crop_and_resize)
        .limits("a box index out of range reads another image, and is no error");
}

fn crop_and_resize<'a>(op: &Op<'a>) -> Lowered {
    let (hlo, image, owners) = (op.hlo(), op.ranked("image", 4)?, op.ranked("box_ind", 1)?);
    let (boxes, size) = (shaped(op, "boxes", &[owners.dim(0), 4])?, op.const_dims("crop_size")?);
    require!(
        size.len() == 2 && size.iter().chain(&image.dims()[1..3]).all(|&side| side > 0),
        "crops of {size:?} can't be taken from {image}: both need a positive height and width"
    );
    let grid = [owners.dim(0), size[0], size[1]];
    let dims = [&grid[..], &[image.dim(3)]].concat();
    let per_channel = |tensor: Tensor<'a>| tensor.unreduce(&dims, &[3]);

    // Corners run from 0 at the first pixel to 1 at the last. A side of one samples the middle.
    let last = |axis: usize| image.dim(axis) - 1;
    let [y, x] = [1, 2].map(|axis: usize| {
        let [from, to] =
            [-1, 1].map(|end| boxes.at(1, axis as i64 + end).broadcast_in(&grid, &[0]));
        if grid[axis] == 1 {
            return (from + to) * 0.5 * last(axis);
        }
        let step = divide((to - from) * last(axis), grid[axis] - 1);
        from * last(axis) + hlo.iota(Dtype::F32, &grid, axis) * step
    });
    let owners = owners.broadcast_in(&grid, &[0]);
    let pixel = |y: Tensor<'a>, x: Tensor<'a>| -> Result<Tensor<'a>> {
        let place = [owners, y.convert(Dtype::S32), x.convert(Dtype::S32)];
        let pixels = Bounded::from(image).gather_nd(&hlo.stack(&place, 3).into())?;
        Ok(pixels.data.convert(Dtype::F32))
    };
    let samples = match op.attr("method")? {
        "nearest" => pixel(y.round_away(), x.round_away())?,
        "bilinear" => {
            let row = |y| -> Result<Tensor<'a>> {
                let left = pixel(y, x.floor())?;
                Ok(left + (pixel(y, x.ceil())? - left) * per_channel(x - x.floor()))
            };
            let top = row(y.floor())?;
            top + (row(y.ceil())? - top) * per_channel(y - y.floor())
        }
        other => bail!(InvalidNode, "`method` is `{other}`, not bilinear or nearest"),
    };
    let outside = y.lt(0) | y.gt(last(1)) | x.lt(0) | x.gt(last(2));
    Ok(per_channel(outside).select(op.attr::<f32>("extrapolation_value")?, samples).into())
}
