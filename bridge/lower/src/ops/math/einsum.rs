//! `Einsum`: diagonals and sums of each input, then one product.

use std::collections::BTreeMap;

use tpubridge_hlo::{Precision, broadcast_dims};

use super::matmul::{Labelled, contract};
use crate::prelude::*;

/// Labels from here up stand for the axes of an ellipsis, counted from its end. Those below are
/// the equation's own characters.
const ELLIPSIS: usize = char::MAX as usize + 1;

pub fn register(ops: &mut Registry) {
    ops.add("Einsum", |op| einsum(op, &op.input_list("inputs")?));
    ops.add("XlaEinsum", |op| einsum(op, &op.inputs::<2>()?));
}

/// The labels of `term`, whose ellipsis, if it has one, stands for `spread` axes.
fn labels(term: &str, spread: usize) -> Vec<usize> {
    let letters = |text: &str| text.chars().map(|letter| letter as usize).collect::<Vec<_>>();
    let Some((before, after)) = term.split_once("...") else { return letters(term) };
    [letters(before), (ELLIPSIS..ELLIPSIS + spread).rev().collect(), letters(after)].concat()
}

fn einsum<'b>(op: &Op<'b>, tensors: &[Tensor<'b>]) -> Lowered {
    let equation = op.attr::<&str>("equation")?.replace(' ', "");
    let wrong = |why: String| error!(InvalidNode, "the equation `{equation}` {why}");
    let (left, right) = equation.split_once("->").ok_or_else(|| wrong("has no `->`".into()))?;
    let terms: Vec<&str> = left.split(',').collect();
    if terms.len() != tensors.len() || !(1..=2).contains(&terms.len()) {
        let (terms, inputs) = (terms.len(), tensors.len());
        return Err(wrong(format!(
            "has {terms} terms for {inputs} inputs; Einsum takes one or two of each"
        )));
    }
    if terms.iter().chain([&right]).any(|term| term.replacen("...", "", 1).contains('.')) {
        return Err(wrong("has a stray `.`, or two ellipses in one term".into()));
    }

    let (mut sizes, mut inputs) = (BTreeMap::new(), Vec::new());
    for (term, &tensor) in terms.iter().zip(tensors) {
        let labels = labels(term, tensor.rank().saturating_sub(labels(term, 0).len()));
        if labels.len() != tensor.rank() {
            return Err(wrong(format!("has the term `{term}` for {tensor}, of another rank")));
        }
        for (&label, &size) in labels.iter().zip(tensor.dims()) {
            let known = sizes.entry(label).or_insert(size);
            let merged = broadcast_dims(&[*known], &[size]);
            match merged.filter(|_| label >= ELLIPSIS || *known == size) {
                Some(merged) => *known = merged[0],
                None => {
                    let name = char::from_u32(label as u32).map_or("...".into(), String::from);
                    return Err(wrong(format!("gives `{name}` the sizes {known} and {size}")));
                }
            }
        }
        inputs.push(diagonal(Labelled { tensor, labels }));
    }

    let spread = sizes.range(ELLIPSIS..).count();
    if spread > 0 && !right.contains("...") {
        return Err(wrong("needs `...` in its result too".into()));
    }
    let output = labels(right, spread);
    let dims: Option<Vec<i64>> = output.iter().map(|label| sizes.get(label).copied()).collect();
    let dims = dims.ok_or_else(|| wrong("has a label in its result that no input has".into()))?;
    require!(dims.len() <= Builder::MAX_RANK, "the result has too many axes");

    let (firsts, repeats) = occurrences(&output);
    let distinct: Vec<usize> = firsts.iter().map(|&axis| output[axis]).collect();
    let summed = |input: &Labelled<'b>, others: &[usize]| {
        input.without(|label, _| !output.contains(&label) && !others.contains(&label), Tensor::sum)
    };
    let product = match &inputs[..] {
        [a, b] => {
            let (a, b) = (summed(a, &b.labels), summed(b, &a.labels));
            contract(&a, &b, &distinct, a.tensor.dtype(), Precision::Default)
        }
        _ => summed(&inputs[0], &[]).arranged(&distinct),
    };
    // A label that the result repeats, as in `i->ii`, puts the values on a diagonal.
    Ok(keep_diagonal(product.broadcast_in(&dims, &firsts), &repeats).into())
}

/// The axes at which labels first occur; and each other axis, paired with that first one.
fn occurrences(labels: &[usize]) -> (Vec<usize>, Vec<[usize; 2]>) {
    let (mut firsts, mut repeats) = (Vec::new(), Vec::new());
    for (axis, label) in labels.iter().enumerate() {
        match labels[..axis].iter().position(|earlier| earlier == label) {
            Some(first) => repeats.push([axis, first]),
            None => firsts.push(axis),
        }
    }
    (firsts, repeats)
}

/// Zeroes the elements whose positions differ along any of these pairs of axes.
fn keep_diagonal<'b>(x: Tensor<'b>, pairs: &[[usize; 2]]) -> Tensor<'b> {
    let position = |axis| x.builder().iota(Dtype::S32, x.dims(), axis);
    pairs.iter().fold(x, |x, &[a, b]| position(a).eq(position(b)).select(x, 0))
}

/// Leaves one axis for each label, as `ii->i` does.
fn diagonal(input: Labelled) -> Labelled {
    let (firsts, repeats) = occurrences(&input.labels);
    let extra: Vec<usize> = repeats.iter().map(|pair| pair[0]).collect();
    Labelled {
        tensor: keep_diagonal(input.tensor, &repeats).sum(&extra),
        labels: firsts.iter().map(|&axis| input.labels[axis]).collect(),
    }
}
