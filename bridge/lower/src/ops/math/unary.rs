//! Elementwise ops of one input, and the gradient ops of some of them.

use super::{Function, FunctionOfTwo, same_shapes, special, trigonometry};
use crate::prelude::*;

const FUNCTIONS: &[(&str, Function)] = &[
    ("Abs", |x| x.abs()),
    ("Angle", |x| x.imag().atan2(x.real())),
    ("Ceil", |x| x.ceil()),
    ("ComplexAbs", |x| x.abs()),
    ("Conj", |x| x.conj()),
    ("Exp", |x| x.exp()),
    ("Expm1", |x| x.expm1()),
    ("Floor", |x| x.floor()),
    ("Imag", |x| x.imag()),
    ("Inv", |x| 1 / x),
    ("Invert", |x| !x),
    ("IsFinite", |x| x.is_finite()),
    ("IsInf", |x| x.abs().eq(f64::INFINITY)),
    ("IsNan", |x| x.is_nan()),
    ("Log", |x| x.log()),
    ("Log1p", |x| x.log1p()),
    ("LogicalNot", |x| !x),
    ("Neg", |x| -x),
    ("PopulationCount", |x| x.population_count().convert(Dtype::U8)),
    ("Real", |x| x.real()),
    ("Reciprocal", |x| 1 / x),
    ("Rint", round),
    ("Round", round),
    ("Rsqrt", |x| x.rsqrt()),
    ("Sigmoid", |x| x.logistic()),
    ("Sign", |x| x.sign()),
    ("Sqrt", |x| x.sqrt()),
    ("Square", |x| x * x),
];

/// Each takes the forward op's result and its gradient. Only some of the kernels conjugate.
const GRADIENTS: &[(&str, FunctionOfTwo)] = &[
    ("InvGrad", |y, dy| -dy * y.conj().square()),
    ("ReciprocalGrad", |y, dy| -dy * y.conj().square()),
    ("RsqrtGrad", |y, dy| -0.5 * (dy * y.conj()) * y.conj().square()),
    ("SigmoidGrad", |y, dy| dy * y * (1 - y)),
    ("SqrtGrad", |y, dy| 0.5 * dy / y.conj()),
    ("TanhGrad", |y, dy| dy * (1 - y * y)),
];

fn functions() -> impl Iterator<Item = &'static (&'static str, Function)> {
    FUNCTIONS.iter().chain(trigonometry::FUNCTIONS).chain(special::FUNCTIONS)
}

pub fn register(ops: &mut Registry) {
    for &(name, function) in functions() {
        ops.add(name, move |op| Ok(function(op.inputs::<1>()?[0]).into()));
    }
    for &(name, gradient) in GRADIENTS {
        ops.add(name, move |op| {
            let [y, dy] = op.inputs()?;
            same_shapes(&[y, dy])?;
            Ok(gradient(y, dy).into())
        });
    }
    ops.add("_UnaryOpsComposition", composition);
}

fn round(x: Tensor) -> Tensor {
    if x.dtype().is_integer() { x } else { x.round_even() }
}

/// A chain of ops that Grappler has fused.
fn composition(op: &Op) -> Lowered {
    const ACTIVATIONS: [&str; 4] = ["Elu", "Relu", "Relu6", "Selu"];
    let (mut step, mut values) = (op.node.clone(), op.values.to_vec());
    for name in op.attr::<Vec<&str>>("op_names")? {
        let known = ACTIVATIONS.contains(&name) || functions().any(|entry| entry.0 == name);
        require!(known, "`op_names` holds `{name}`, which is not an op of one input");
        step.op = name.into();
        values = op.lower_as(&step, &values)?;
    }
    Ok(values.into())
}
