//! Ops that make, pass on or drop values without computing.

use tpubridge_graph::Constant;

use crate::prelude::*;

pub fn register(ops: &mut Registry) {
    ops.add("Const", constant);
    for name in [
        "Identity",
        "IdentityN",
        "Snapshot",
        "StopGradient",
        "PreventGradient",
        "GuaranteeConst",
        "DebugGradientIdentity",
        "DeepCopy",
        "_EagerConst",
        "_ArrayToList",
        "_ListToArray",
    ] {
        ops.add(name, identity).takes_any_value();
    }
    ops.add("PlaceholderWithDefault", identity).takes_any_value();
    for name in ["CheckNumerics", "CheckNumericsV2"] {
        ops.add(name, identity).takes_any_value().limits("checks nothing");
    }
    ops.add("EnsureShape", ensure_shape).takes_any_value();
    ops.add_each(&["NoOp", "ControlTrigger"], |_| Ok(().into()));
    ops.add("Assert", |_| Ok(().into())).takes_any_value().limits("checks nothing");
    for name in ["PartitionedCall", "StatefulPartitionedCall"] {
        ops.add(name, call).takes_any_value();
    }
    ops.add(tpubridge_cluster::LAUNCH, |op| op.executor.environment.launch(op)).takes_any_value();
}

fn constant(op: &Op) -> Lowered {
    let Constant { dims, leading } = Constant::decode(op.attr("value")?)?;
    if let Some(whole) = leading.reshaped(&dims) {
        return Ok(op.hlo().constant(whole).into());
    }
    let width = leading.dtype().bytes();
    let last = leading.bytes().slice(leading.bytes().len() - width..);
    let last = Literal::from_bytes(leading.dtype(), &[], last)
        .ok_or_else(|| error!(Internal, "a constant has no last element"))?;
    let last = op.hlo().constant(last);
    if leading.len() == 1 {
        return Ok(last.broadcast_to(&dims).into());
    }
    let rest = Padding::edges(0, dims.iter().product::<i64>() - leading.len() as i64);
    Ok(op.hlo().constant(leading).pad(last, &[rest]).reshape(&dims).into())
}

fn identity(op: &Op) -> Lowered {
    Ok(op.values.to_vec().into())
}

/// A size that is known only at run time is taken on trust, and so becomes static.
fn ensure_shape(op: &Op) -> Lowered {
    let value = op.value("input")?;
    let (Some((data, mut sizes)), shape @ PartialShape(Some(_))) =
        (value.parts(op.hlo()), op.attr("shape")?)
    else {
        return identity(op);
    };
    let stated = shape.0.as_deref().unwrap_or_default();
    let mut fits = stated.len() == data.rank();
    for ((size, &stated), &bound) in
        sizes.iter_mut().zip(stated).zip(data.dims()).filter(|((_, stated), _)| **stated >= 0)
    {
        fits &= if size.is_some() { stated <= bound } else { stated == bound };
        *size = Some(op.hlo().scalar(Dtype::S64, stated));
    }
    require!(fits, "the input is {}, but must have the shape {shape}", value.describe(op.hlo()));
    Ok(Value::sized(data, &sizes).into())
}

fn call(op: &Op) -> Lowered {
    Ok(op.call(op.function_attr("f")?, op.values)?.into())
}
