//! Ranking and searching by value.

use crate::dynamic::gather_along;
use crate::ops::math::FunctionOfTwo;
use crate::prelude::*;

pub fn register(ops: &mut Registry) {
    ops.add("TopKV2", |op| {
        let k = op.scalar("k")?;
        // With no bound of its own, `k` takes that of the axis, which costs a whole sort.
        op.specialize_if_unbounded(k);
        let [values, positions] = greatest(&op.bounded("input")?, Size::of(k))?;
        let index_type = op.dtype_attr("index_type")?;
        Ok([values, positions.map(|positions| positions.convert(index_type))].into())
    });
    ops.add("ApproxTopK", approx_top_k).limits("the result is exact, and no faster than TopKV2");
    ops.add("NthElement", nth_element);
    ops.add("InTopK", |op| in_top_k(op, op.attr::<i64>("k")?.into()));
    ops.add("InTopKV2", |op| in_top_k(op, Size::of(op.scalar("k")?)));
    ops.add("LowerBound", |op| search(op, |element, value| element.lt(value)));
    ops.add("UpperBound", |op| search(op, |element, value| !value.lt(element)));
    ops.add("Bucketize", bucketize);
}

/// XLA sorts floats by their bits. With one zero and one NaN, values that are equal tie, and
/// nothing comes before minus infinity.
pub fn sort_keys(x: Tensor) -> Tensor {
    if x.dtype().is_float() { x.is_nan().select(f64::NAN, x.eq(0).select(0, x)) } else { x }
}

/// The `k` greatest along the last axis, and their positions. Ties go to the earlier.
fn greatest<'b>(input: &Bounded<'b>, k: Size<'b>) -> Result<[Bounded<'b>; 2]> {
    let Some((&size, outer)) = input.sizes.split_last() else {
        bail!(InvalidNode, "the input can't be a scalar");
    };
    let (low, high) = k.range();
    require!(
        high >= 0 && low <= size.bound(),
        "the last axis of {input} does not have {low} elements"
    );
    let sizes = [outer, &[k.clamp(0, size.bound())]].concat();
    let dims = Size::bounds(&sizes);
    let keys = sort_keys(input.masked(&[outer.len()], input.data.dtype().lowest()));
    let [values, positions] = match dims.contains(&0) {
        true => [keys.dtype(), Dtype::S32].map(|dtype| keys.builder().zeros(dtype, &dims)),
        false => keys.top_k(dims[outer.len()]),
    };
    let positions = positions.known_within(0, (size.bound() - 1).max(0));
    Ok([values, positions].map(|data| Bounded { data, sizes: sizes.clone() }))
}

fn approx_top_k(op: &Op) -> Lowered {
    let mut input = op.bounded("input")?;
    let (rank, axis) = (input.rank(), axis_in(op.attr("reduction_dimension")?, input.rank())?);
    let mut k = op.attr("k")?;

    if !op.attr::<bool>("aggregate_to_topk")? {
        input = op.fixed_along(&input, &[axis], "input")?;
        k = candidates(op, k, input.data.dim(axis), rank)?;
    }
    let is_max: bool = op.attr("is_max_k")?;
    let signed = |x| if is_max { x } else { std::ops::Neg::neg(x) };
    let mut order = input.data.axes();
    order.swap(axis, rank - 1);
    let [values, positions] = greatest(&input.map(signed).transpose(&order), k.into())?;
    Ok([values.map(signed).transpose(&order), positions.transpose(&order)].into())
}

/// How many candidates XLA keeps when it does not aggregate: whole tiles, halved in number for as
/// long as the expected recall, `exp((1 - k) / candidates)`, stays above the target.
fn candidates(op: &Op, k: i64, size: i64, rank: usize) -> Result<i64> {
    let (tile, recall) = (if rank == 1 { 1024 } else { 128 }, op.attr::<f32>("recall_target")?);
    require!(
        recall > 0.0 && recall <= 1.0,
        "`recall_target` must be in (0, 1], but it is {recall}"
    );
    if size <= tile || k == 1 {
        return Ok(size.min(tile));
    }
    if recall == 1.0 {
        return Ok(size);
    }
    let needed = (((1.0 - k as f64) / f64::from(recall).ln()) as i64).clamp(tile, size);
    let halvings = (op.attr::<i64>("reduction_input_size_override")?.max(size) / needed).ilog2();
    Ok(if halvings == 0 { size } else { ((((size - 1) / tile) >> halvings) + 1) * tile })
}

