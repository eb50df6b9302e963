//! `LuDecomposition`, which only a TPU's compiler knows, as a loop for the other platforms.

use tpubridge_hlo::{Binary, Dtype, Tensor};

/// Gaussian elimination with row pivoting, on matrices in the last two axes. Returns both factors
/// in one matrix, the row that each step swapped in, and the order of the rows.
pub fn decompose<'b>(matrices: Tensor<'b>) -> Vec<Tensor<'b>> {
    let (hlo, dims) = (matrices.builder(), matrices.dims());
    let (rows, columns) = (matrices.rank() - 2, matrices.rank() - 1);
    let steps = dims[rows].min(dims[columns]);
    let (row_dims, pivot_dims) = (&dims[..columns], [&dims[..rows], &[steps]].concat());
    let initial =
        [matrices, hlo.zeros(Dtype::S32, &pivot_dims), hlo.iota(Dtype::S32, row_dims, rows)];
    if matrices.count() == 0 {
        return initial.into();
    }
    hlo.repeat(steps, &initial, |step, state| {
        let (row, column) =
            (hlo.iota(Dtype::S32, row_dims, rows), hlo.iota(Dtype::S32, dims, columns));
        let current = state[0].dynamic_slice_axis(columns, step, 1).reshape(row_dims);
        let size = match current.dtype().is_complex() {
            true => current.real().abs() + current.imag().abs(),
            false => current.abs(),
        };
        let size = row.ge(step).select(size.is_nan().select(f64::INFINITY, size), -1);
        let largest = size.reduce(Binary::Maximum, &[rows]).insert_axis(rows);
        let pivot = size
            .eq(largest)
            .select(row, dims[rows])
            .reduce(Binary::Minimum, &[rows])
            .insert_axis(rows);

        let swap = |x: Tensor<'b>, is_pivot: Tensor<'b>, is_own: Tensor<'b>| {
            let picked = is_pivot.select(x, 0).reduce(Binary::Add, &[rows]).insert_axis(rows);
            is_own.select(picked, is_pivot.select(x.dynamic_slice_axis(rows, step, 1), x))
        };
        let order = swap(state[2], row.eq(pivot), row.eq(step));
        let [is_pivot, is_own, is_below] =
            [row.eq(pivot), row.eq(step), row.gt(step)].map(|each| each.insert_axis(columns));
        let swapped = swap(state[0], is_pivot, is_own);
        let top = swapped.dynamic_slice_axis(rows, step, 1);
        let diagonal = top.dynamic_slice_axis(columns, step, 1);
        let factors =
            swapped.dynamic_slice_axis(columns, step, 1) / diagonal.eq(0).select(1, diagonal);
        let reduced = column
            .gt(step)
            .select(swapped - factors * top, column.eq(step).select(factors, swapped));
        vec![
            is_below.select(reduced, swapped),
            state[1].dynamic_update_axis(pivot, rows, step),
            order,
        ]
    })
}
