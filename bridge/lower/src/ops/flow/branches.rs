//! `If` and `Case`.

use tpubridge_graph::{Function, FunctionRef};
use tpubridge_proto::tensorflow::NameAttrList;

use crate::prelude::*;
use crate::value::form::{Constants, Form, Packed};

pub fn register(ops: &mut Registry) {
    for name in ["If", "StatelessIf", "XlaIf"] {
        ops.add(name, if_else).takes_any_value().limits(SAME_RANK);
    }
    for name in ["Case", "StatelessCase"] {
        ops.add(name, case).takes_any_value().limits(SAME_RANK);
    }
    ops.add("ToBool", |op| Ok(truth(op, op.value("input")?)?.into())).takes_any_value();
    ops.add("DeviceIndex", device_index);
    ops.add("FakeParam", |_| Ok(Value::Absent.into()));
}

const SAME_RANK: &str = "each result has one rank in all branches";

/// TensorFlow's truth: a scalar is true unless zero, and any other tensor unless empty.
pub(super) fn truth<'a>(op: &Op<'a>, value: &Value) -> Result<Tensor<'a>> {
    let (data, sizes) = value
        .parts(op.hlo())
        .ok_or_else(|| error!(Unsupported, "the condition is {}", value.describe(op.hlo())))?;
    if data.rank() == 0 {
        return Ok(data.convert(Dtype::Pred));
    }
    let filled = op.hlo().scalar(Dtype::Pred, data.count() > 0);
    Ok(sizes.into_iter().flatten().fold(filled, |filled, size| filled & size.gt(0)))
}

fn if_else(op: &Op) -> Lowered {
    let branches = [op.function_attr("then_branch")?, op.function_attr("else_branch")?];
    choose(op, truth(op, op.value("cond")?)?, &branches)
}

fn case(op: &Op) -> Lowered {
    let function = |named: FunctionRef| op.executor.library.get(&named.name);
    let branches: Vec<&Function> =
        op.attr::<&[NameAttrList]>("branches")?.iter().map(function).collect::<Result<_>>()?;
    require!(!branches.is_empty(), "there are no branches");
    choose(op, op.scalar("branch_index")?, &branches)
}

/// Lowers the branch that `selector` picks, or else a conditional over all of them.
fn choose<'a>(op: &Op<'a>, selector: Tensor<'a>, branches: &[&'a Function]) -> Lowered {
    let (executor, hlo, args) = (op.executor, op.hlo(), &op.values[1..]);
    let mut decided = selector.constant();
    if decided.is_none() && branches.iter().any(|branch| executor.environment.steps_through(branch))
    {
        decided = Some(executor.environment.observe(executor, selector)?);
    }
    let last = branches.len() - 1;
    let position = decided.map(|value| match value.dtype() {
        Dtype::Pred => usize::from(!value.get(0).to_bool()),
        _ => usize::try_from(value.get(0).to_i64()).map_or(last, |position| position.min(last)),
    });
    if let Some(position) = position.or((last == 0).then_some(0)) {
        return Ok(op.call(branches[position], args)?.into());
    }

    // Each branch's results, followed by the cells as it leaves them.
    let before = executor.cells();
    let (mut regions, mut ends, mut counts) = (Vec::new(), Vec::new(), Vec::new());
    for &branch in branches {
        let region = hlo.new_region();
        let results = hlo.within(region, || op.call(branch, args));
        let cells = executor.replace_cells(before.clone());
        let results = results?;
        counts.push(results.len());
        ends.push([results, cells].concat());
        regions.push(region);
    }
    require!(
        counts.iter().all(|&count| count == counts[0]),
        "the branches return {counts:?} results"
    );

    let mut merged: Vec<Result<Value, Form>> = Vec::new();
    let mut leaves = vec![Vec::new(); branches.len()];
    for place in 0..ends[last].len() {
        let values: Vec<&Value> =
            ends.iter().map(|end| end.get(place).unwrap_or(&Value::Absent)).collect();
        let faults: Vec<_> = values.iter().filter_map(|value| value.fault()).collect();
        if !faults.is_empty() {
            merged.push(Ok(Value::Opaque(executor.faults.borrow_mut().add(None, faults))));
        } else if values.iter().all(|value| value == &values[0]) {
            merged.push(Ok(values[0].clone()));
        } else {
            let packed: Vec<Packed> =
                values.iter().map(|value| value.pack(hlo, Constants::All)).collect();
            let form = packed.iter().try_fold(Form::Absent, |form, each| form.join(&each.form))?;
            for ((each, &region), leaves) in packed.into_iter().zip(&regions).zip(&mut leaves) {
                leaves.extend(hlo.within(region, || each.padded(hlo, &form, &[])));
            }
            merged.push(Err(form));
        }
    }
    let close = |(&region, leaves): (_, &Vec<Tensor>)| hlo.close(region, &[], leaves);
    let computations: Vec<_> = regions.iter().zip(&leaves).map(close).collect();
    let mut chosen = hlo.conditional(selector, &computations).into_iter();
    let unpack = |each: Result<_, Form>| each.unwrap_or_else(|form| form.unpack(hlo, &mut chosen));
    let mut results: Vec<Value> = merged.into_iter().map(unpack).collect();
    executor.replace_cells(results.split_off(counts[0]));
    Ok(results.into())
}

/// The position of the default branch. It computes the same as those for particular devices, in
/// ordinary ops.
fn device_index(op: &Op) -> Lowered {
    Ok(op.hlo().scalar(Dtype::S32, op.attr::<Vec<&str>>("device_names")?.len()).into())
}
