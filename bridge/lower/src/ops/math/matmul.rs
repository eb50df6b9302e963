//! Matrix products, and the contraction by labels that they share with `Einsum`.

use tpubridge_hlo::{DotAxes, Precision, broadcast_dims};

use crate::prelude::*;

pub fn register(ops: &mut Registry) {
    ops.add("MatMul", |op| matmul(op, op.dtype_attr("T")?));
    ops.add("SparseMatMul", |op| matmul(op, Dtype::F32));
    ops.add_each(&["BatchMatMul", "BatchMatMulV2", "BatchMatMulV3"], batched);
}

/// A tensor with a label for each axis.
#[derive(Clone)]
pub(super) struct Labelled<'b> {
    pub tensor: Tensor<'b>,
    pub labels: Vec<usize>,
}

impl<'b> Labelled<'b> {
    pub fn axis(&self, label: usize) -> Option<usize> {
        self.labels.iter().position(|&own| own == label)
    }

    /// Takes out the axes that `picks` (given a label and a size), by means of `remove`.
    pub fn without(
        &self,
        picks: impl Fn(usize, i64) -> bool,
        remove: impl FnOnce(Tensor<'b>, &[usize]) -> Tensor<'b>,
    ) -> Labelled<'b> {
        let (gone, kept): (Vec<usize>, Vec<usize>) = (0..self.labels.len())
            .partition(|&axis| picks(self.labels[axis], self.tensor.dim(axis)));
        let labels = kept.iter().map(|&axis| self.labels[axis]).collect();
        Labelled { tensor: remove(self.tensor, &gone), labels }
    }

    /// The tensor with its axes in this order.
    pub fn arranged(&self, order: &[usize]) -> Tensor<'b> {
        self.tensor.transpose(&order.iter().filter_map(|&l| self.axis(l)).collect::<Vec<_>>())
    }

    /// Drops the axes that broadcast against `other`, which spares the copies.
    fn without_broadcast(&self, other: &Labelled) -> Labelled<'b> {
        let grows = |label| other.axis(label).is_some_and(|axis| other.tensor.dim(axis) != 1);
        self.without(|label, size| size == 1 && grows(label), Tensor::remove_axes)
    }
}

/// Multiplies `a` and `b`, and sums over the labels that both have and `output` lacks.
pub(super) fn contract<'b>(
    a: &Labelled<'b>,
    b: &Labelled<'b>,
    output: &[usize],
    result: Dtype,
    precision: Precision,
) -> Tensor<'b> {
    let (a, b) = (a.without_broadcast(b), b.without_broadcast(a));
    let shared = |label: &usize| a.labels.contains(label) && b.labels.contains(label);
    let batch: Vec<usize> = output.iter().copied().filter(shared).collect();
    let summed: Vec<usize> =
        a.labels.iter().copied().filter(|label| shared(label) && !batch.contains(label)).collect();
    let axes = |labels: &[usize]| {
        [&a, &b].map(|side| labels.iter().filter_map(|&label| side.axis(label)).collect())
    };
    let numbers = DotAxes { batch: axes(&batch), contracted: axes(&summed) };
    let free = a.labels.iter().chain(&b.labels).copied().filter(|label| !shared(label));
    let labels = batch.iter().copied().chain(free).collect();
    let tensor = a.tensor.dot_general(b.tensor, numbers, result, precision);
    Labelled { tensor, labels }.arranged(output)
}

/// The products of the matrices in the last two axes, each transposed if `transposed` says so.
/// The axes before them broadcast.
pub fn batch_matmul<'b>(
    [a, b]: [Tensor<'b>; 2],
    transposed: [bool; 2],
    result: Dtype,
    precision: Precision,
) -> Tensor<'b> {
    let hlo = a.builder();
    let (Some((a_batch, a_dims)), Some((b_batch, b_dims))) =
        (a.dims().split_last_chunk::<2>(), b.dims().split_last_chunk::<2>())
    else {
        return hlo.fail(format!("{a} and {b} must both have rank 2 or more"));
    };
    let Some(rank) = broadcast_dims(a_batch, b_batch).map(|batch| batch.len()) else {
        return hlo.fail(format!("the batch axes of {a} and {b} do not broadcast"));
    };
    let (left, right) = (a_dims[usize::from(!transposed[0])], b_dims[usize::from(transposed[1])]);
    if left != right {
        return hlo.fail(format!(
            "{a} and {b} can't be multiplied: the inner sizes {left} and {right} differ"
        ));
    }
    let (row, column, inner) = (rank, rank + 1, rank + 2);
    let labelled = |tensor: Tensor<'b>, [first, second]: [usize; 2], transposed: bool| {
        let matrix = if transposed { [second, first] } else { [first, second] };
        Labelled { tensor, labels: (rank + 2 - tensor.rank()..rank).chain(matrix).collect() }
    };
    let a = labelled(a, [row, inner], transposed[0]);
    let b = labelled(b, [inner, column], transposed[1]);
    contract(&a, &b, &(0..=column).collect::<Vec<_>>(), result, precision)
}

fn matmul(op: &Op, dtype: Dtype) -> Lowered {
    let factors = [op.ranked("a", 2)?, op.ranked("b", 2)?].map(|factor| factor.convert(dtype));
    let transposed = [op.attr("transpose_a")?, op.attr("transpose_b")?];
    Ok(batch_matmul(factors, transposed, dtype, Precision::Default).into())
}

fn batched(op: &Op) -> Lowered {
    let (x, y) = (op.ranked_at_least("x", 2)?, op.ranked_at_least("y", 2)?);
    require!(
        op.name() != "BatchMatMul" || x.dims()[..x.rank() - 2] == y.dims()[..y.rank() - 2],
        "{x} and {y} must have the same batch axes"
    );
    let result = op.dtype_attr(if op.name() == "BatchMatMulV3" { "Tout" } else { "T" })?;
    // A matrix unit multiplies narrow integers into wide sums by itself.
    let widens = x.dtype() == y.dtype() && x.dtype() == Dtype::S8 && result == Dtype::S32;
    let adjoint: [bool; 2] = [op.attr("adj_x")?, op.attr("adj_y")?];
    let factors = [(x, adjoint[0]), (y, adjoint[1])].map(|(factor, adjoint)| {
        let factor = if widens { factor } else { factor.convert(result) };
        if adjoint { factor.conj() } else { factor }
    });
    Ok(batch_matmul(factors, adjoint, result, Precision::Default).into())
}
