//! Rules for ops that fold along axes that are inputs.

use tpubridge_hlo::Scalar;

use super::Wrapped;
use crate::prelude::*;

/// The value that leaves the op's result alone.
fn identity(op: &Op, dtype: Dtype) -> Scalar {
    match op.name() {
        "All" | "Prod" | "Cumprod" => 1.into(),
        "Max" | "ArgMax" | "CumulativeLogsumexp" => dtype.lowest(),
        "Min" | "ArgMin" => dtype.highest(),
        _ => 0.into(),
    }
}

fn folded<'a>(wrapped: &Wrapped<'_, 'a>, x: &Bounded<'a>, axes: &[usize]) -> Result<Tensor<'a>> {
    Ok(wrapped.on(&[x.masked(axes, identity(wrapped.op, x.data.dtype()))])?[0])
}

/// The sizes that are left of `x` when `axes` are folded.
fn remaining<'b>(x: &Bounded<'b>, axes: &[usize], keep_dims: bool) -> Vec<Size<'b>> {
    let size = |axis| {
        if axes.contains(&axis) { keep_dims.then_some(1.into()) } else { Some(x.sizes[axis]) }
    };
    (0..x.rank()).filter_map(size).collect()
}

pub fn reduce(wrapped: &Wrapped) -> Lowered {
    let op = wrapped.op;
    let (x, listed) = (op.bounded("input")?, op.bounded("reduction_indices")?);
    let keep_dims = op.attr("keep_dims")?;
    if op.name() == "Sum" && keep_dims && !listed.is_static() {
        return Ok(sum_where_listed(x, &listed).into());
    }
    let axes = op.const_axes("reduction_indices", x.rank())?;
    let mut data = folded(wrapped, &x, &axes)?;
    let count = Size::product(&axes.iter().map(|&axis| x.sizes[axis]).collect::<Vec<_>>());
    if let ("Mean", Size::Varying(count)) = (op.name(), count) {
        data = mean(x.masked(&axes, 0), &axes, count).reshape(data.dims());
    }
    Ok(Bounded::new(data, remaining(&x, &axes, keep_dims)).into())
}

/// In the precision of the static lowering.
fn mean<'b>(masked: Tensor<'b>, axes: &[usize], count: Tensor<'b>) -> Tensor<'b> {
    let (wide, count) = match masked.dtype() {
        dtype if dtype.is_signed() => (Dtype::S64, count.max(1)),
        dtype if dtype.is_unsigned() => (Dtype::U64, count.max(1)),
        dtype => (dtype.widened(), count),
    };
    (masked.convert(wide).sum(axes) / count.convert(wide.real()).convert(wide))
        .convert(masked.dtype())
}

/// A sum whose axes are decided at run time: the gradient of an operand that may have broadcast.
fn sum_where_listed<'b>(mut x: Bounded<'b>, listed: &Bounded<'b>) -> Bounded<'b> {
    let (rank, listed) = (x.rank(), listed.filled(x.rank()));
    for axis in 0..rank {
        let names_axis = listed.eq(axis) | listed.eq(axis as i64 - rank as i64);
        let is_listed = names_axis.reduce(Binary::Or, &listed.axes());
        if is_listed.constant().is_some_and(|known| !known.get(0).to_bool()) {
            continue;
        }
        let total = x.masked(&[axis], 0).sum(&[axis]).insert_axis(axis);
        let whole = x.data.pad_axis(0, axis, 0, i64::from(x.data.dim(axis) == 0));
        x.sizes[axis] = Size::select(is_listed, 1.into(), x.sizes[axis]);
        x = Bounded::new(is_listed.select(total, whole), x.sizes);
    }
    x
}

/// Padding ties with the worst value at most, and the earlier position wins a tie.
pub fn position(wrapped: &Wrapped) -> Lowered {
    let x = wrapped.op.bounded("input")?;
    let axes = [wrapped.op.const_axis("dimension", x.rank())?];
    Ok(Bounded::new(folded(wrapped, &x, &axes)?, remaining(&x, &axes, false)).into())
}

pub fn scan(wrapped: &Wrapped) -> Lowered {
    let x = wrapped.op.bounded("x")?;
    let axes = [wrapped.op.const_axis("axis", x.rank())?];
    Ok(Bounded::new(folded(wrapped, &x, &axes)?, x.sizes).into())
}
