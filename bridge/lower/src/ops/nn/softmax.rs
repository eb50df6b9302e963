//! Softmax along the last axis, and the cross-entropies built on it.

use tpubridge_hlo::broadcast_dims;

use super::{shaped, wide};
use crate::prelude::*;

pub fn register(ops: &mut Registry) {
    ops.add("Softmax", |op| {
        let logits = op.ranked_at_least("logits", 1)?;
        Ok(Softmax::of(logits).probabilities().convert(logits.dtype()).into())
    });
    ops.add("LogSoftmax", |op| {
        let logits = op.ranked_at_least("logits", 1)?;
        Ok(Softmax::of(logits).logarithms().convert(logits.dtype()).into())
    });
    ops.add("SoftmaxCrossEntropyWithLogits", cross_entropy);
    ops.add("SparseSoftmaxCrossEntropyWithLogits", sparse_cross_entropy)
        .limits("a label out of range gives NaN for its row, and no error");
}

/// The parts of a softmax, with 16-bit floats widened.
struct Softmax<'b> {
    /// The logits less their maximum, so that no exponential overflows.
    shifted: Tensor<'b>,
    exponentials: Tensor<'b>,
    total: Tensor<'b>,
}

impl<'b> Softmax<'b> {
    fn of(logits: Tensor<'b>) -> Softmax<'b> {
        let last = [logits.rank().saturating_sub(1)];
        let greatest = logits.reduce(Binary::Maximum, &last);
        let shifted = wide(logits) - wide(greatest).unreduce(logits.dims(), &last);
        let exponentials = shifted.exp();
        Softmax { shifted, exponentials, total: exponentials.sum(&last) }
    }

    fn for_each_class(&self, row: Tensor<'b>) -> Tensor<'b> {
        row.unreduce(self.shifted.dims(), &[row.rank()])
    }

    fn probabilities(&self) -> Tensor<'b> {
        self.exponentials / self.for_each_class(self.total)
    }

    fn logarithms(&self) -> Tensor<'b> {
        self.shifted - self.for_each_class(self.total.log())
    }
}

fn cross_entropy(op: &Op) -> Lowered {
    let (logits, labels) = (op.input("features")?, op.input("labels")?);
    let Some(dims) = broadcast_dims(logits.dims(), labels.dims()).filter(|dims| dims.len() == 2)
    else {
        bail!(InvalidNode, "the logits {logits} and labels {labels} must broadcast to a matrix");
    };
    let (softmax, labels) = (Softmax::of(logits.broadcast_to(&dims)), wide(labels));
    let loss = (-labels * softmax.logarithms()).sum(&[1]);
    Ok([loss, softmax.probabilities() - labels].map(|each| each.convert(logits.dtype())).into())
}

fn sparse_cross_entropy(op: &Op) -> Lowered {
    let logits = op.ranked("features", 2)?;
    let labels = shaped(op, "labels", &logits.dims()[..1])?;
    require!(logits.dim(1) > 0, "the logits {logits} have no class");
    let softmax = Softmax::of(logits);
    // A TPU has no 64-bit integers of its own, so only the check of the range uses them.
    let in_range = labels.ge(0) & labels.lt(logits.dim(1));
    let labels = softmax.for_each_class(labels.convert(Dtype::S32));
    let is_label = labels.eq(op.hlo().iota(Dtype::S32, logits.dims(), 1));
    let softmax = Softmax { total: in_range.select(softmax.total, f64::NAN), ..softmax };
    // A selection, as another class's logit of minus infinity would spoil a product.
    let loss = softmax.total.log() - is_label.select(softmax.shifted, 0).sum(&[1]);
    let gradient = softmax.probabilities() - is_label.convert(loss.dtype());
    Ok([loss, gradient].map(|each| each.convert(logits.dtype())).into())
}
