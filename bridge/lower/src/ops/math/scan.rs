//! Running sums and products.

use tpubridge_hlo::WindowDim;

use super::FunctionOfTwo;
use crate::prelude::*;

pub fn register(ops: &mut Registry) {
    ops.add("Cumsum", |op| scan(op, 0.0, |a, b| a + b));
    ops.add("Cumprod", |op| scan(op, 1.0, |a, b| a * b));
    ops.add("CumulativeLogsumexp", |op| scan(op, f64::NEG_INFINITY, log_add_exp));
}

fn log_add_exp<'b>(a: Tensor<'b>, b: Tensor<'b>) -> Tensor<'b> {
    let (low, high) = (a.min(b), a.max(b));
    high.is_finite().select(high + (low - high).exp().log1p(), high)
}

/// A window as long as the axis, padded on one side, is the form that XLA turns into a scan.
fn scan(op: &Op, identity: f64, combine: FunctionOfTwo) -> Lowered {
    let (hlo, x) = (op.hlo(), op.input("x")?);
    let axis = op.const_axis("axis", x.rank())?;
    if x.count() == 0 {
        return Ok(x.into());
    }
    let size = x.dim(axis);
    let (reverse, exclusive): (bool, bool) = (op.attr("reverse")?, op.attr("exclusive")?);
    let mut window = vec![WindowDim::of_size(1); x.rank()];
    let (low, high) = if reverse { (0, size - 1) } else { (size - 1, 0) };
    window[axis] = WindowDim { low, high, ..WindowDim::of_size(size) };
    let shift = if reverse { -i64::from(exclusive) } else { i64::from(exclusive) };
    let result = x.widened(|x| {
        let reducer = hlo.computation(&[x.dtype(); 2], |pair| vec![combine(pair[0], pair[1])]);
        let shifted = x.pad_axis(identity, axis, shift, -shift);
        hlo.reduce_window(&[shifted], &[x.scalar_like(identity)], &window, reducer)[0]
    });
    Ok(result.into())
}
