//! Maximum and average pooling, with first and second gradients.

use tpubridge_hlo::WindowDim;

use super::geometry::{Layout, positions, transposed};
use super::{shaped, wide};
use crate::prelude::*;

pub fn register(ops: &mut Registry) {
    for (rank, name, first, second) in [
        (4, "MaxPool", "MaxPoolGrad", "MaxPoolGradGrad"),
        (4, "MaxPoolV2", "MaxPoolGradV2", "MaxPoolGradGradV2"),
        (5, "MaxPool3D", "MaxPool3DGrad", "MaxPool3DGradGrad"),
    ] {
        ops.add(name, move |op| max_pool(op, rank));
        ops.add(first, move |op| max_pool_gradient(op, rank)).limits(
            "of tied maxima, the first takes the gradient on a CPU; XLA lets a TPU pick another",
        );
        ops.add(second, move |op| max_pool_second_gradient(op, rank));
    }
    ops.add("MaxPoolWithArgmax", max_pool_with_argmax);
    ops.add("AvgPool", |op| average_pool(op, op.ranked("value", 4)?));
    ops.add("AvgPool3D", |op| average_pool(op, op.ranked("input", 5)?));
    ops.add("AvgPoolGrad", |op| average_pool_gradient(op, 4));
    ops.add("AvgPool3DGrad", |op| average_pool_gradient(op, 5));
}

/// The op's window, over every axis of the shape `dims`.
fn window(op: &Op, dims: &[i64]) -> Result<Vec<WindowDim>> {
    let layout = Layout::of(op, dims.len())?;
    let steps = |name: &str| -> Result<Vec<i64>> {
        let is_input = op.name().ends_with("V2");
        let steps = if is_input { op.const_ints(name)? } else { op.attr::<&[i64]>(name)?.to_vec() };
        layout.check_steps(name, &steps)?;
        Ok(steps)
    };
    let dim = |(size, stride)| WindowDim { stride, ..WindowDim::of_size(size) };
    let mut window: Vec<WindowDim> =
        steps("ksize")?.into_iter().zip(steps("strides")?).map(dim).collect();
    layout.pad(op, &mut window, dims, 0..dims.len())?;
    require!(
        window.iter().all(|dim| dim.low.max(dim.high) < dim.size),
        "the padding must be smaller than the window"
    );
    Ok(window)
}

fn max_pool(op: &Op, rank: usize) -> Lowered {
    let input = op.ranked("input", rank)?;
    Ok(input.reduce_window(Binary::Maximum, &window(op, input.dims())?).into())
}

fn max_pool_gradient(op: &Op, rank: usize) -> Lowered {
    let (hlo, input) = (op.hlo(), op.ranked("orig_input", rank)?);
    let window = window(op, input.dims())?;
    let pooled = positions(&window, input.dims());
    shaped(op, "orig_output", &pooled)?;
    let gradient = shaped(op, "grad", &pooled)?;
    if gradient.count() == 0 {
        return Ok(hlo.zeros(gradient.dtype(), input.dims()).into());
    }
    // The two may differ in type in three dimensions, where `f32` holds every type there is.
    let dtype = if input.dtype() == gradient.dtype() { input.dtype() } else { Dtype::F32 };
    let scattered = input.convert(dtype).select_and_scatter(
        gradient.convert(dtype),
        hlo.scalar(dtype, 0),
        &window,
        hlo.computation(&[dtype; 2], |pair| vec![pair[0].ge(pair[1])]),
        hlo.reducer(Binary::Add, dtype),
    );
    Ok(scattered.convert(gradient.dtype()).into())
}

