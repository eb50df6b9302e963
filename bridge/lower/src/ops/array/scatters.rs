//! Writing and accumulating at indices that are data.

use tpubridge_hlo::xla::ScatterDimensionNumbers;

use super::gathers::{as_index, indexed_slices};
use crate::prelude::*;

pub const SKIPS: &str = "an index out of range is skipped";

pub fn register(ops: &mut Registry) {
    ops.add("ScatterNd", |op| {
        let updates = op.input("updates")?;
        let zeros = op.hlo().zeros(updates.dtype(), &op.const_dims("shape")?);
        Ok(scatter_nd(zeros, positions(op)?, updates, Some(Binary::Add))?.into())
    })
    .limits(SKIPS);
    for (name, combine) in [
        ("TensorScatterUpdate", None),
        ("TensorScatterAdd", Some(Binary::Add)),
        ("TensorScatterSub", Some(Binary::Subtract)),
        ("TensorScatterMax", Some(Binary::Maximum)),
        ("TensorScatterMin", Some(Binary::Minimum)),
    ] {
        ops.add(name, move |op| {
            Ok(scatter_nd(op.input("tensor")?, positions(op)?, op.input("updates")?, combine)?
                .into())
        })
        .limits(SKIPS);
    }
    ops.add("SparseToDense", sparse_to_dense)
        .limits("indices are not validated; one out of range is skipped");
    for name in ["DynamicStitch", "ParallelDynamicStitch"] {
        ops.add(name, dynamic_stitch);
    }
}

/// The kernels read a vector of indices as that many positions along the first axis, where the
/// updates agree.
pub fn positions<'a>(op: &Op<'a>) -> Result<Tensor<'a>> {
    let (indices, updates) = (op.input("indices")?, op.input("updates")?);
    let are_rows = indices.rank() == 1 && updates.dims().starts_with(indices.dims());
    Ok(if are_rows { indices.insert_axis(1) } else { indices })
}

/// Writes `updates` at the positions along the last axis of `indices`, or combines them with what
/// is there as `combine(old, update)`. Positions out of range are skipped.
pub fn scatter_nd<'b>(
    tensor: Tensor<'b>,
    indices: Tensor<'b>,
    updates: Tensor<'b>,
    combine: Option<Binary>,
) -> Result<Tensor<'b>> {
    let (hlo, dtype) = (tensor.builder(), tensor.dtype());
    let (depth, dims) = indexed_slices(tensor, indices)?;
    if indices.count() == 0 && updates.count() == 0 {
        return Ok(tensor);
    }
    ensure!(
        updates.dims() == dims,
        InvalidNode,
        "the updates must have the shape {dims:?}, but they are {updates}"
    );
    if depth == 0 {
        let first = hlo.zeros(Dtype::S32, &indices.dims()[..indices.rank() - 1]);
        return Ok(scatter_rows(tensor.insert_axis(0), first, updates, combine)?.at(0, 0));
    }
    if tensor.count() == 0 {
        return Ok(tensor);
    }
    let combine = match (combine, dtype) {
        (None, _) => hlo.computation(&[dtype; 2], |pair| vec![pair[1]]),
        (Some(Binary::Add | Binary::Maximum), Dtype::Pred) => hlo.reducer(Binary::Or, dtype),
        (Some(Binary::Minimum), Dtype::Pred) => hlo.reducer(Binary::And, dtype),
        (Some(combine), _) => hlo.reducer(combine, dtype),
    };
    let outer = indices.rank() as i64 - 1;
    let numbers = ScatterDimensionNumbers {
        update_window_dims: (outer..dims.len() as i64).collect(),
        inserted_window_dims: (0..depth as i64).collect(),
        scatter_dims_to_operand_dims: (0..depth as i64).collect(),
        index_vector_dim: outer,
        ..ScatterDimensionNumbers::default()
    };
    Ok(tensor.scatter(as_index(indices), updates, numbers, combine))
}

/// As [`scatter_nd`], where each of `indices` is a position along the first axis.
pub fn scatter_rows<'b>(
    tensor: Tensor<'b>,
    indices: Tensor<'b>,
    updates: Tensor<'b>,
    combine: Option<Binary>,
) -> Result<Tensor<'b>> {
    scatter_nd(tensor, indices.insert_axis(indices.rank()), updates, combine)
}

fn sparse_to_dense(op: &Op) -> Lowered {
    let (indices, dims) = (op.input("sparse_indices")?, op.const_dims("output_shape")?);
    let indices = if indices.rank() < 2 { indices.reshape(&[indices.count(), 1]) } else { indices };
    ensure!(
        indices.dims()[1..] == [dims.len() as i64],
        InvalidNode,
        "`sparse_indices` must hold positions in the shape {dims:?}"
    );
    let values = op.input("sparse_values")?;
    let values = if values.rank() == 0 { values.broadcast_to(&[indices.dim(0)]) } else { values };
    Ok(scatter_nd(op.scalar("default_value")?.broadcast_to(&dims), indices, values, None)?.into())
}

fn dynamic_stitch(op: &Op) -> Lowered {
    let (hlo, mut indices, mut rows) = (op.hlo(), Vec::new(), Vec::new());
    for (positions, data) in op.input_list("indices")?.into_iter().zip(op.input_list("data")?) {
        let row = data.dims().strip_prefix(positions.dims());
        let row = row.ok_or_else(|| {
            error!(
                InvalidNode,
                "the shape of {data} must start with that of its indices, {positions}"
            )
        })?;
        indices.push(positions.flatten());
        rows.push(data.reshape(&[&[positions.count()], row].concat()));
    }
    let (indices, rows) = (hlo.concat(&indices, 0), hlo.concat(&rows, 0));
    let known = op.demand(indices, "indices")?.to_i64s();
    ensure!(known.iter().all(|&index| index >= 0), InvalidNode, "an index is negative");
    let count = known.into_iter().max().map_or(0, |last| last + 1);
    Ok(stitched(indices, rows, count)?.into())
}

/// `count` rows, each the last of `rows` whose index names it, or else zeros. A scatter of the
/// rows themselves would leave open which of two wins.
pub fn stitched<'b>(indices: Tensor<'b>, rows: Tensor<'b>, count: i64) -> Result<Tensor<'b>> {
    let hlo = rows.builder();
    let numbers = hlo.iota(Dtype::S32, indices.dims(), 0) + 1;
    let last =
        scatter_rows(hlo.zeros(Dtype::S32, &[count]), indices, numbers, Some(Binary::Maximum))?;
    let last = last.constant().map_or(last, |known| hlo.constant(known));
    super::gather_along(rows.pad_axis(0, 0, 1, 0), last, 0, 0)
}
