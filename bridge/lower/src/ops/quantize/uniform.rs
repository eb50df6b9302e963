//! `Uniform*`: an integer `q` stands for `(q - zero_point) * scale`.
//!
//! From one scale to another the kernels go in fixed point, and these lowerings match them bit for
//! bit, up to 2^24: past that, the kernels lose the low bits of a `qint32`. The fixed-point factor
//! is worked out here, so those scales must be known at compile time.

use prost::Message;
use tpubridge_hlo::{Convolution, ConvolutionAxes, DotAxes, Precision, WindowDim};
use tpubridge_proto::tensorflow::UniformQuantizedConvolutionDimensionNumbersAttr as AxesAttr;

use super::{Grain, divide};
use crate::ops::nn::geometry::same_padding;
use crate::prelude::*;

pub fn register(ops: &mut Registry) {
    const CONSTANT_SCALES: &str = "the scales must be known at compile time";
    ops.add("UniformQuantize", quantize);
    ops.add("UniformDequantize", dequantize);
    ops.add("UniformQuantizedClipByValue", clip);
    ops.add("UniformRequantize", requantize).limits(CONSTANT_SCALES);
    ops.add("UniformQuantizedAdd", add).limits(CONSTANT_SCALES);
    ops.add("UniformQuantizedDot", dot).limits(CONSTANT_SCALES);
    ops.add("UniformQuantizedConvolution", convolution).limits(CONSTANT_SCALES);
}

/// How one tensor is quantized. Its inputs and attributes have names that start with `prefix`.
struct Quantization<'b> {
    prefix: &'static str,
    grain: Grain<'b>,
    scales: Tensor<'b>,
    zero_points: Tensor<'b>,
}