/// For each window: its maximum, the least flat index that holds it, and each of `carried` there.
fn first_maxima<'b>(
    input: Tensor<'b>,
    carried: &[Tensor<'b>],
    window: &[WindowDim],
) -> Vec<Tensor<'b>> {
    let hlo = input.builder();
    let index_type = if input.count() < i32::MAX.into() { Dtype::S32 } else { Dtype::S64 };
    let index = hlo.iota(index_type, &[input.count()], 0).reshape(input.dims());
    let inputs = [&[input, index], carried].concat();
    let mut initial =
        vec![input.scalar_like(input.dtype().lowest()), index.scalar_like(index_type.highest())];
    initial.extend(carried.iter().map(|each| each.scalar_like(0)));
    let dtypes: Vec<Dtype> = inputs.iter().map(|each| each.dtype()).collect();
    let better = hlo.computation(&dtypes.repeat(2), |params| {
        let (a, b) = params.split_at(inputs.len());
        let keep = a[0].gt(b[0]) | a[0].is_nan() | (a[0].eq(b[0]) & a[1].lt(b[1]));
        a.iter().zip(b).map(|(&a, &b)| keep.select(a, b)).collect()
    });
    hlo.reduce_window(&inputs, &initial, window, better)
}

fn max_pool_second_gradient(op: &Op, rank: usize) -> Lowered {
    let input = op.ranked("orig_input", rank)?;
    let window = window(op, input.dims())?;
    shaped(op, "orig_output", &positions(&window, input.dims()))?;
    let gradient = shaped(op, "grad", input.dims())?;
    Ok(first_maxima(input, &[gradient], &window)[2].into())
}

fn max_pool_with_argmax(op: &Op) -> Lowered {
    let input = op.ranked("input", 4)?;
    let found = first_maxima(input, &[], &window(op, input.dims())?);
    let index = if op.attr("include_batch_in_index")? {
        found[1]
    } else {
        found[1] % input.dims()[1..].iter().product::<i64>().max(1)
    };
    Ok([found[0], index.convert(op.dtype_attr("Targmax")?)].into())
}

/// Divides each element of `pooled` by how many elements of the shape `dims` its window holds.
fn per_element<'b>(pooled: Tensor<'b>, window: &[WindowDim], dims: &[i64]) -> Tensor<'b> {
    let is_padded = |&axis: &usize| window[axis].low + window[axis].high > 0;
    let (padded, whole): (Vec<usize>, Vec<usize>) = (0..dims.len()).partition(is_padded);
    let mut count =
        pooled.scalar_like(whole.iter().map(|&axis| window[axis].size as f64).product::<f64>());
    let count_dims: Vec<i64> = pooled.sizes(&padded);
    for (place, &axis) in padded.iter().enumerate() {
        let dim = window[axis];
        let start = pooled.builder().iota(Dtype::S32, &count_dims, place) * dim.stride - dim.low;
        count = count * ((start + dim.size).min(dims[axis]) - start.max(0)).convert(pooled.dtype());
    }
    pooled / count.broadcast_in(pooled.dims(), &padded)
}

fn average_pool(op: &Op, input: Tensor) -> Lowered {
    let window = window(op, input.dims())?;
    let sums = wide(input).reduce_window(Binary::Add, &window);
    Ok(per_element(sums, &window, input.dims()).convert(input.dtype()).into())
}

fn average_pool_gradient(op: &Op, rank: usize) -> Lowered {
    let dims = op.const_dims("orig_input_shape")?;
    require!(dims.len() == rank, "`orig_input_shape` must have {rank} sizes, but it is {dims:?}");
    let window = window(op, &dims)?;
    let gradient = shaped(op, "grad", &positions(&window, &dims))?;
    if gradient.count() == 0 {
        return Ok(op.hlo().zeros(gradient.dtype(), &dims).into());
    }
    let spread = |axis: usize| {
        let back = transposed(window[axis], dims[axis], gradient.dim(axis));
        Padding { low: back.low, high: back.high, interior: back.base_dilation - 1 }
    };
    let shares = per_element(wide(gradient), &window, &dims)
        .pad(0, &(0..rank).map(spread).collect::<Vec<_>>());
    let dense: Vec<WindowDim> = window.iter().map(|dim| WindowDim::of_size(dim.size)).collect();
    Ok(shares.reduce_window(Binary::Add, &dense).convert(gradient.dtype()).into())
}
