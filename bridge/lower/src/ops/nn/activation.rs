//! Biases and activation functions, with their gradients.

use tpubridge_hlo::Ties;

use super::geometry::Layout;
use super::{other_axes, shaped, wide};
use crate::ops::math::{Function, FunctionOfTwo};
use crate::prelude::*;

const SELU_SCALE: f64 = 1.050_700_987_355_480_5;
const SELU_SCALE_ALPHA: f64 = 1.758_099_340_847_376_8;

pub fn register(ops: &mut Registry) {
    ops.add_each(&["BiasAdd", "BiasAddV1"], |op| {
        Ok(add_bias(op, op.ranked_at_least("value", 2)?, op.input("bias")?)?.into())
    });
    ops.add("BiasAddGrad", |op| {
        let gradient = op.ranked_at_least("out_backprop", 2)?;
        Ok(gradient.sum(&other_axes(gradient, Layout::of(op, gradient.rank())?.channel())).into())
    });

    let activations: [(&str, Function); 6] = [
        ("Relu", relu),
        ("Relu6", relu6),
        ("Elu", elu),
        ("Selu", |x| x.widened(|x| x.lt(0).select(x.expm1() * SELU_SCALE_ALPHA, x * SELU_SCALE))),
        // This form neither overflows nor loses small results.
        ("Softplus", |x| x.widened(|x| x.max(0) + (-x.abs()).exp().log1p())),
        ("Softsign", |x| x.widened(|x| x / (x.abs() + 1))),
    ];
    for (name, activation) in activations {
        let lowering = ops.add(name, move |op| Ok(activation(op.input("features")?).into()));
        // At a kink the gradient is 0, as in `ReluGrad`.
        lowering.ties = lowering.ties.and(Some(Ties::Second));
    }
    ops.add("LeakyRelu", |op| Ok(leaky_relu(op.input("features")?, op.attr("alpha")?).into()));

    // Each takes the incoming gradient, and the activation's input or output.
    let gradients: [(&str, &str, FunctionOfTwo); 6] = [
        ("ReluGrad", "features", |g, x| x.gt(0).select(g, 0)),
        ("Relu6Grad", "features", |g, x| (x.gt(0) & x.lt(6)).select(g, 0)),
        ("EluGrad", "outputs", |g, y| y.lt(0).select(g * (y + 1), g)),
        ("SeluGrad", "outputs", |g, y| y.lt(0).select(g * (y + SELU_SCALE_ALPHA), g * SELU_SCALE)),
        ("SoftplusGrad", "features", |g, x| g.widened(|g| g / ((-wide(x)).exp() + 1))),
        ("SoftsignGrad", "features", |g, x| g.widened(|g| g / (wide(x).abs() + 1).square())),
    ];
    for (name, other, gradient) in gradients {
        ops.add(name, move |op| {
            let incoming = op.input("gradients")?;
            Ok(gradient(incoming, shaped(op, other, incoming.dims())?).into())
        });
    }
    ops.add("LeakyReluGrad", |op| {
        let (incoming, alpha): (_, f32) = (op.input("gradients")?, op.attr("alpha")?);
        let features = shaped(op, "features", incoming.dims())?;
        Ok(features.gt(0).select(incoming, incoming * alpha).into())
    });
}

/// Adds `bias` along the channels of `value`, whose rank is 2 or more.
pub fn add_bias<'a>(op: &Op, value: Tensor<'a>, bias: Tensor<'a>) -> Result<Tensor<'a>> {
    let channel = Layout::of(op, value.rank().max(2))?.channel();
    require!(
        bias.dims() == [value.dim(channel)],
        "the bias must be a vector as long as axis {channel} of {value}, but it is {bias}"
    );
    Ok(value + bias.broadcast_in(value.dims(), &[channel]))
}

pub fn relu(x: Tensor) -> Tensor {
    x.max(0)
}

pub fn relu6(x: Tensor) -> Tensor {
    x.clamp(0, 6)
}

pub fn elu(x: Tensor) -> Tensor {
    x.lt(0).select(x.expm1(), x)
}

pub fn leaky_relu(x: Tensor, alpha: f32) -> Tensor {
    x.gt(0).select(x, x * alpha)
}
