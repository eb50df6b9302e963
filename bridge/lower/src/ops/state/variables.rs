//! Reading and assigning whole variables.

use tpubridge_hlo::xla::GatherDimensionNumbers;

use crate::prelude::*;

pub fn register(ops: &mut Registry) {
    ops.add_each(&["ReadVariableOp", "_ReadVariablesOp"], read);
    ops.add("AssignVariableOp", assign).limits("a variable keeps its shape");
    ops.add("AssignAddVariableOp", |op| assign_with(op, Binary::Add));
    ops.add("AssignSubVariableOp", |op| assign_with(op, Binary::Subtract));
    ops.add("VarIsInitializedOp", |op| Ok(op.hlo().scalar(Dtype::Pred, true).into()))
        .limits("always true, since a variable's value is an argument");
    ops.add("VariableShape", shape);
    ops.add("DisableCopyOnRead", |_| Ok(().into()));
    ops.add("ResourceGather", gather);
}

fn read(op: &Op) -> Lowered {
    let content = |handle: &Value| match handle {
        &Value::Handle(cell) => op.tensor(&op.executor.load(cell), "resource"),
        other => bail!(InvalidNode, "{} is not a variable", other.describe(op.hlo())),
    };
    Ok(op.values.iter().map(content).collect::<Result<Vec<_>>>()?.into())
}

fn assign(op: &Op) -> Lowered {
    Ok(op.write("resource", op.input("value")?)?.into())
}

fn assign_with(op: &Op, combine: Binary) -> Lowered {
    let (old, value) = (op.read("resource")?, op.input("value")?);
    ensure!(
        old.dims() == value.dims(),
        InvalidNode,
        "the variable is {old}, but `value` is {value}"
    );
    Ok(op.write("resource", old.binary(combine, value))?.into())
}

fn shape(op: &Op) -> Lowered {
    Ok(op.hlo().vector(op.dtype_attr("out_type")?, op.read("input")?.dims().iter().copied()).into())
}

fn gather(op: &Op) -> Lowered {
    let (params, indices) = (op.read("resource")?, op.input("indices")?);
    ensure!(op.attr::<i64>("batch_dims")? == 0, Unsupported, "`batch_dims` must be 0");
    let rank = indices.rank() as i64;
    let numbers = GatherDimensionNumbers {
        offset_dims: (rank..rank + params.rank() as i64 - 1).collect(),
        collapsed_slice_dims: vec![0],
        start_index_map: vec![0],
        index_vector_dim: rank,
        ..Default::default()
    };
    Ok(params.gather(indices, numbers, &[&[1], &params.dims()[1..]].concat()).into())
}
