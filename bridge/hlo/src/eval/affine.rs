//! Integers as sums of multiples of unknowns. Ranges alone can't tell that `(i + 3) - i` is 3, or
//! that two elements of shape vectors are one size.

use super::Evaluator;
use crate::{Binary, Dtype, Id, Operation, Tensor, Unary};

/// The most instructions looked through for one integer. Any others count as unknowns.
const MAX_STEPS: usize = 128;
/// Larger factors and constants are not followed, so that nothing here overflows.
const MAX_FACTOR: i128 = 1 << 31;

#[derive(Clone, Debug)]
struct Term {
    /// An instruction, and a position in its result.
    unknown: (Id, usize),
    factor: i128,
    range: (i128, i128),
}

/// A constant plus terms, in the wrapping arithmetic of its type.
#[derive(Clone, Debug, Default)]
pub struct Affine {
    constant: i128,
    terms: Vec<Term>,
    /// Inclusive, and no wider than the evaluator's.
    pub range: (i128, i128),
    /// The earliest `s32` scalar that is this integer, and is known to have this range.
    pub alias: Option<Id>,
}

impl Affine {
    fn plus(mut self, factor: i128, other: Affine) -> Option<Affine> {
        let small = |value: i128| (value.abs() <= MAX_FACTOR).then_some(value);
        self.constant = small(self.constant + small(factor)? * other.constant)?;
        for term in other.terms {
            match self.terms.iter_mut().find(|own| own.unknown == term.unknown) {
                Some(own) => own.factor = small(own.factor + factor * term.factor)?,
                None => self.terms.push(Term { factor: small(factor * term.factor)?, ..term }),
            }
        }
        self.terms.retain(|term| term.factor != 0);
        Some(Affine { alias: None, ..self })
    }

    /// The range that the terms give; `None` if the sum may wrap in `dtype`.
    fn range_in(&self, dtype: Dtype) -> Option<(i128, i128)> {
        let (mut low, mut high) = (self.constant, self.constant);
        for term in &self.terms {
            let (a, b) = (term.factor * term.range.0, term.factor * term.range.1);
            (low, high) = (low + a.min(b), high + a.max(b));
        }
        (dtype.min_finite().to_i128() <= low && high <= dtype.max_finite().to_i128())
            .then_some((low, high))
    }

    /// Positive `a` and `b` for which `self : other` is `a : b`, if the terms show it.
    pub fn ratio(&self, other: &Affine) -> Option<(i64, i64)> {
        let first = self.terms.first()?;
        let (a, b) =
            (first.factor, other.terms.iter().find(|t| t.unknown == first.unknown)?.factor);
        let rest = Affine::default().plus(b, self.clone())?.plus(-a, other.clone())?;
        (rest.constant == 0 && rest.terms.is_empty() && a * b > 0)
            .then(|| (a.abs() as i64, b.abs() as i64))
    }
}