fn nth_element(op: &Op) -> Lowered {
    let (input, n) = (op.ranked_at_least("input", 1)?, op.const_int("n")?);
    let (axis, size) = (input.rank() - 1, input.dim(input.rank() - 1));
    require!((0..size).contains(&n), "the last axis of {input} has no position {n}");
    let from_top = if op.attr("reverse")? { n } else { size - 1 - n };
    Ok(greatest(&input.into(), (from_top + 1).into())?[0].data.at(axis, from_top).into())
}

/// A row with a score that is not finite, or a target out of range, gives false.
fn in_top_k<'a>(op: &Op<'a>, k: Size<'a>) -> Lowered {
    let (hlo, scores, targets) = (op.hlo(), op.bounded("predictions")?, op.bounded("targets")?);
    let rows = scores.sizes.get(..1).unwrap_or_default();
    let chosen = targets.conform(rows);
    let fits = scores.rank() == 2 && chosen.dims() == Size::bounds(rows);
    require!(fits, "the predictions {scores} must have a row for each of the targets {targets}");
    let (data, dims) = (scores.masked(&[1], f32::MIN), scores.data.dims());
    let is_target = hlo.iota(chosen.dtype(), dims, 1).eq(chosen.insert_axis(1));
    let better =
        data.gt(is_target.select(data, 0).sum(&[1]).insert_axis(1)).convert(Dtype::S32).sum(&[1]);
    let in_range = chosen.ge(0) & chosen.lt(scores.sizes[1].scalar(hlo, chosen.dtype()));
    let is_valid = in_range & data.is_finite().reduce(Binary::And, &[1]);
    Ok(Bounded { data: is_valid & better.lt(k.scalar(hlo, Dtype::S32)), sizes: rows.to_vec() }
        .into())
}

/// For each of `values`, how many of the first `length` elements in its row of `sorted` precede it.
fn ranks<'b>(
    sorted: Tensor<'b>,
    length: Size<'b>,
    values: Tensor<'b>,
    precedes: FunctionOfTwo,
) -> Result<Tensor<'b>> {
    /// Up to this many elements, comparing with all is cheaper than the gathers of a bisection.
    const SHORT: i64 = 1024;
    let (hlo, bound) = (sorted.builder(), sorted.dim(1));
    if bound <= SHORT {
        let dims = [values.dim(0), values.dim(1), bound];
        let before =
            precedes(sorted.broadcast_in(&dims, &[0, 2]), values.broadcast_in(&dims, &[0, 1]));
        let before = Bounded::new(before, [dims[0].into(), dims[1].into(), length]);
        return Ok(before.filled(false).convert(Dtype::S32).sum(&[2]));
    }
    let mut count = hlo.zeros(Dtype::S32, values.dims());
    for bit in (0..=bound.ilog2()).rev() {
        let more = count + (1_i64 << bit);
        let holds = precedes(gather_along(sorted, more - 1, 1, 1)?, values);
        count = (holds & more.le(length.scalar(hlo, Dtype::S32))).select(more, count);
    }
    Ok(count)
}

fn search(op: &Op, precedes: FunctionOfTwo) -> Lowered {
    let (sorted, values) = (op.bounded("sorted_inputs")?, op.bounded("values")?);
    let rows = sorted.conform(values.sizes.get(..1).unwrap_or_default());
    let fits = sorted.rank() == 2 && values.rank() == 2 && rows.dim(0) == values.data.dim(0);
    require!(fits, "{sorted} and {values} must be matrices with the same number of rows");
    let found = ranks(rows, sorted.sizes[1], values.data, precedes)?.known_within(0, rows.dim(1));
    Ok(Bounded { data: found.convert(op.dtype_attr("out_type")?), ..values }.into())
}

fn bucketize(op: &Op) -> Lowered {
    let (input, boundaries) = (op.bounded("input")?, op.attr::<&[f32]>("boundaries")?);
    require!(boundaries.is_sorted(), "`boundaries` must be sorted");
    // The kernel compares integers as `f32`.
    let dtype = if input.data.dtype() == Dtype::F64 { Dtype::F64 } else { Dtype::F32 };
    let sorted = op.hlo().vector(dtype, boundaries.iter().copied()).insert_axis(0);
    let values = input.data.convert(dtype).flatten().insert_axis(0);
    let found =
        ranks(sorted, sorted.count().into(), values, |boundary, value| !value.lt(boundary))?;
    Ok(input.map(|data| found.known_within(0, sorted.count()).reshape(data.dims())).into())
}
