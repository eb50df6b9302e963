//! TensorFlow 1's TensorArrays and stacks: lists that live in a cell.
//!
//! Their `flow` tensors exist only to order the ops, so every one is zero.

use super::list::{LIMITS, add_variants, zeros_like_variant};
use super::tensor_list::{new_stack, unless_opaque};
use crate::prelude::*;
use crate::value::{Cell, List, ListKind};

pub fn register(ops: &mut Registry) {
    let mut add = |name, lower: fn(&Op) -> Lowered| {
        ops.add(name, move |op| unless_opaque(op, lower)).takes_any_value().limits(LIMITS);
    };
    add("TensorArrayV3", new_array);
    add("TensorArrayGradV3", gradient);
    add("TensorArraySizeV3", |op| Ok(content(op)?.len(op.hlo()).into()));
    add("TensorArrayReadV3", |op| {
        Ok(content(op)?.get(op.scalar("index")?, &PartialShape(None))?.into())
    });
    add("TensorArrayGatherV3", |op| {
        Ok(content(op)?.gather(op, op.value("indices")?, &op.attr("element_shape")?)?.into())
    });
    add("TensorArrayConcatV3", |op| Ok(content(op)?.concat(op, &PartialShape(None))?.into()));
    add("TensorArrayWriteV3", write);
    add("TensorArrayScatterV3", |op| {
        scatter(op, op.value("indices")?, List::of_rows(op, content(op)?.kind, op.value("value")?)?)
    });
    add("TensorArraySplitV3", split);
    add("TensorArrayCloseV3", |_| Ok(().into()));
    add("StackV2", stack);
    add("StackPushV2", push);
    add("StackPopV2", pop);
    add("StackCloseV2", |_| Ok(().into()));
}

fn flow(op: &Op) -> Value {
    op.hlo().scalar(Dtype::F32, 0).into()
}

fn content(op: &Op) -> Result<List> {
    let (executor, cell) = (op.executor, op.cell("handle")?);
    // A gradient that is not written yet is zeros in the shape of its array.
    let content = match (executor.load(cell), array_of(op, cell)) {
        (Value::Absent, Some(array)) => zeros_like_variant(op.hlo(), &executor.load(array)),
        (content, _) => content,
    };
    match content {
        Value::List(list) => Ok((*list).clone()),
        _ => bail!(
            Unsupported,
            "`handle` is not a TensorArray or a stack, or was made inside a loop that has ended"
        ),
    }
}

/// The array that `cell` is a gradient of.
fn array_of(op: &Op, cell: Cell) -> Option<Cell> {
    let gradients = op.executor.gradients.borrow();
    gradients.iter().find(|(.., gradient)| *gradient == cell).map(|&(array, ..)| array)
}

fn keep(op: &Op, list: List) -> Result<()> {
    op.executor.store(op.cell("handle")?, list.into());
    Ok(())
}

fn new_array(op: &Op) -> Lowered {
    let (dtype, element_shape) = (op.attr("dtype")?, op.attr("element_shape")?);
    let kind =
        ListKind { dtype, element_shape, grows: op.attr("dynamic_size")?, ..Default::default() };
    let list = List::new(op, kind, op.scalar("size")?)?;
    Ok([Value::Handle(op.executor.new_cell(list.into())), flow(op)].into())
}

/// Every call with one `source` gives the same gradient, to which writes add.
fn gradient(op: &Op) -> Lowered {
    let (array, source): (Cell, &str) = (op.cell("handle")?, op.attr("source")?);
    let mut gradients = op.executor.gradients.borrow_mut();
    let known =
        gradients.iter().find(|each| each.0 == array && each.1 == source).map(|each| each.2);
    let cell = known.unwrap_or_else(|| {
        let cell = op.executor.new_cell(Value::Absent);
        gradients.push((array, source.to_owned(), cell));
        cell
    });
    Ok([Value::Handle(cell), flow(op)].into())
}

/// The array, grown to hold `indices` if it may, and whether it is a gradient.
fn target(op: &Op, indices: &Value) -> Result<(List, bool)> {
    let (list, is_gradient) = (content(op)?, array_of(op, op.cell("handle")?).is_some());
    let grows = list.kind.grows && !is_gradient;
    Ok((if grows { list.grown_to_hold(op, indices)? } else { list }, is_gradient))
}

fn write(op: &Op) -> Lowered {
    let (index, mut value) = (op.scalar("index")?, op.value("value")?.clone());
    let (list, is_gradient) = target(op, &index.into())?;
    if is_gradient && !list.buffers.is_empty() {
        value = add_variants(op.hlo(), &[list.get(index, &PartialShape(None))?, value])?;
    }
    keep(op, list.set(index, &value)?)?;
    Ok(flow(op).into())
}

fn scatter(op: &Op, indices: &Value, rows: List) -> Lowered {
    let (list, is_gradient) = target(op, indices)?;
    keep(op, list.scatter(op, indices, rows, is_gradient)?)?;
    Ok(flow(op).into())
}

fn split(op: &Op) -> Lowered {
    let pieces = List::of_pieces(op, content(op)?.kind, "value")?;
    let indices = op.hlo().iota(Dtype::S32, &[pieces.capacity], 0);
    scatter(op, &Value::sized(indices, &[Some(pieces.len(op.hlo()))]), pieces)
}

fn stack(op: &Op) -> Lowered {
    let kind = ListKind { dtype: op.attr("elem_type")?, is_stack: true, ..ListKind::default() };
    Ok(Value::Handle(op.executor.new_cell(new_stack(op, kind, "max_size")?.into())).into())
}

fn push(op: &Op) -> Lowered {
    let item = op.value("elem")?;
    keep(op, content(op)?.push(op.hlo(), item)?)?;
    Ok(item.clone().into())
}

fn pop(op: &Op) -> Lowered {
    let (rest, item) = content(op)?.pop(op.hlo(), &PartialShape(None))?;
    keep(op, rest)?;
    Ok(item.into())
}
