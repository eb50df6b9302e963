//! From bits to uniform and normal numbers.

use std::f64::consts::{SQRT_2, TAU};

use super::philox::{block, halves, joined};
use super::source::{Source, Stream};
use crate::ops::math::erfinv;
use crate::prelude::*;

pub fn full_int<'a>(op: &Op<'a>, source: Source<'a>, dims: &[i64]) -> Result<Tensor<'a>> {
    let dtype = integer(op.dtype_attr("dtype")?)?;
    Ok(source.bits(dtype.unsigned(), dims).convert(dtype))
}

pub fn uniform_int<'a>(op: &Op<'a>, source: Source<'a>, dims: &[i64]) -> Result<Tensor<'a>> {
    let (low, high) = (op.scalar("minval")?, op.scalar("maxval")?);
    let (dtype, unsigned) = (integer(low.dtype())?, low.dtype().unsigned());
    let is_empty = low.ge(high).constant().is_some_and(|empty| empty.get(0).to_bool());
    require!(!is_empty || dims.contains(&0), "`minval` must be less than `maxval`");
    let offsets = source.bits(unsigned, dims) % (high - low).convert(unsigned);
    // The clamp changes no value. It shows the evaluator the range, which may bound a size.
    Ok((low + offsets.convert(dtype)).clamp(low, high - 1))
}

fn integer(dtype: Dtype) -> Result<Dtype> {
    let fits = dtype.is_integer() && dtype.bits() >= 32;
    require!(fits, "the type must be an integer of 32 or 64 bits, but it is {dtype}");
    Ok(dtype)
}

fn float(op: &Op) -> Result<Dtype> {
    let dtype = op.dtype_attr("dtype")?;
    require!(dtype.is_float(), "the type must be a float, but it is {dtype}");
    Ok(dtype)
}

pub fn uniform<'a>(op: &Op<'a>, source: Source<'a>, dims: &[i64]) -> Result<Tensor<'a>> {
    Ok(unit(source, float(op)?, dims))
}

/// Multiples of the type's epsilon in `[0, 1)`.
pub fn unit<'b>(source: Source<'b>, dtype: Dtype, dims: &[i64]) -> Tensor<'b> {
    let words = source.bits(dtype.widened().unsigned(), dims);
    match (source, dtype) {
        (Source::Bridge(_), Dtype::BF16) => chopped(from_high_bits(words, Dtype::F32)),
        (Source::Bridge(_), Dtype::F32 | Dtype::F64) => from_high_bits(words, dtype),
        _ => from_low_bits(words, dtype),
    }
}

fn from_high_bits(words: Tensor, dtype: Dtype) -> Tensor {
    words.shift_right_logical(dtype.bits() - dtype.mantissa_bits()).convert(dtype) * dtype.epsilon()
}

/// The kernels read the first half of a 64-bit word as the more significant one.
fn from_low_bits(mut words: Tensor, dtype: Dtype) -> Tensor {
    if dtype == Dtype::F64 {
        let [first, second] = halves(words);
        words = joined(second, first);
    }
    let mantissa = words & ((1_i64 << dtype.mantissa_bits()) - 1);
    (mantissa.convert(dtype.widened()) * dtype.epsilon()).convert(dtype)
}

/// `f32` to `bf16`, towards zero.
fn chopped(x: Tensor) -> Tensor {
    (x.bitcast(Dtype::U32) & 0xFFFF_0000_i64).bitcast(Dtype::F32).convert(Dtype::BF16)
}

/// The bridge draws `bf16` through `f32`, and every other type as it is.
fn as_bridge<'b>(dtype: Dtype, draw: impl FnOnce(Dtype) -> Tensor<'b>) -> Tensor<'b> {
    if dtype == Dtype::BF16 { chopped(draw(Dtype::F32)) } else { draw(dtype) }
}

/// Two independent normal numbers from two uniform ones.
fn box_muller<'b>(u: Tensor<'b>, v: Tensor<'b>) -> [Tensor<'b>; 2] {
    let (radius, angle) = ((-2.0 * u.max(1e-7).log()).sqrt(), TAU * v);
    [angle.sin() * radius, angle.cos() * radius]
}

