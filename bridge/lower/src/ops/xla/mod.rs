//! The `Xla*` ops of one device, most of which stand for a single HLO instruction.

mod call_module;
mod indexing;
mod other;
mod products;
mod reductions;
mod tiles;

use tpubridge_hlo::WindowDim;

use crate::prelude::*;

pub fn register(ops: &mut Registry) {
    register!(ops, call_module, indexing, other, products, reductions, tiles);
}

/// An attribute that holds one of XLA's messages, serialized.
fn message<M: prost::Message + Default>(op: &Op, name: &str) -> Result<M> {
    M::decode(op.attr::<&[u8]>(name)?)
        .map_err(|fault| error!(InvalidNode, "the attribute `{name}` can't be read: {fault}"))
}

/// A compile-time input with one number for each of `rank` axes.
fn per_axis(op: &Op, name: &str, rank: usize) -> Result<Vec<i64>> {
    let values = op.const_ints(name)?;
    require!(values.len() == rank, "`{name}` needs {rank} values, but is {values:?}");
    Ok(values)
}

/// As [`per_axis`], where an empty input stands for ones.
fn per_axis_or_ones(op: &Op, name: &str, rank: usize) -> Result<Vec<i64>> {
    if op.input(name)?.count() == 0 { Ok(vec![1; rank]) } else { per_axis(op, name, rank) }
}

/// A window of `sizes`, moved by the inputs `window_strides` and `padding`. `dilations` names the
/// inputs that spread the operand and the window.
fn window(op: &Op, sizes: &[i64], dilations: Option<[&str; 2]>) -> Result<Vec<WindowDim>> {
    let rank = sizes.len();
    let strides = per_axis_or_ones(op, "window_strides", rank)?;
    let padding = match op.input("padding")?.dims() {
        [0, ..] => vec![0; 2 * rank],
        &[rows, 2] if rows == rank as i64 => op.constant("padding")?.to_i64s(),
        other => bail!(InvalidNode, "`padding` must have the shape [{rank}, 2], not {other:?}"),
    };
    let [base, own] = match dilations {
        Some([base, own]) => [per_axis_or_ones(op, base, rank)?, per_axis_or_ones(op, own, rank)?],
        None => [vec![1; rank], vec![1; rank]],
    };
    let along = |axis: usize| WindowDim {
        stride: strides[axis],
        low: padding[2 * axis],
        high: padding[2 * axis + 1],
        base_dilation: base[axis],
        window_dilation: own[axis],
        ..WindowDim::of_size(sizes[axis])
    };
    Ok((0..rank).map(along).collect())
}
