//! Ops whose results have sizes that depend on data. The input's size is the bound.

use tpubridge_hlo::{Direction, Element};

use super::scatter_rows;
use super::searches::sort_keys;
use super::window::{Span, Window};
use crate::dynamic::gather_along;
use crate::prelude::*;

pub fn register(ops: &mut Registry) {
    ops.add("Where", nonzero);
    ops.add_each(&["Unique", "UniqueV2", "UniqueWithCounts", "UniqueWithCountsV2"], unique);
    ops.add("ListDiff", list_diff);
    ops.add("XlaSetBound", |op| {
        let bound = op.const_int("bound")?;
        require!(bound >= 0, "`bound` can't be negative, but it is {bound}");
        Ok(op.scalar("input")?.min(bound).into())
    })
    .limits("a value above the bound becomes the bound");
    ops.add("XlaSetDynamicDimensionSize", |op| {
        let Bounded { data, mut sizes } = op.bounded("input")?;
        sizes[op.const_axis("dim_index", data.rank())?] = Size::of(op.scalar("size")?);
        Ok(Bounded::new(data, sizes).into())
    })
    .limits("a size above the bound becomes the bound");
    ops.add("XlaRemoveDynamicDimensionSize", |op| {
        let mut input = op.bounded("input")?;
        let axis = op.const_axis("dim_index", input.rank())?;
        (input.data, input.sizes[axis]) = (input.masked(&[axis], 0), input.data.dim(axis).into());
        Ok(input.into())
    })
    .limits("the axis takes the tightest bound that is known, and its padding is zeros");
    ops.add("DynamicPartition", partition)
        .limits("a row whose partition is out of range is dropped");
}

/// `positions` in the order of their `keys`, stably.
fn ordered_by<'b>(keys: Tensor<'b>, positions: Tensor<'b>) -> Tensor<'b> {
    let hlo = keys.builder();
    let params = [keys.dtype(), keys.dtype(), Dtype::S32, Dtype::S32];
    let less = hlo.computation(&params, |pair| vec![pair[0].compare_total(Direction::Lt, pair[1])]);
    hlo.sort(&[keys, positions], 0, less)[1]
}

fn count_of(flags: Tensor) -> Size {
    match flags.constant() {
        Some(known) => Size::Fixed(known.iter().filter(|flag| flag.to_bool()).count() as i64),
        None => Size::of(flags.convert(Dtype::S32).sum(&[0]).known_within(0, flags.count())),
    }
}

/// The positions at which the vector `flags` is true.
fn positions_of(flags: Tensor) -> Result<Bounded> {
    let (hlo, bound) = (flags.builder(), flags.count());
    ensure!(bound <= i32::MAX.into(), Unsupported, "{flags} is too large to select from");
    if let Some(known) = flags.constant() {
        let positions = (0..known.len()).filter(|&position| known.get(position).to_bool());
        return Ok(hlo.vector(Dtype::S32, positions).into());
    }
    let order = ordered_by((!flags).convert(Dtype::S32), hlo.iota(Dtype::S32, &[bound], 0));
    Ok(Bounded::new(order.known_within(0, bound - 1), [count_of(flags)]))
}

/// `picked`, whose elements are from `source`, with what is known of the range of those. It bounds
/// the sizes that are later made from them, as in the gradient of a partition.
fn within_range_of<'b>(source: Tensor<'b>, picked: Bounded<'b>) -> Bounded<'b> {
    let dtype = source.dtype();
    let Some(elements) = dtype.is_signed().then(|| source.known_elements()).flatten() else {
        return picked;
    };
    let ranges = elements.into_iter().map(|element: Element| element.range(dtype));
    let (low, high) = ranges.fold((0, 0), |(low, high), own| (own.0.min(low), own.1.max(high)));
    picked.map(|data| data.known_within(low as i64, high as i64))
}

/// The slices along `axis` at which the vector `flags` is true.
pub fn selected<'b>(tensor: &Bounded<'b>, axis: usize, flags: Tensor<'b>) -> Result<Bounded<'b>> {
    let flags = Bounded::new(flags, [tensor.sizes[axis]]).filled(false);
    Ok(within_range_of(tensor.data, tensor.gather(&positions_of(flags)?, axis, 0)?))
}

fn nonzero(op: &Op) -> Lowered {
    let flags = op.bounded("input")?.map(|input| input.convert(Dtype::Pred)).filled(false);
    let Bounded { data: mut rest, sizes } = positions_of(flags.flatten())?;
    let mut columns = vec![op.hlo().zeros(Dtype::S32, &[rest.count(), 0])];
    for (axis, &size) in flags.dims().iter().enumerate().rev() {
        columns.insert(0, if axis == 0 { rest } else { rest % size.max(1) }.insert_axis(1));
        rest = rest / size.max(1);
    }
    Ok(Bounded::new(op.hlo().concat(&columns, 1).convert(Dtype::S64), sizes).into())
}