pub fn normal<'a>(op: &Op<'a>, source: Source<'a>, dims: &[i64]) -> Result<Tensor<'a>> {
    let (dtype, count) = (float(op)?, dims.iter().product());
    let wide = dtype.widened();
    Ok(match source {
        Source::Device { .. } => {
            box_muller(unit(source, wide, dims), unit(source, wide, dims))[1].convert(dtype)
        }
        Source::Bridge(_) if !dims.is_empty() => {
            // The first even axis, failing which the first of the longest.
            let longest = (0..dims.len()).rev().max_by_key(|&axis| dims[axis]).unwrap_or(0);
            let axis = dims.iter().position(|size| size % 2 == 0).unwrap_or(longest);
            as_bridge(dtype, |dtype| paired_along(source, dtype, dims, axis))
        }
        Source::Bridge(_) => {
            as_bridge(dtype, |dtype| paired_along(source, dtype, &[1], 0)).reshape(dims)
        }
        Source::Kernel(_) => paired_along(source, wide, &[count], 0).reshape(dims).convert(dtype),
    })
}

/// Normal numbers, of which neighbours along `axis` come from one transform.
fn paired_along<'b>(source: Source<'b>, dtype: Dtype, dims: &[i64], axis: usize) -> Tensor<'b> {
    let pairs = dims[axis] - dims[axis] / 2;
    let with = |sizes: &[i64]| [&dims[..axis], sizes, &dims[axis + 1..]].concat();
    let uniform = unit(source, dtype, &with(&[pairs, 2]));
    let normal = box_muller(uniform.at(axis + 1, 0), uniform.at(axis + 1, 1));
    let whole =
        uniform.builder().stack(&normal, axis + 1).reshape(&with(&[pairs.saturating_mul(2)]));
    whole.slice_axis(axis, 0, dims[axis])
}

/// A normal number within two standard deviations.
pub fn truncated_normal<'a>(op: &Op<'a>, source: Source<'a>, dims: &[i64]) -> Result<Tensor<'a>> {
    const MASS_WITHIN: f64 = 0.954_499_736_103_641_6;
    let dtype = float(op)?;
    let inverse_cdf = |dtype| {
        unit(source, dtype, dims)
            .widened(|u| (SQRT_2 * erfinv((2.0 * u - 1.0) * MASS_WITHIN)).clamp(-2, 2))
    };
    Ok(match source {
        Source::Device { .. } => inverse_cdf(dtype.widened()).convert(dtype),
        Source::Bridge(_) => as_bridge(dtype, inverse_cdf),
        Source::Kernel(stream) => by_rejection(stream, dtype.widened(), dims.iter().product())
            .reshape(dims)
            .convert(dtype),
    })
}

/// The kernels fill each group of outputs, as many as one block of Philox yields, from a stretch of
/// the stream of its own. Here every group reads its next block at once, until all are full.
fn by_rejection<'b>(stream: Stream<'b>, dtype: Dtype, count: i64) -> Tensor<'b> {
    let (hlo, width) = (stream.key.builder(), 16 / dtype.bytes() as i64);
    let groups = [(count as u64).div_ceil(width as u64) as i64];
    let mut initial = vec![hlo.scalar(Dtype::U64, 0), hlo.zeros(Dtype::S32, &groups)];
    initial.extend((0..width).map(|_| hlo.zeros(dtype, &groups)));
    let any_short = |state: &[Tensor<'b>]| state[1].lt(width).reduce(Binary::Or, &[0]);
    let last = hlo.while_loop(&initial, any_short, |state| {
        let (trip, mut filled, mut outputs) = (state[0], state[1], state[2..].to_vec());
        let offsets = hlo.iota(Dtype::U64, &groups, 0) * (64 * width) + trip;
        let [a, b, c, d] = block(stream.key, stream.counter.plus(offsets));
        let pairs = match dtype {
            Dtype::F64 => vec![[joined(a, b), joined(c, d)]],
            _ => vec![[a, b], [c, d]],
        };
        for [u, v] in pairs {
            for candidate in box_muller(from_low_bits(u, dtype), from_low_bits(v, dtype)) {
                let is_inside = candidate.abs().lt(2);
                for (place, output) in outputs.iter_mut().enumerate() {
                    *output = (is_inside & filled.eq(place)).select(candidate, *output);
                }
                filled = filled + is_inside.convert(Dtype::S32);
            }
        }
        [vec![trip + 1, filled], outputs].concat()
    });
    hlo.stack(&last[2..], 1).flatten().slice_axis(0, 0, count)
}
