//! Rules for convolutions and pools, whose batch and spatial axes may have run-time sizes.
//!
//! At the bound, a window starts at the same positions as at any smaller size, unless the padding
//! in front depends on the size, as `SAME` does with a stride. Only the number of positions
//! changes, and masking stands in for the padding behind.

use super::Wrapped;
use crate::prelude::*;

/// How a window moves along a spatial axis.
struct Slide {
    axis: usize,
    stride: i64,
    /// What the window covers, less the padding on both sides.
    overhang: i64,
}

impl Slide {
    fn positions<'b>(&self, size: Size<'b>) -> Size<'b> {
        (size + (self.stride - self.overhang)).max(0) / self.stride
    }
}

/// The spatial axes along which masking is enough. `kernel` is a convolution's filter shape.
fn slides(op: &Op, rank: usize, kernel: Option<&[i64]>) -> Result<Vec<Slide>> {
    let format: &str = op.attr_or("data_format", "NHWC")?;
    let first = if format.starts_with("NC") || format == "CHANNELS_FIRST" { 2 } else { 1 };
    let list = |name| op.attr_or::<&[i64]>(name, &[]);
    let (strides, dilations, sizes, edges) =
        (list("strides")?, list("dilations")?, list("ksize")?, list("explicit_paddings")?);
    let padding: &str = op.attr("padding")?;
    let slide = |axis: usize| {
        let number =
            |list: &[i64], at: usize| list.get(at).copied().filter(|&n| (0..1 << 30).contains(&n));
        let size = kernel.map_or(number(sizes, axis), |kernel| number(kernel, axis - first))?;
        let stride = number(strides, axis).filter(|&stride| stride > 0)?;
        let span = (size - 1) * number(dilations, axis).unwrap_or(1) + 1;
        let overhang = match padding {
            "VALID" => span,
            "EXPLICIT" => span - number(edges, 2 * axis)? - number(edges, 2 * axis + 1)?,
            // An average leaves its padding out of the count.
            _ if span == 1 || (stride == 1 && !op.name().starts_with("Avg")) => 1,
            _ => return None,
        };
        Some(Slide { axis, stride, overhang })
    };
    Ok((first..(first + rank).saturating_sub(2)).filter_map(slide).collect())
}

/// `image`, static along all axes but the batch and those of `slides`.
fn settled<'a>(
    op: &Op<'a>,
    image: &Bounded<'a>,
    slides: &[Slide],
    name: &str,
) -> Result<Bounded<'a>> {
    let others = (1..image.rank()).filter(|&axis| slides.iter().all(|slide| slide.axis != axis));
    op.fixed_along(image, &others.collect::<Vec<_>>(), name)
}

/// The sizes of the result for `image`, which at its bounds gives `dims`.
fn result_sizes<'b>(image: &Bounded<'b>, slides: &[Slide], dims: &[i64]) -> Vec<Size<'b>> {
    let size = |(axis, &bound): (usize, &i64)| match slides.iter().find(|slide| slide.axis == axis)
    {
        Some(slide) if image.sizes[axis].fixed().is_none() => slide.positions(image.sizes[axis]),
        _ if axis == 0 => image.sizes.first().copied().unwrap_or(bound.into()),
        _ => bound.into(),
    };
    dims.iter().enumerate().map(size).collect()
}

/// `image` with a value in its spatial padding that counts for nothing in a window.
fn masked<'b>(op: &Op, image: &Bounded<'b>) -> Tensor<'b> {
    let fill = if op.name().starts_with("Max") { image.data.dtype().lowest() } else { 0.into() };
    image.masked(&(1..image.rank()).collect::<Vec<_>>(), fill)
}

/// A gradient with respect to the result for `image`, at that result's bounds and masked.
fn upstream<'a>(
    wrapped: &Wrapped<'_, 'a>,
    position: usize,
    image: &Bounded<'a>,
    slides: &[Slide],
) -> Result<Tensor<'a>> {
    let (gradient, name) = wrapped.input(position)?;
    let gradient = settled(wrapped.op, &gradient, slides, name)?;
    let sizes = result_sizes(image, slides, gradient.data.dims());
    Ok(Bounded { data: gradient.conform(&sizes), sizes }.filled(0))
}

fn filter_shape<'a>(op: &Op<'a>) -> Result<Option<&'a [i64]>> {
    Ok(if op.name().contains("Conv") { Some(op.input("filter")?.dims()) } else { None })
}

/// A convolution or a pool.
pub fn forward(wrapped: &Wrapped) -> Lowered {
    let (op, (image, name)) = (wrapped.op, wrapped.input(0)?);
    let slides = slides(op, image.rank(), filter_shape(op)?)?;
    let image = settled(op, &image, &slides, name)?;
    let result = wrapped.on(&[masked(op, &image)])?[0];
    Ok(Bounded::new(result, result_sizes(&image, &slides, result.dims())).into())
}

/// The gradient for the image, given the image's shape and, for a convolution, the filter.
pub fn image_gradient(wrapped: &Wrapped) -> Lowered {
    let (op, (shape, name)) = (wrapped.op, wrapped.input(0)?);
    let (sizes, last) = (op.extents(name)?, op.values.len() - 1);
    let gradient = wrapped.input(last)?.0;
    // The shape may be given as its spatial sizes alone.
    if sizes.len() != gradient.rank() || (gradient.is_static() && Size::all_fixed(&sizes).is_some())
    {
        return wrapped.unchanged();
    }
    let slides = slides(op, sizes.len(), filter_shape(op)?)?;
    let image = settled(op, &Bounded::full(shape.data.scalar_like(0), &sizes), &slides, name)?;
    let mut inputs = vec![op.hlo().vector(shape.data.dtype(), image.data.dims().to_vec())];
    if last == 2 {
        inputs.push(op.input("filter")?);
    }
    inputs.push(upstream(wrapped, last, &image, &slides)?);
    Ok(Bounded::new(wrapped.on(&inputs)?[0], image.sizes).into())
}

pub fn filter_gradient(wrapped: &Wrapped) -> Lowered {
    let (op, (image, name)) = (wrapped.op, wrapped.input(0)?);
    let slides = slides(op, image.rank(), Some(&op.const_dims("filter_sizes")?))?;
    let image = settled(op, &image, &slides, name)?;
    let gradient = upstream(wrapped, 2, &image, &slides)?;
    Ok(wrapped.on(&[image.filled(0), op.input("filter_sizes")?, gradient])?.into())
}

pub fn max_pool_gradient(wrapped: &Wrapped) -> Lowered {
    let (op, (image, name)) = (wrapped.op, wrapped.input(0)?);
    let slides = slides(op, image.rank(), None)?;
    let image = settled(op, &image, &slides, name)?;
    let (pooled, gradient) =
        (upstream(wrapped, 1, &image, &slides)?, upstream(wrapped, 2, &image, &slides)?);
    Ok(Bounded::new(wrapped.on(&[masked(op, &image), pooled, gradient])?[0], image.sizes).into())
}