fn list_diff(op: &Op) -> Lowered {
    let (x, y) = (op.bounded("x")?, op.bounded("y")?);
    require!(x.rank() == 1 && y.rank() == 1, "{x} and {y} must be vectors");
    let matches = Bounded::new(x.data.insert_axis(1).eq(y.data), [x.sizes[0], y.sizes[0]]);
    let absent = x.map(|_| !matches.filled(false).reduce(Binary::Or, &[1]));
    let (positions, dtype) = (positions_of(absent.filled(false))?, op.dtype_attr("out_idx")?);
    let kept = within_range_of(x.data, x.gather(&positions, 0, 0)?);
    Ok([kept, positions.map(|positions| positions.convert(dtype))].into())
}

/// For each row of a matrix, the position of the first row that equals it.
///
/// Stable sorts by each column in turn bring equal rows together, the first of them in front.
fn first_occurrences(rows: Tensor) -> Result<Tensor> {
    let hlo = rows.builder();
    let rows = match rows.dtype() {
        Dtype::Pred => rows.convert(Dtype::S32),
        dtype if dtype.is_complex() => hlo.concat(&[rows.real(), rows.imag()], 1),
        _ => rows,
    };
    let (keys, count) = (sort_keys(rows), rows.dim(0));
    let positions = hlo.iota(Dtype::S32, &[count], 0);
    let order = match keys.dim(1) {
        0 => positions,
        1 => ordered_by(keys.flatten(), positions),
        width => hlo.repeat(width, &[positions], |column, order| {
            let keys =
                gather_along(keys.dynamic_slice_axis(1, column, 1).flatten(), order[0], 0, 0);
            vec![keys.map_or(order[0], |keys| ordered_by(keys, order[0]))]
        })[0],
    };
    let sorted = gather_along(rows, order, 0, 0)?;
    let differs = sorted.ne(sorted.pad_axis(0, 0, 1, -1)).reduce(Binary::Or, &[1]);
    let run_starts = differs.select(positions, 0).cumulative(Binary::Maximum, 0);
    scatter_rows(positions, order, gather_along(order, run_starts, 0, 0)?, None)
}

fn unique(op: &Op) -> Lowered {
    let (hlo, x) = (op.hlo(), op.bounded("x")?);
    let axes =
        if op.name().ends_with("V2") { op.const_axes("axis", x.rank())? } else { Vec::new() };
    let axis = match axes[..] {
        [axis] => axis,
        [] if x.rank() == 1 => 0,
        _ => bail!(InvalidNode, "the input must be a vector, or else one axis must be given"),
    };
    // Padding comes last, so it is never the first occurrence of a real slice.
    let (slices, count) = (x.filled(0).move_axis(axis, 0), x.data.dim(axis));
    let first = first_occurrences(slices.reshape(&[count, slices.count() / count.max(1)]))?;
    let is_first = first.eq(hlo.iota(Dtype::S32, &[count], 0));
    let numbers = is_first.convert(Dtype::S32).cumulative(Binary::Add, 0) - 1;
    let numbers = gather_along(numbers, first, 0, 0)?.known_within(0, (count - 1).max(0));
    let numbers = Bounded::new(numbers.convert(op.dtype_attr("out_idx")?), [x.sizes[axis]]);
    let mut outputs = vec![selected(&x, axis, is_first)?, numbers.clone()];
    if op.name().contains("Counts") {
        let ones = numbers.map(|numbers| numbers.full_like(1));
        let counts = scatter_rows(numbers.data.zeros_like(), numbers, ones, Some(Binary::Add))?;
        outputs.push(Bounded::new(counts, [outputs[0].sizes[axis]]));
    }
    Ok(outputs.into())
}

/// The rows are sorted by partition once, and each output is a slice of them.
fn partition(op: &Op) -> Lowered {
    let (hlo, data, parts) = (op.hlo(), op.bounded("data")?, op.bounded("partitions")?);
    let (conformed, count) = (data.conform(&parts.sizes), op.attr::<i64>("num_partitions")?);
    let row = conformed.dims().strip_prefix(parts.data.dims());
    let row = row.ok_or_else(|| {
        error!(InvalidNode, "the shape of {data} must start with that of `partitions`, {parts}")
    })?;
    let keys = parts.filled(count).flatten();
    let keys = keys.lt(0).select(count, keys);
    let order = ordered_by(keys, hlo.iota(Dtype::S32, keys.dims(), 0));
    let sorted = gather_along(conformed.reshape(&[&[keys.count()], row].concat()), order, 0, 0)?;
    let mut first = Size::Fixed(0);
    let output = |number: i64| {
        let before = hlo.size();
        let span = Span { first, length: count_of(keys.eq(number)), stride: 1 };
        first = (first + span.length).min(keys.count());
        let rest = data.sizes[parts.rank()..].iter().map(|&size| Span::whole(size));
        let window = Window::new([span].into_iter().chain(rest).collect(), sorted.dims());
        let part = within_range_of(data.data, window.read(sorted));
        // The rest cost about as much each, and one attribute can ask for a million.
        op.executor.afford((hlo.size() - before) * (count - 1 - number) as usize)?;
        Ok(part)
    };
    Ok((0..count).map(output).collect::<Result<Vec<_>>>()?.into())
}