impl<'b> Quantization<'b> {
    fn of(op: &Op<'b>, prefix: &'static str, tensor: Tensor<'b>) -> Result<Quantization<'b>> {
        let grain = Grain::of(op, &format!("{prefix}quantization_axis"), tensor)?;
        let scales = grain.parameter(op, &format!("{prefix}scales"))?;
        let zero_points = grain.parameter(op, &format!("{prefix}zero_points"))?;
        Ok(Quantization { prefix, grain, scales, zero_points })
    }

    fn known_scales(&self, op: &Op) -> Result<Vec<f64>> {
        let name = format!("{}scales", self.prefix);
        let scales = op.demand(self.scales, &name)?.to_f64s();
        let valid = scales.iter().all(|scale| *scale > 0.0 && scale.is_finite());
        require!(valid, "`{name}` must all be positive and finite");
        Ok(scales)
    }

    fn has_zero_point(&self) -> bool {
        self.zero_points.constant().is_none_or(|points| points.iter().any(|each| each.to_bool()))
    }

    /// The `s32` number of steps from zero.
    fn steps(&self, quantized: Tensor<'b>) -> Tensor<'b> {
        quantized.convert(Dtype::S32) - self.grain.spread(self.zero_points)
    }

    /// The reverse of `steps`, kept within the op's range, as the type in the attribute `dtype`.
    fn encode(&self, op: &Op, steps: Tensor<'b>, dtype: &str) -> Result<Tensor<'b>> {
        let end = |end: &str| op.attr::<i64>(&format!("{}quantization_{end}_val", self.prefix));
        let quantized = steps + self.grain.spread(self.zero_points);
        Ok(quantized.min(end("max")?).max(end("min")?).convert(op.dtype_attr(dtype)?))
    }
}

/// `steps` of the product of the scales `from`, as steps of the scale `to`. Each list has one
/// scale, or one for each position along `axis`.
fn rescale<'b>(
    steps: Tensor<'b>,
    from: &[&[f64]],
    to: &[f64],
    axis: Option<usize>,
) -> Result<Tensor<'b>> {
    let count = axis.map_or(1, |axis| steps.dim(axis) as usize);
    let fits = from.iter().chain([&to]).all(|scales| [1, count].contains(&scales.len()));
    require!(fits, "the scales do not all have the same number of channels");
    if steps.count() == 0 {
        return Ok(steps);
    }
    let at = |scales: &[f64], channel: usize| scales[channel % scales.len()];
    let factor = |channel: usize| {
        from.iter().map(|scales| at(scales, channel)).product::<f64>() / at(to, channel)
    };
    let factors: Vec<f64> = (0..count).map(factor).collect();
    if factors.iter().all(|&factor| factor == 1.0) {
        return Ok(steps);
    }
    let (multipliers, shifts): (Vec<i64>, Vec<i64>) = factors.into_iter().map(fixed_point).unzip();
    let spread = |values: Vec<i64>| {
        let values = steps.builder().vector(Dtype::S64, values);
        axis.map_or_else(|| values.reshape(&[]), |axis| values.broadcast_in(steps.dims(), &[axis]))
    };
    let halves = shifts.iter().map(|shift| 1 << (shift - 1)).collect();
    let product = steps.convert(Dtype::S64) * spread(multipliers) + spread(halves);
    Ok(product.shift_right_arithmetic(spread(shifts)).clamp(i32::MIN, i32::MAX).convert(Dtype::S32))
}

/// A multiplier of 31 bits and a shift to the right, from 1 to 62, that together make `factor`.
fn fixed_point(factor: f64) -> (i64, i64) {
    // Three `f32` scales can't make a subnormal, so these bits are the exponent.
    let mut shift = 31 - ((factor.to_bits() >> 52) as i32 - 1022);
    let mut multiplier = (factor * 2_f64.powi(shift)).round() as i64;
    if multiplier == 1 << 31 {
        (multiplier, shift) = (multiplier / 2, shift - 1);
    }
    match shift {
        63.. => (0, 31),
        ..1 => (i32::MAX.into(), 1),
        _ => (multiplier, shift.into()),
    }
}

/// The axis of whichever is per channel. If both are, they must agree.
fn common_axis(a: Option<usize>, b: Option<usize>) -> Result<Option<usize>> {
    require!(a.zip(b).is_none_or(|(a, b)| a == b), "the quantization axes must match");
    Ok(a.or(b))
}

fn quantize(op: &Op) -> Lowered {
    let input = op.input("input")?;
    let output = Quantization::of(op, "", input)?;
    let per_unit = output.grain.spread(divide(input.scalar_like(1), output.scales));
    let steps = (input * per_unit + 0.5).floor().convert(Dtype::S32);
    // Far outside the range the conversion saturates, and adding the zero point must not wrap.
    let zero_points = output.grain.spread(output.zero_points);
    let (least, most) = (i64::from(i32::MIN), i64::from(i32::MAX));
    let steps = steps.clamp(least - zero_points.min(0), most - zero_points.max(0));
    Ok(output.encode(op, steps, "Tout")?.into())
}

fn dequantize(op: &Op) -> Lowered {
    let input = op.input("input")?;
    let own = Quantization::of(op, "", input)?;
    Ok((own.steps(input).convert(Dtype::F32) * own.grain.spread(own.scales)).into())
}

fn clip(op: &Op) -> Lowered {
    let operand = op.input("operand")?;
    let grain = Quantization::of(op, "", operand)?.grain;
    let end = |name: &str| grain.parameter(op, name).map(|end| grain.spread(end));
    Ok(operand.clamp(end("min")?, end("max")?).into())
}

fn requantize(op: &Op) -> Lowered {
    let input = op.input("input")?;
    let (from, to) =
        (Quantization::of(op, "input_", input)?, Quantization::of(op, "output_", input)?);
    let axis = common_axis(from.grain.axis, to.grain.axis)?;
    let steps =
        rescale(from.steps(input), &[&from.known_scales(op)?], &to.known_scales(op)?, axis)?;
    Ok(to.encode(op, steps, "Tout")?.into())
}

fn add<'a>(op: &Op<'a>) -> Lowered {
    let (lhs, rhs) = (op.input("lhs")?, op.input("rhs")?);
    let like_sum = lhs + rhs;
    let output = Quantization::of(op, "output_", like_sum)?;
    let term = |prefix: &'static str, operand: Tensor<'a>| {
        let own = Quantization::of(op, prefix, operand)?;
        let added_axes = like_sum.rank().saturating_sub(operand.rank());
        let axis = common_axis(own.grain.axis.map(|axis| axis + added_axes), output.grain.axis)?;
        let steps = own.steps(operand).broadcast_to(like_sum.dims());
        rescale(steps, &[&own.known_scales(op)?], &output.known_scales(op)?, axis)
    };
    Ok(output.encode(op, term("lhs_", lhs)? + term("rhs_", rhs)?, "T")?.into())
}

/// The `s32` product `multiply` of the op's `lhs` and `rhs`, quantized. `channels` is the axis of
/// the output channels in `rhs`, and in the result.
///
/// The zero points are taken out afterwards, as `(a - p)(b - q) = ab - p 1b - q a1 + pq 11`, so
/// that the products stay on 8 bits. Padding then counts as the zero point, as it should.
fn product<'a>(
    op: &Op<'a>,
    channels: [usize; 2],
    multiply: impl Fn(Tensor<'a>, Tensor<'a>) -> Tensor<'a>,
) -> Lowered {
    let (a, b) = (op.input("lhs")?, op.input("rhs")?);
    let mut steps = multiply(a, b);
    let (lhs, rhs) = (Quantization::of(op, "lhs_", a)?, Quantization::of(op, "rhs_", b)?);
    let output = Quantization::of(op, "output_", steps)?;
    let along = |axis: Option<usize>, channel: usize| axis.is_none_or(|axis| axis == channel);
    require!(
        lhs.grain.axis.is_none()
            && along(rhs.grain.axis, channels[0])
            && along(output.grain.axis, channels[1]),
        "`lhs` must be quantized per tensor, and the others per tensor or per output channel"
    );
    let axis = rhs.grain.axis.or(output.grain.axis).map(|_| channels[1]);
    let grain = Grain { dims: steps.dims(), axis };
    let (p, q) = (lhs.zero_points, grain.spread(rhs.zero_points));
    if lhs.has_zero_point() {
        steps = steps - multiply(a.full_like(1), b) * p;
    }
    if rhs.has_zero_point() {
        let ones = b.full_like(1);
        steps = steps - (multiply(a, ones) - multiply(a.full_like(1), ones) * p) * q;
    }
    let from: [&[f64]; 2] = [&lhs.known_scales(op)?, &rhs.known_scales(op)?];
    let steps = rescale(steps, &from, &output.known_scales(op)?, grain.axis)?;
    Ok(output.encode(op, steps, "Tout")?.into())
}

