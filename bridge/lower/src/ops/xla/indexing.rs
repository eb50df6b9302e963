//! Slices, pads, gathers and scatters.

use tpubridge_proto::xla::{GatherDimensionNumbers, ScatterDimensionNumbers};

use super::{message, per_axis};
use crate::prelude::*;

pub fn register(ops: &mut Registry) {
    ops.add("XlaDynamicSlice", |op| {
        let input = op.input("input")?;
        let sizes = per_axis(op, "size_indices", input.rank())?;
        Ok(input.dynamic_slice(&starts(op, "start_indices", input)?, &sizes).into())
    });
    ops.add("XlaDynamicUpdateSlice", |op| {
        let input = op.input("input")?;
        Ok(input.dynamic_update_slice(op.input("update")?, &starts(op, "indices", input)?).into())
    });
    ops.add("XlaPad", pad);
    ops.add("XlaGather", |op| {
        let [operand, indices] = op.inputs()?;
        let sizes = op.const_ints("slice_sizes")?;
        let numbers: GatherDimensionNumbers = message(op, "dimension_numbers")?;
        Ok(operand.gather(indices, numbers, &sizes).into())
    });
    ops.add("XlaScatter", |op| {
        let [operand, indices, updates] = op.inputs()?;
        let combine = op.computation("update_computation", &[operand.dtype(); 2])?;
        let numbers: ScatterDimensionNumbers = message(op, "dimension_numbers")?;
        Ok(operand.scatter(indices, updates, numbers, combine).into())
    });
    ops.add("XlaBroadcastHelper", broadcast_helper);
}

fn starts<'a>(op: &Op<'a>, name: &str, input: Tensor) -> Result<Vec<Tensor<'a>>> {
    let (starts, rank) = (op.input(name)?, input.rank() as i64);
    require!(starts.dims() == [rank], "`{name}` needs {rank} values, but is {starts}");
    Ok((0..rank).map(|axis| starts.at(0, axis)).collect())
}

fn pad(op: &Op) -> Lowered {
    let input = op.input("input")?;
    let amounts = |name| per_axis(op, name, input.rank());
    let (low, high) = (amounts("padding_low")?, amounts("padding_high")?);
    let along =
        |(axis, interior): (usize, i64)| Padding { low: low[axis], high: high[axis], interior };
    let padding: Vec<Padding> =
        amounts("padding_interior")?.into_iter().enumerate().map(along).collect();
    Ok(input.pad(op.ranked("padding_value", 0)?, &padding).into())
}

/// Gives the operand of lower rank the other's rank: its axes go to `broadcast_dims`, among ones.
fn broadcast_helper(op: &Op) -> Lowered {
    let mut pair: [Tensor; 2] = op.inputs()?;
    let lower = usize::from(pair[0].rank() >= pair[1].rank());
    let (small, rank) = (pair[lower], pair[1 - lower].rank());
    let axes = op.const_ints("broadcast_dims")?;
    if axes.is_empty() && (small.rank() == 0 || small.rank() == rank) {
        return Ok(pair.into());
    }
    require!(
        axes.len() == small.rank()
            && axes.is_sorted_by(|a, b| a < b)
            && axes.iter().all(|axis| (0..rank as i64).contains(axis)),
        "`broadcast_dims` is {axes:?}, but must place each axis of {small}, in order, among {rank}"
    );
    let mut dims = vec![1; rank];
    axes.iter().zip(small.dims()).for_each(|(&axis, &size)| dims[axis as usize] = size);
    pair[lower] = small.reshape(&dims);
    Ok(pair.into())
}
