//! Reductions along axes.

use crate::prelude::*;

type Reduction = for<'b> fn(Tensor<'b>, &[usize]) -> Tensor<'b>;

pub fn register(ops: &mut Registry) {
    ops.add("All", |op| reduce(op, |x, axes| x.reduce(Binary::And, axes)));
    ops.add("Any", |op| reduce(op, |x, axes| x.reduce(Binary::Or, axes)));
    ops.add("EuclideanNorm", |op| reduce(op, euclidean_norm));
    ops.add("Max", |op| reduce(op, |x, axes| x.reduce(Binary::Maximum, axes)));
    ops.add("Mean", |op| reduce(op, mean));
    ops.add("Min", |op| reduce(op, |x, axes| x.reduce(Binary::Minimum, axes)));
    ops.add("Prod", |op| reduce(op, |x, axes| x.widened(|x| x.reduce(Binary::Multiply, axes))));
    ops.add("Sum", |op| reduce(op, |x, axes| x.sum(axes)));
    ops.add("ArgMax", |op| position(op, Binary::Maximum));
    ops.add("ArgMin", |op| position(op, Binary::Minimum));
}

fn reduce(op: &Op, reduction: Reduction) -> Lowered {
    let x = op.input("input")?;
    let mut axes = op.const_axes("reduction_indices", x.rank())?;
    axes.sort_unstable();
    if let Some(pair) = axes.windows(2).find(|pair| pair[0] == pair[1]) {
        bail!(InvalidNode, "`reduction_indices` lists the axis {} twice", pair[0]);
    }
    let result = reduction(x, &axes);
    if !op.attr::<bool>("keep_dims")? {
        return Ok(result.into());
    }
    let mut dims = x.dims().to_vec();
    axes.iter().for_each(|&axis| dims[axis] = 1);
    Ok(result.reshape(&dims).into())
}

/// Integers are summed in 64 bits, and the quotient is rounded toward zero.
fn mean<'b>(x: Tensor<'b>, axes: &[usize]) -> Tensor<'b> {
    if axes.is_empty() {
        return x;
    }
    let count = axes.iter().fold(1, |count, &axis| x.dim(axis).saturating_mul(count));
    let dtype = x.dtype();
    if !dtype.is_integer() {
        return x.widened(|x| x.sum(axes) / count);
    }
    let wide = if dtype.is_signed() { Dtype::S64 } else { Dtype::U64 };
    (x.convert(wide).sum(axes) / count.max(1)).convert(dtype)
}

fn euclidean_norm<'b>(x: Tensor<'b>, axes: &[usize]) -> Tensor<'b> {
    let dtype = x.dtype();
    let norm = if dtype.is_integer() {
        x.square().sum(axes).convert(Dtype::F64).sqrt()
    } else if dtype.is_complex() {
        (x.real().square() + x.imag().square()).sum(axes).sqrt()
    } else {
        x.convert(dtype.widened()).square().sum(axes).sqrt()
    };
    norm.convert(dtype)
}

fn position(op: &Op, extreme: Binary) -> Lowered {
    let x = op.input("input")?;
    let axis = op.const_axis("dimension", x.rank())?;
    require!(x.dim(axis) > 0, "the axis {axis} of {x} is empty");
    Ok(arg_extreme(x, axis, extreme).convert(op.dtype_attr("output_type")?).into())
}

/// The first position of the `Maximum` or `Minimum` along `axis`, in `s32` if that can hold it.
/// As in TensorFlow's kernel, NaN never wins.
pub fn arg_extreme(x: Tensor, axis: usize, extreme: Binary) -> Tensor {
    let (hlo, size) = (x.builder(), x.dim(axis));
    let mut x = if x.dtype() == Dtype::Pred { x.convert(Dtype::U8) } else { x };
    let worst = x.scalar_like(extreme.identity(x.dtype()));
    if x.dtype().is_float() {
        x = x.is_nan().select(worst, x);
    }
    let index = if size <= i32::MAX.into() { Dtype::S32 } else { Dtype::S64 };
    let better = hlo.computation(&[x.dtype(), index].repeat(2), |pairs| {
        let (a, i, b, j) = (pairs[0], pairs[1], pairs[2], pairs[3]);
        let first = if extreme == Binary::Maximum { a.gt(b) } else { a.lt(b) };
        vec![first.select(a, b), a.eq(b).select(i.min(j), first.select(i, j))]
    });
    let inputs = [x, hlo.iota(index, x.dims(), axis)];
    let found = hlo.reduce(&inputs, &[worst, hlo.scalar(index, 0)], &[axis], better)[1];
    found.known_within(0, (size - 1).max(0))
}
