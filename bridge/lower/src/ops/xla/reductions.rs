//! Reductions and sorts, most with a function of the graph's own.

use tpubridge_hlo::Direction;

use super::window;
use crate::prelude::*;

pub fn register(ops: &mut Registry) {
    ops.add_each(&["XlaReduce", "XlaVariadicReduce", "XlaVariadicReduceV2"], reduce);
    ops.add("XlaReduceWindow", |op| {
        let [input, initial] = op.inputs()?;
        let dilations = Some(["base_dilations", "window_dilations"]);
        let window = window(op, &op.const_ints("window_dimensions")?, dilations)?;
        let reducer = op.computation("computation", &[input.dtype(); 2])?;
        Ok(op.hlo().reduce_window(&[input], &[initial], &window, reducer).into())
    });
    ops.add("XlaSelectAndScatter", |op| {
        let (operand, source) = (op.input("operand")?, op.input("source")?);
        let window = window(op, &op.const_ints("window_dimensions")?, None)?;
        let select = op.computation("select", &[operand.dtype(); 2])?;
        let scatter = op.computation("scatter", &[operand.dtype(); 2])?;
        let initial = op.input("init_value")?;
        Ok(operand.select_and_scatter(source, initial, &window, select, scatter).into())
    });
    ops.add_each(&["XlaSort", "XlaKeyValueSort"], |op| {
        let inputs = tensors(op)?;
        let ascending = op.hlo().computation(&in_pairs(&inputs), |pair| {
            vec![pair[0].compare_total(Direction::Lt, pair[1])]
        });
        Ok(op.hlo().sort(&inputs, axis_in(-1, inputs[0].rank())?, ascending).into())
    });
    ops.add("XlaVariadicSort", |op| {
        let inputs = op.input_list("inputs")?;
        let axis = op.const_axis("dimension", op.input("inputs")?.rank())?;
        Ok(op.hlo().sort(&inputs, axis, op.computation("comparator", &in_pairs(&inputs))?).into())
    });
}

fn tensors<'a>(op: &Op<'a>) -> Result<Vec<Tensor<'a>>> {
    op.values.iter().map(|value| op.tensor(value, "an input")).collect()
}

fn in_pairs(inputs: &[Tensor]) -> Vec<Dtype> {
    inputs.iter().flat_map(|input| [input.dtype(); 2]).collect()
}

/// The operands come first, and then as many initial values.
fn reduce(op: &Op) -> Lowered {
    let tensors = tensors(op)?;
    let (inputs, initial) = tensors.split_at(tensors.len() / 2);
    let dtypes: Vec<Dtype> = tensors.iter().map(|tensor| tensor.dtype()).collect();
    let axes = op.attr::<&[i64]>("dimensions_to_reduce")?.iter().map(|&axis| axis as usize);
    let reducer = op.computation("reducer", &dtypes)?;
    Ok(op.hlo().reduce(inputs, initial, &axes.collect::<Vec<_>>(), reducer).into())
}
