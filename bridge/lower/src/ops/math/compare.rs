//! Comparisons, and the ops that choose between values.

use tpubridge_hlo::{Direction, broadcast_dims};

use super::same_shapes;
use crate::prelude::*;

pub fn register(ops: &mut Registry) {
    ops.add("Equal", |op| compare(op, Direction::Eq));
    ops.add("NotEqual", |op| compare(op, Direction::Ne));
    ops.add("Less", |op| compare(op, Direction::Lt));
    ops.add("LessEqual", |op| compare(op, Direction::Le));
    ops.add("Greater", |op| compare(op, Direction::Gt));
    ops.add("GreaterEqual", |op| compare(op, Direction::Ge));
    ops.add("ApproximateEqual", approximate_equal);
    ops.add("ClipByValue", clip_by_value);
    ops.add("Select", select);
    ops.add("SelectV2", |op| {
        let [condition, on_true, on_false] = op.inputs()?;
        Ok(condition.select(on_true, on_false).into())
    });
}

fn compare(op: &Op, direction: Direction) -> Lowered {
    let [x, y] = op.inputs()?;
    let lenient = !op.attr_or("incompatible_shape_error", true)?;
    if lenient && broadcast_dims(x.dims(), y.dims()).is_none() {
        return Ok(op.hlo().scalar(Dtype::Pred, direction == Direction::Ne).into());
    }
    Ok(x.compare(direction, y).into())
}

fn approximate_equal(op: &Op) -> Lowered {
    let [x, y] = op.inputs()?;
    same_shapes(&[x, y])?;
    Ok((x - y).abs().le(op.attr::<f32>("tolerance")?).into())
}

/// Where the bounds cross, the lower one wins.
fn clip_by_value(op: &Op) -> Lowered {
    let [x, low, high] = op.inputs()?;
    for bound in [low, high] {
        require!(
            bound.rank() == 0 || bound.dims() == x.dims(),
            "the bound {bound} must be a scalar or have the shape of the input {x}"
        );
    }
    Ok(x.min(high).max(low).into())
}

/// A condition that is a vector picks whole rows.
fn select(op: &Op) -> Lowered {
    let [condition, on_true, on_false] = op.inputs()?;
    same_shapes(&[on_true, on_false])?;
    let dims = on_true.dims();
    require!(
        condition.dims() == dims || (condition.rank() <= 1 && dims.starts_with(condition.dims())),
        "the condition {condition} must be a scalar, or match {on_true} or its first axis"
    );
    Ok(condition.broadcast_in(dims, &condition.axes()).select(on_true, on_false).into())
}