impl Evaluator<'_> {
    fn affine(&mut self, id: Id, index: usize, steps: &mut usize) -> Affine {
        let id = self.builder.resolve(id);
        let (tensor, element) = (self.builder.tensor(id), self.evaluate(id).get(index));
        let own = element.range(tensor.dtype());
        if own.0 == own.1 {
            return Affine { constant: own.0, range: own, ..Affine::default() };
        }
        let mut sum = self.expand(id, index, steps).unwrap_or_else(|| Affine {
            terms: vec![Term { unknown: (id, index), factor: 1, range: own }],
            ..Affine::default()
        });
        let (low, high) = sum.range_in(tensor.dtype()).unwrap_or(own);
        let range = (low.max(own.0), high.min(own.1));
        if let (0, [Term { factor: 1, range: known, .. }]) = (sum.constant, &mut sum.terms[..]) {
            *known = range;
        }
        let is_alias = tensor.rank() == 0 && tensor.dtype() == Dtype::S32 && range == own;
        let alias = sum.alias.filter(|_| sum.range == range).or(is_alias.then_some(id));
        Affine { range, alias, ..sum }
    }

    /// One element in terms of the instruction's operands.
    fn expand(&mut self, id: Id, index: usize, steps: &mut usize) -> Option<Affine> {
        *steps = steps.checked_sub(1)?;
        let (instruction, result) = (self.builder.get(id), self.builder.tensor(id));
        let operands = &instruction.operands;
        let first = self.builder.tensor(*operands.first()?);
        let mut operand = |which: usize, index: usize| self.affine(operands[which], index, steps);
        match &instruction.op {
            Operation::Reshape | Operation::Within(..) => Some(operand(0, index)),
            Operation::Broadcast(_) if first.count() == 1 => Some(operand(0, 0)),
            Operation::Convert if first.dtype().is_integer() => {
                Some(operand(0, index)).filter(|sum| {
                    [first, result].iter().all(|side| sum.range_in(side.dtype()).is_some())
                })
            }
            Operation::Slice(ranges) if result.count() > 0 => {
                let (mut rest, mut source, mut stride) = (index as i64, 0, 1);
                for (axis, [start, _, step]) in ranges.iter().enumerate().rev() {
                    source += (start + rest % result.dim(axis) * step) * stride;
                    (rest, stride) = (rest / result.dim(axis), stride * first.dim(axis));
                }
                Some(operand(0, source as usize))
            }
            &Operation::Concatenate(axis) if result.count() > 0 => {
                let block = |tensor: Tensor| tensor.dims()[axis..].iter().product::<i64>() as usize;
                let (outer, mut inner) = (index / block(result), index % block(result));
                for (which, &part) in operands.iter().enumerate() {
                    let length = block(result.builder().tensor(part));
                    if inner < length {
                        return Some(operand(which, outer * length + inner));
                    }
                    inner -= length;
                }
                None
            }
            Operation::Unary(Unary::Negate) => Affine::default().plus(-1, operand(0, index)),
            Operation::Binary(Binary::Add) => operand(0, index).plus(1, operand(1, index)),
            Operation::Binary(Binary::Subtract) => operand(0, index).plus(-1, operand(1, index)),
            Operation::Binary(Binary::Multiply) => {
                let (a, b) = (operand(0, index), operand(1, index));
                let (factor, other) = if a.terms.is_empty() { (a, b) } else { (b, a) };
                Affine::default().plus(factor.terms.is_empty().then_some(factor.constant)?, other)
            }
            _ => None,
        }
    }
}

impl<'b> Tensor<'b> {
    /// The form of this integer scalar.
    pub fn affine(self) -> Affine {
        self.builder.evaluating(|evaluator| evaluator.affine(self.id, 0, &mut { MAX_STEPS }))
    }

    /// The integers that this tensor was converted from, if it was.
    pub fn integer_source(self) -> Option<Tensor<'b>> {
        let instruction = self.builder.get(self.builder.resolve(self.id));
        let source = self.builder.tensor(*instruction.operands.first()?);
        (matches!(instruction.op, Operation::Convert) && source.dtype().is_integer())
            .then_some(source)
    }
}

#[cfg(test)]
mod tests {
    use crate::{Builder, Dtype, Shape};

    #[test]
    fn differences_and_ratios_show_through_shape_vectors() {
        let hlo = Builder::new();
        let [n, m] = [(); 2].map(|()| hlo.parameter(Shape::array(Dtype::S32, &[])));
        let n = n.known_within(0, 8);
        let shape = hlo.stack(&[m, n * 4, n], 0).convert(Dtype::S64);
        assert_eq!(((m + 3) - m).affine().range, (3, 3));
        assert_eq!(shape.at(0, 2).affine().alias, Some(n.id()));
        assert_eq!(shape.at(0, 1).affine().ratio(&n.affine()), Some((4, 1)));
        assert_eq!(shape.at(0, 0).affine().ratio(&n.affine()), None);
        assert_eq!((n + 1).affine().ratio(&n.affine()), None);
    }

    #[test]
    fn a_sum_that_may_wrap_is_not_followed_into_a_wider_type() {
        let hlo = Builder::new();
        let n = hlo.parameter(Shape::array(Dtype::S32, &[]));
        let (low, high) = ((n + 3).convert(Dtype::S64) - n.convert(Dtype::S64)).affine().range;
        assert!(low < 0 && high > 3);
    }
}