fn dot(op: &Op) -> Lowered {
    op.ranked("lhs", 2)?;
    op.ranked("rhs", 2)?;
    let numbers = DotAxes { contracted: [vec![1], vec![0]], ..DotAxes::default() };
    product(op, [1, 1], |a, b| a.dot_general(b, numbers.clone(), Dtype::S32, Precision::Default))
}

/// Those of the input, kernel and output. With no `dimension_numbers`, the channels come first.
fn convolution_axes(op: &Op, rank: usize) -> Result<[ConvolutionAxes; 3]> {
    let n = AxesAttr::decode(op.attr::<&[u8]>("dimension_numbers")?)
        .map_err(|error| error!(InvalidNode, "`dimension_numbers` can't be read: {error}"))?;
    if n.input_spatial_dimensions.is_empty() {
        let plain = ConvolutionAxes { outer: 0, inner: 1, spatial: (2..rank).collect() };
        return Ok([plain.clone(), plain.clone(), plain]);
    }
    let roles = |outer: i64, inner: i64, spatial: Vec<i64>| ConvolutionAxes {
        outer: outer as usize,
        inner: inner as usize,
        spatial: spatial.into_iter().map(|axis| axis as usize).collect(),
    };
    Ok([
        roles(n.input_batch_dimension, n.input_feature_dimension, n.input_spatial_dimensions),
        roles(
            n.kernel_output_feature_dimension,
            n.kernel_input_feature_dimension,
            n.kernel_spatial_dimensions,
        ),
        roles(n.output_batch_dimension, n.output_feature_dimension, n.output_spatial_dimensions),
    ])
}

fn convolution(op: &Op) -> Lowered {
    let input = op.ranked_at_least("lhs", 3)?;
    let (kernel, count) = (op.ranked("rhs", input.rank())?, input.rank() - 2);
    let [input_axes, kernel_axes, output] = convolution_axes(op, input.rank())?;
    let list = |name: &str, count: usize, least: i64| -> Result<Vec<i64>> {
        let values: &[i64] = op.attr(name)?;
        let valid = values.iter().all(|value| (least..=i32::MAX.into()).contains(value));
        require!(
            values.is_empty() || (valid && values.len() == count),
            "`{name}` must have {count} numbers of {least} or more, but it is {values:?}"
        );
        Ok(if values.is_empty() { vec![least; count] } else { values.to_vec() })
    };
    let (strides, edges) =
        (list("window_strides", count, 1)?, list("explicit_padding", 2 * count, 0)?);
    let (input_gaps, kernel_gaps) =
        (list("lhs_dilation", count, 1)?, list("rhs_dilation", count, 1)?);
    let spatial = input_axes.spatial.iter().zip(&kernel_axes.spatial);
    let mut window = Vec::new();
    for (index, (&input_axis, &kernel_axis)) in spatial.enumerate().take(count) {
        let (size, side) = (input.dim(input_axis), kernel.dim(kernel_axis));
        ensure!(size.max(side) <= i32::MAX.into(), Unsupported, "a side is too long for 32 bits");
        let dim = WindowDim {
            stride: strides[index],
            base_dilation: input_gaps[index],
            window_dilation: kernel_gaps[index],
            ..WindowDim::of_size(side)
        };
        let (low, high) = match op.attr("padding")? {
            "VALID" => (0, 0),
            "SAME" => same_padding(dim, ((size - 1) * dim.base_dilation + 1).max(0)),
            "EXPLICIT" => (edges[2 * index], edges[2 * index + 1]),
            other => bail!(InvalidNode, "`padding` is `{other}`, not SAME, VALID or EXPLICIT"),
        };
        window.push(WindowDim { low, high, ..dim });
    }
    let channels = [kernel_axes.outer, output.inner];
    let convolution = Convolution {
        input: input_axes,
        kernel: kernel_axes,
        output,
        window,
        feature_groups: op.attr("feature_group_count")?,
        batch_groups: op.attr("batch_group_count")?,
        precision: Precision::Default,
    };
    product(op, channels, |a, b| a.convolve(b, convolution.clone(), Dtype::S32))
}
