//! The fused ops that TensorFlow's graph optimizer leaves behind. XLA does its own fusing, so they
//! are lowered step by step.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use super::activation::{add_bias, elu, leaky_relu, relu, relu6};
use super::convolution::{PLANAR, forward};
use super::normalization::{Channels, batch_norm};
use super::wide;
use crate::prelude::*;

const STEPS: &str = "fuses only BiasAdd, FusedBatchNorm, Add, Relu, Relu6, Elu, LeakyRelu, Tanh, Sigmoid and Gelu; no 8-bit types";

pub fn register(ops: &mut Registry) {
    ops.add("_FusedConv2D", fused_convolution).limits(STEPS);
    ops.add("_FusedMatMul", fused_product).limits(STEPS);
    ops.add("_FusedBatchNormEx", fused_batch_norm);
}

fn fused_convolution(op: &Op) -> Lowered {
    let input = op.input("input")?;
    ensure!(input.dtype().is_float(), Unsupported, "the 8-bit form exists only for GPUs");
    ensure!(
        op.attr_or("filter_format", "HWIO")? == "HWIO"
            && op.attr_or::<&[i64]>("padding_list", &[])?.is_empty(),
        Unsupported,
        "the filter must have the layout HWIO, and `padding_list` must be empty"
    );
    follow_up(op, forward(op, PLANAR, input)?)
}

fn fused_product(op: &Op) -> Lowered {
    let (a, b) = (op.ranked("a", 2)?, op.ranked("b", 2)?);
    let a_axis = usize::from(!op.attr::<bool>("transpose_a")?);
    let b_axis = usize::from(op.attr::<bool>("transpose_b")?);
    follow_up(op, a.dot(b, [&[], &[]], [&[a_axis], &[b_axis]]))
}

/// Applies `fused_ops` in order. Each takes what it needs from `args`.
fn follow_up<'a>(op: &Op<'a>, mut x: Tensor<'a>) -> Lowered {
    let mut args = op.input_list("args")?.into_iter();
    let mut arg = || args.next().ok_or_else(|| error!(InvalidNode, "`fused_ops` need more `args`"));
    for step in op.attr::<Vec<&str>>("fused_ops")? {
        x = match step {
            "BiasAdd" => add_bias(op, x, arg()?)?,
            "Add" => x + arg()?.broadcast_to(x.dims()),
            "FusedBatchNorm" => {
                let channels = Channels::of(op, x)?;
                let mut vector = || channels.check("args", arg()?);
                let vectors = [vector()?, vector()?, vector()?, vector()?];
                channels.normalized(vectors, op.attr("epsilon")?).convert(x.dtype())
            }
            "Relu" => relu(x),
            "Relu6" => relu6(x),
            "Elu" => elu(x),
            "LeakyRelu" => leaky_relu(x, op.attr("leakyrelu_alpha")?),
            "Tanh" => x.tanh(),
            "Sigmoid" => x.widened(Tensor::logistic),
            "GeluExact" => x.widened(|x| x * ((x * FRAC_1_SQRT_2).erf() + 1) * 0.5),
            "GeluApproximate" => x.widened(|x| {
                let inner = (x + x.square() * x * 0.044715) * FRAC_2_PI.sqrt();
                x * (inner.tanh() + 1) * 0.5
            }),
            other => bail!(Unsupported, "`{other}` can't be one of `fused_ops`"),
        };
    }
    require!(args.next().is_none(), "there are more `args` than `fused_ops` need");
    Ok(x.into())
}

fn fused_batch_norm(op: &Op) -> Lowered {
    let outputs = batch_norm(op, |mut y| {
        for side in op.input_list("side_input")? {
            require!(side.dims() == y.dims(), "the side input {side} is unlike `x`");
            y = y + wide(side);
        }
        match op.attr("activation_mode")? {
            "Identity" => Ok(y),
            "Relu" => Ok(relu(y)),
            other => bail!(InvalidNode, "`activation_mode` is `{other}`, not Identity or Relu"),
        }
    });
    Ok(outputs?.into())
}
