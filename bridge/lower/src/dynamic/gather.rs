//! The gather along one axis, which both the rules and the ops build on.

use tpubridge_hlo::IndexMap;

use crate::prelude::*;

/// Indices in a type that can hold any position.
pub fn as_index(indices: Tensor) -> Tensor {
    if indices.dtype().bits() < 32 { indices.convert(Dtype::S32) } else { indices }
}

/// Replaces `axis` of `params` with the axes of `indices`. The first `batch_dims` axes are shared.
pub fn gather_along<'b>(
    params: Tensor<'b>,
    indices: Tensor<'b>,
    axis: usize,
    batch_dims: usize,
) -> Result<Tensor<'b>> {
    require!(axis < params.rank(), "{params} has no axis {axis} to gather along");
    require!(
        batch_dims <= axis && indices.dims().starts_with(&params.dims()[..batch_dims]),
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
    // Sizes that are picked from a shape stay recognizable if they are sliced out.
    let is_shape = params.rank() == 1
        && params.dtype().is_integer()
        && params.count().max(indices.count()) <= 16;
    if let Some(known) = is_shape.then(|| indices.constant()).flatten() {
        let picked =
            known.iter().map(|index| params.at(0, index.to_i64().clamp(0, params.count() - 1)));
        return Ok(params.builder().stack(&picked.collect::<Vec<_>>(), 0).reshape(&dims));
    }
    let window = (batch_dims..axis).chain(dims.len() - after.len()..dims.len());
    let numbers = IndexMap {
        operand_batch: (0..batch_dims).collect(),
        indices_batch: (0..batch_dims).collect(),
        ..IndexMap::picking([axis], indices.rank(), window)
    };
    let sizes = [&vec![1; batch_dims], &before[batch_dims..], &[1], after].concat();
    Ok(params.gather(indices, numbers, &sizes))
}
