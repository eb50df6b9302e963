//! Optionals, in which a branch hands its intermediate values to its gradient.

use crate::prelude::*;
use crate::value::form::{Constants, Form};
use crate::value::{Alternative, MadeAt};

pub fn register(ops: &mut Registry) {
    ops.add("OptionalNone", |_| Ok(Value::Optional([].into()).into()));
    ops.add("OptionalFromValue", from_value).takes_any_value();
    ops.add("OptionalHasValue", has_value);
    ops.add("OptionalGetValue", get_value).limits("an empty optional gives zeros");
}

fn from_value(op: &Op) -> Lowered {
    let source =
        MadeAt { summed: false, function: op.function.name.clone(), node: op.node.name.clone() };
    let present = op.hlo().scalar(Dtype::S32, 1).id();
    Ok(Value::Optional([Alternative { source, present, items: op.values.to_vec() }].into()).into())
}

fn alternatives<'a>(op: &Op<'a>) -> Result<&'a [Alternative]> {
    match op.value("optional")? {
        Value::Optional(alternatives) => Ok(alternatives),
        Value::Absent => Ok(&[]),
        other => bail!(InvalidNode, "`optional` is {}", other.describe(op.hlo())),
    }
}

fn has_value(op: &Op) -> Lowered {
    let present = alternatives(op)?.iter().map(|each| op.hlo().tensor(each.present).gt(0));
    Ok(present.fold(op.hlo().scalar(Dtype::Pred, false), |any, present| any | present).into())
}

fn get_value(op: &Op) -> Lowered {
    let (types, shapes): (Vec<DataType>, Vec<PartialShape>) =
        (op.attr("output_types")?, op.attr("output_shapes")?);
    require!(types.len() == shapes.len(), "`output_types` and `output_shapes` differ in length");
    let (hlo, all) = (op.hlo(), alternatives(op)?);
    let fits = |each: &&Alternative| {
        each.items.len() == types.len()
            && (0..types.len()).all(|at| could_be(hlo, &each.items[at], types[at], &shapes[at]))
    };
    let mut candidates: Vec<&Alternative> = all.iter().filter(fits).collect();
    let is_forward = |each: &&Alternative| is_gradient_of(op, &each.source.function);
    if all.iter().all(|each| !each.source.summed) && candidates.iter().any(is_forward) {
        candidates.retain(is_forward);
    }
    let item = |at: usize| match candidates[..] {
        [only] => Ok(only.items[at].clone()),
        // The forward branch is never taken, so this one is not either, but it must have shapes.
        [] => {
            let known = Dtype::from_tensorflow(types[at]).zip(shapes[at].known());
            Ok(known.map_or(Value::Absent, |(dtype, dims)| hlo.zeros(dtype, dims).into()))
        }
        _ => whichever_is_present(hlo, &candidates, at),
    };
    Ok((0..types.len()).map(item).collect::<Result<Vec<_>>>()?.into())
}

fn could_be(hlo: &Builder, value: &Value, dtype: DataType, shape: &PartialShape) -> bool {
    let Some((data, sizes)) = value.parts(hlo) else {
        return value.fault().is_some() || Dtype::from_tensorflow(dtype).is_none();
    };
    let dims = data.dims().iter().zip(sizes).map(|(&bound, size)| size.map_or(bound, |_| -1));
    Dtype::from_tensorflow(dtype) == Some(data.dtype())
        && shape.merge(&PartialShape(Some(dims.collect()))).is_some()
}

/// TensorFlow names the gradient of the branch `f` as `f_grad_N`, and adds `_rewritten` to either
/// when it gives it more results.
fn is_gradient_of(op: &Op, forward: &str) -> bool {
    let (own, forward) =
        (op.function.name.replace("_rewritten", ""), forward.replace("_rewritten", ""));
    let number = own.strip_prefix(&forward).and_then(|rest| rest.strip_prefix("_grad_"));
    number.is_some_and(|number| number.bytes().all(|digit| digit.is_ascii_digit()))
}

/// Item `at` of the alternative that is present at run time, or the sum if several are.
fn whichever_is_present(hlo: &Builder, candidates: &[&Alternative], at: usize) -> Result<Value> {
    let packed: Vec<_> =
        candidates.iter().map(|each| each.items[at].pack(hlo, Constants::None)).collect();
    let form = packed.iter().try_fold(Form::Absent, |form, each| form.join(&each.form))?.variable();
    let masked = packed.into_iter().zip(candidates).map(|(item, each)| {
        let present = hlo.tensor(each.present).gt(0);
        let leaves = item.padded(hlo, &form, &[]).into_iter();
        form.unpack(hlo, &mut leaves.map(|leaf| present.select(leaf, 0)))
    });
    super::add_variants(hlo, &masked.collect::<Vec<_>>())
}
