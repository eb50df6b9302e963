//! Rules that say, in the manner of `einsum`, how the axes of an op's inputs reach its outputs.
//!
//! `iK,Kj->ij` is a matrix product. A term describes one tensor, with a character for each axis:
//!
//! | | One axis | Any number of axes |
//! |---|---|---|
//! | Has one size wherever it appears, and is not mixed by the op | `a` | `+` |
//! | The same, but it is mixed, so its padding is masked | `A` | `@` |
//! | Broadcasts against the others | | `*` |
//! | Must be static | `_` | `.` |
//!
//! Tensors with no term are static.

use super::Wrapped;
use crate::prelude::*;

#[derive(Clone, Copy, PartialEq)]
enum Label {
    Letter(char),
    /// One of a run of axes, counted from its end.
    Run(usize),
}

/// The character for each of `rank` axes, with its label if it has one. If the term does not suit
/// that rank, all are static, and the op's own lowering objects.
fn axes_of(term: &str, rank: usize) -> Vec<(char, Option<Label>)> {
    let is_run = |mark: char| "+@*.".contains(mark);
    let run = rank.saturating_sub(term.chars().filter(|&mark| !is_run(mark)).count());
    let mut axes = Vec::new();
    for mark in term.chars() {
        match mark {
            '_' => axes.push((mark, None)),
            '.' => axes.extend(vec![(mark, None); run]),
            '+' | '@' | '*' => axes.extend((0..run).rev().map(|at| (mark, Some(Label::Run(at))))),
            _ => axes.push((mark, Some(Label::Letter(mark.to_ascii_lowercase())))),
        }
    }
    if axes.len() == rank { axes } else { vec![('_', None); rank] }
}

/// The size that `a` and `b` broadcast to; `None` if they can't.
fn broadcast<'b>(a: Size<'b>, b: Size<'b>) -> Option<Size<'b>> {
    match (a.can_be(1), b.can_be(1)) {
        _ if a.same_as(b) || b.fixed() == Some(1) => Some(a),
        (false, false) => a.equate(b),
        (false, true) => Some(a),
        (true, false) => Some(b),
        (true, true) => Some(a.varying().map_or(b, |own| Size::select(own.eq(1), b, a))),
    }
}

#[derive(Default)]
struct Sizes<'b>(Vec<(Label, Size<'b>)>);

impl<'b> Sizes<'b> {
    fn get(&self, label: Option<Label>) -> Option<Size<'b>> {
        self.0.iter().rev().find(|known| Some(known.0) == label).map(|known| known.1)
    }

    fn meet(&mut self, mark: char, label: Label, size: Size<'b>) -> Option<()> {
        let merged = match self.get(Some(label)) {
            Some(known) if mark == '*' => broadcast(known, size)?,
            Some(known) => known.equate(size)?,
            None => size,
        };
        self.0.push((label, merged));
        Some(())
    }
}

/// Lowers the op as `signature` describes it, with `fill` in the padding that is masked.
pub fn apply(wrapped: &Wrapped, signature: &str, fill: f64) -> Lowered {
    let op = wrapped.op;
    let (terms, results) = signature.split_once("->").unwrap_or((signature, ""));
    let (mut sizes, mut inputs) = (Sizes::default(), Vec::new());
    for (position, term) in terms.split(',').enumerate().take(op.values.len()) {
        let (tensor, name) = wrapped.input(position)?;
        let axes = axes_of(term, tensor.rank());
        let fixed: Vec<usize> = (0..axes.len()).filter(|&axis| axes[axis].1.is_none()).collect();
        let tensor = op.fixed_along(&tensor, &fixed, name)?;

        for (axis, (&(mark, label), &size)) in axes.iter().zip(&tensor.sizes).enumerate() {
            let agrees = label.is_none_or(|label| sizes.meet(mark, label, size).is_some());
            require!(agrees, "axis {axis} of `{name}`, {tensor}, does not match the other inputs");
        }
        inputs.push((tensor, axes));
    }
    let at_bounds = inputs.into_iter().map(|(mut tensor, axes)| {
        let mut masked = Vec::new();
        for (axis, (mark, label)) in axes.into_iter().enumerate() {
            let Some(size) = sizes.get(label) else { continue };
            if mark != '*' {
                tensor.sizes[axis] = size;
            }
            if tensor.sizes[axis].fixed() != Some(1) || mark != '*' {
                tensor.stretch(axis, size);
            }
            if mark == '@' || mark.is_uppercase() {
                masked.push(axis);
            }
        }
        tensor.masked(&masked, fill)
    });
    let outputs = wrapped.on(&at_bounds.collect::<Vec<_>>())?;
    let terms = results.split(',').chain(std::iter::repeat("."));
    let sized = outputs.into_iter().zip(terms).map(|(data, term)| {
        let axes = axes_of(term, data.rank()).into_iter().zip(data.dims());
        let own = axes.map(|((_, label), &bound)| sizes.get(label).unwrap_or(bound.into()));
        Bounded::new(data, own)
    });
    Ok(sized.collect::<Vec<_>>().into())
}
