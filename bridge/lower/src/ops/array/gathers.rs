//! Reading at indices that are data.

use tpubridge_hlo::xla::GatherDimensionNumbers;

use crate::prelude::*;

const CLAMPS: &str = "an index out of range is clamped";

pub fn register(ops: &mut Registry) {
    ops.add("Gather", |op| {
        Ok(gather_along(op.input("params")?, op.input("indices")?, 0, 0)?.into())
    })
    .limits(CLAMPS);
    ops.add("GatherV2", |op| {
        let (params, indices) = (op.input("params")?, op.input("indices")?);
        let (axis, batch_dims) = gather_axes(op, params.rank(), indices.rank())?;
        Ok(gather_along(params, indices, axis, batch_dims)?.into())
    })
    .limits(CLAMPS);
    ops.add("GatherNd", gather_nd_op).limits(CLAMPS);
}

/// Indices in a type that can hold any position.
pub fn as_index(indices: Tensor) -> Tensor {
    if indices.dtype().bits() < 32 { indices.convert(Dtype::S32) } else { indices }
}

/// The axis and the number of batch axes of a `GatherV2`.
pub fn gather_axes(op: &Op, params_rank: usize, indices_rank: usize) -> Result<(usize, usize)> {
    let batch_dims = match op.attr::<i64>("batch_dims")? {
        count if count < 0 => axis_in(count, indices_rank)?,
        count => count as usize,
    };
    Ok((op.const_axis("axis", params_rank)?, batch_dims))
}

/// Replaces `axis` of `params` with the axes of `indices`. The first `batch_dims` axes are shared.
pub fn gather_along<'b>(
    params: Tensor<'b>,
    indices: Tensor<'b>,
    axis: usize,
    batch_dims: usize,
) -> Result<Tensor<'b>> {
    ensure!(axis < params.rank(), InvalidNode, "{params} has no axis {axis} to gather along");
    ensure!(
        batch_dims <= axis && indices.dims().starts_with(&params.dims()[..batch_dims]),
        InvalidNode,
        "{params} and {indices} do not share {batch_dims} batch axes before axis {axis}"
    );
    let (before, after) = (&params.dims()[..axis], &params.dims()[axis + 1..]);
    let dims = [before, &indices.dims()[batch_dims..], after].concat();
    if params.count() == 0 || indices.count() == 0 {
        return Ok(params.builder().zeros(params.dtype(), &dims));
    }
    let indices = as_index(indices);
    if indices.rank() == 0 {
        return Ok(params.dynamic_slice_axis(axis, indices, 1).reshape(&dims));
    }
    let window = (batch_dims..axis).chain(dims.len() - after.len()..dims.len());
    let batch: Vec<i64> = (0..batch_dims as i64).collect();
    let numbers = GatherDimensionNumbers {
        offset_dims: window.map(|axis| axis as i64).collect(),
        collapsed_slice_dims: vec![axis as i64],
        start_index_map: vec![axis as i64],
        index_vector_dim: indices.rank() as i64,
        operand_batching_dims: batch.clone(),
        start_indices_batching_dims: batch,
    };
    let sizes = [&vec![1; batch_dims], &before[batch_dims..], &[1], after].concat();
    Ok(params.gather(indices, numbers, &sizes))
}

/// For `indices` whose last axis holds positions in the first axes of `tensor`: the number of
/// those axes, and the shape of all the slices that they select.
pub fn indexed_slices(tensor: Tensor, indices: Tensor) -> Result<(usize, Vec<i64>)> {
    match indices.dims().split_last() {
        Some((&depth, outer)) if depth <= tensor.rank() as i64 => {
            Ok((depth as usize, [outer, &tensor.dims()[depth as usize..]].concat()))
        }
        _ => bail!(
            InvalidNode,
            "the last axis of the indices {indices} must be no longer than the rank of {tensor}"
        ),
    }
}

pub fn gather_nd<'b>(params: Tensor<'b>, indices: Tensor<'b>) -> Result<Tensor<'b>> {
    let (depth, dims) = indexed_slices(params, indices)?;
    if depth == 0 {
        return Ok(params.broadcast_to(&dims));
    }
    if params.count() == 0 || indices.count() == 0 {
        return Ok(params.builder().zeros(params.dtype(), &dims));
    }
    let outer = indices.rank() as i64 - 1;
    let numbers = GatherDimensionNumbers {
        offset_dims: (outer..dims.len() as i64).collect(),
        collapsed_slice_dims: (0..depth as i64).collect(),
        start_index_map: (0..depth as i64).collect(),
        index_vector_dim: outer,
        ..GatherDimensionNumbers::default()
    };
    let sizes = [&vec![1; depth], &params.dims()[depth..]].concat();
    Ok(params.gather(as_index(indices), numbers, &sizes))
}

fn gather_nd_op(op: &Op) -> Lowered {
    let (params, indices) = (op.ranked_at_least("params", 1)?, as_index(op.input("indices")?));
    let slices = gather_nd(params, indices)?;
    if op.attr::<&str>("bad_indices_policy")? != "IGNORE" {
        return Ok(slices.into());
    }
    let last = indices.rank() - 1;
    let sizes =
        op.hlo().vector(indices.dtype(), params.dims()[..indices.dim(last) as usize].to_vec());
    let inside = (indices.ge(0) & indices.lt(sizes)).reduce(Binary::And, &[last]);
    Ok(inside.broadcast_in(slices.dims(), &inside.axes()).select(slices, 0).into())
}
