//! Making, reading and assigning whole variables.

use crate::prelude::*;

/// The `shared_name` that makes TensorFlow create a new variable each time the node runs.
const ANONYMOUS: &[u8] = b"cd2c89b7-88b7-44c8-ad83-06c2a9158347";

pub fn register(ops: &mut Registry) {
    for name in ["VarHandleOp", "_XlaAotOnlyVarHandleOp"] {
        ops.add(name, local_variable).limits("inside a function, the variable must be anonymous");
    }
    // The readers turn these into a function's parameters and results.
    ops.add_each(&["_Arg", "_Retval"], |op| {
        bail!(InvalidNode, "{} stands only at the boundary of a graph or function", op.name())
    });
    ops.add_each(&["ReadVariableOp", "_ReadVariablesOp"], |op| {
        let values = op.values.iter().map(|handle| content(op, handle));
        Ok(values.collect::<Result<Vec<_>>>()?.into())
    });
    ops.add("AssignVariableOp", |op| assign(op, op.input("value")?))
        .limits("a variable keeps its shape");
    ops.add("AssignAddVariableOp", |op| assign_with(op, Binary::Add));
    ops.add("AssignSubVariableOp", |op| assign_with(op, Binary::Subtract));
    ops.add("VarIsInitializedOp", |op| Ok(op.hlo().scalar(Dtype::Pred, is_set(op)?).into()))
        .limits("true of every variable that is an argument");
    ops.add("VariableShape", |op| {
        let dims = content(op, op.value("input")?)?.dims().iter().copied();
        Ok(op.hlo().vector(op.dtype_attr("out_type")?, dims).into())
    });
    ops.add("DisableCopyOnRead", |_| Ok(().into()));
}

/// The readers make arguments of the variables of the top-level graph, so this one is a function's.
fn local_variable(op: &Op) -> Lowered {
    if op.attr::<&[u8]>("shared_name")? != ANONYMOUS {
        let help = "create the variable outside the function, and pass it in or capture it";
        return Err(
            error!(Unsupported, "a named variable can't be made inside a function").help(help)
        );
    }
    Ok(Value::Handle(op.executor.new_cell(Value::Absent)).into())
}

fn is_set(op: &Op) -> Result<bool> {
    Ok(op.executor.load(op.cell("resource")?) != Value::Absent)
}

/// The present value of the variable behind `handle`.
pub(super) fn content<'a>(op: &Op<'a>, handle: &Value) -> Result<Tensor<'a>> {
    let &Value::Handle(cell) = handle else {
        bail!(InvalidNode, "{} is not a variable", handle.describe(op.hlo()));
    };
    match op.executor.load(cell) {
        Value::Absent => Err(error!(InvalidNode, "the variable is read before it is assigned")
            .help("make this node depend on the variable's first assignment")),
        value => op.tensor(&value, "the variable"),
    }
}

/// Sets the variable of the input `resource`.
pub fn assign<'a>(op: &Op<'a>, value: Tensor<'a>) -> Lowered {
    match is_set(op)? {
        true => op.write("resource", value)?,
        false => op.executor.store(op.cell("resource")?, value.into()),
    }
    Ok(().into())
}

fn assign_with(op: &Op, combine: Binary) -> Lowered {
    let (old, value) = (content(op, op.value("resource")?)?, op.input("value")?);
    require!(old.dims() == value.dims(), "the variable is {old}, but `value` is {value}");
    assign(op, old.binary(combine, value))
}
