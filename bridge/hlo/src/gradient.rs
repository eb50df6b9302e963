//! Reverse-mode differentiation of straight-line code on real numbers.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::ops::other_axes;
use crate::{Binary, Builder, DotAxes, Id, Operation, Padding, Precision, Shape, Tensor, Unary};

/// Which operand of a maximum or minimum takes the gradient where the two are equal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ties {
    First,
    Second,
}

impl<'b> Tensor<'b> {
    /// The same values as a new instruction, so that what is computed from them can be told apart.
    pub fn distinct(self) -> Tensor<'b> {
        self.derive(Operation::Reshape, self.dims().to_vec())
    }
}

impl Builder {
    /// Runs `build`, whose instructions are differentiated with these `ties`, or else not at all.
    pub fn differentiable<R>(&self, ties: Option<Ties>, build: impl FnOnce() -> R) -> R {
        let outer = self.ties.replace(ties);
        let result = build();
        self.ties.set(outer);
        result
    }

    /// The gradient for each of `inputs`, which come from [`Tensor::distinct`], given pairs of an
    /// output and its gradient. The error is an instruction on the way that has no derivative
    /// here, or was not built as [`Builder::differentiable`].
    pub fn gradients<'b>(
        &'b self,
        inputs: &[Tensor<'b>],
        outputs: &[(Tensor<'b>, Tensor<'b>)],
    ) -> Result<Vec<Tensor<'b>>, Tensor<'b>> {
        let mut varying: FxHashSet<Id> = inputs.iter().map(|input| input.id).collect();
        let start = inputs.iter().map(|input| input.id.0 + 1).max().unwrap_or(u32::MAX);
        let mut path = Vec::new();
        for id in (start..self.size() as u32).map(Id) {
            let instruction = self.get(id);
            let discrete =
                matches!(instruction.shape, Shape::Array(dtype, _) if !dtype.real().is_float());
            // Bodies use outer values without listing them.
            let opaque = instruction.op.is_control_flow();
            if !discrete && (opaque || instruction.operands.iter().any(|id| varying.contains(id))) {
                varying.insert(id);
                path.push(self.tensor(id));
            }
        }

        let mut sums: FxHashMap<Id, Tensor> = FxHashMap::default();
        let add = |sums: &mut FxHashMap<Id, Tensor<'b>>, id: Id, part: Tensor<'b>| {
            sums.entry(id).and_modify(|sum| *sum = *sum + part).or_insert(part);
        };
        outputs.iter().for_each(|&(output, gradient)| add(&mut sums, output.id, gradient));
        for result in path.into_iter().rev() {
            let Some(gradient) = sums.remove(&result.id) else { continue };
            let ties = self.get(result.id).ties.ok_or(result)?;
            let operands = &self.get(result.id).operands;
            let operands: Vec<Tensor> = operands.iter().map(|&id| self.tensor(id)).collect();
            if operands.iter().chain([&result]).any(|each| each.dtype().is_complex()) {
                return Err(result);
            }
            let step = Step { result, operands: &operands, gradient, ties };
            for (index, operand) in operands.iter().enumerate() {
                if operand.dtype().is_float() && varying.contains(&operand.id) {
                    add(&mut sums, operand.id, step.gradient_of(index).ok_or(result)?);
                }
            }
        }
        let sum =
            |input: &Tensor<'b>| sums.get(&input.id).filter(|_| input.dtype().real().is_float());
        Ok(inputs.iter().map(|input| sum(input).copied().unwrap_or(input.zeros_like())).collect())
    }
}

/// One instruction, with the gradient of its result.
struct Step<'s, 'b> {
    result: Tensor<'b>,
    operands: &'s [Tensor<'b>],
    gradient: Tensor<'b>,
    ties: Ties,
}

impl<'b> Step<'_, 'b> {
    fn gradient_of(&self, index: usize) -> Option<Tensor<'b>> {
        let (builder, x, g) = (self.result.builder, self.operands[index], self.gradient);
        Some(match &builder.get(self.result.id).op {
            &Operation::Unary(op) => self.unary(op)?,
            &Operation::Binary(op) => self.binary(op, index == 0)?,
            Operation::Select if index == 1 => self.operands[0].select(g, 0),
            Operation::Select => self.operands[0].select(0, g),
            Operation::Convert => g.convert(x.dtype()),
            Operation::Reshape => g.reshape(x.dims()),
            Operation::Broadcast(kept) => g.sum(&other_axes(g.rank(), kept)),
            Operation::Transpose(order) => g.broadcast_in(x.dims(), order),
            Operation::Reverse(axes) => g.reverse(axes),
            Operation::Slice(ranges) => {
                let padding = ranges.iter().enumerate().map(|(axis, &[low, _, stride])| {
                    let inner = Padding { low, high: 0, interior: stride - 1 };
                    Padding { high: x.dim(axis) - inner.apply(g.dim(axis)), ..inner }
                });
                g.pad(0, &padding.collect::<Vec<_>>())
            }
            Operation::Pad(padding) if index == 0 => {
                let undo = |each: &Padding| Padding::edges(-each.low, -each.high);
                let inner = g.pad(0, &padding.iter().map(undo).collect::<Vec<_>>());
                let range = |(each, &size): (&Padding, &i64)| [0, size, each.interior + 1];
                inner.slice(&padding.iter().zip(inner.dims()).map(range).collect::<Vec<_>>())
            }
            &Operation::Concatenate(axis) => {
                let start: i64 = self.operands[..index].iter().map(|part| part.dim(axis)).sum();
                g.slice_axis(axis, start, start + x.dim(axis))
            }
            Operation::DynamicSlice => x.zeros_like().dynamic_update_slice(g, &self.operands[1..]),
            Operation::Reduce(axes) if index == 0 => {
                let reducer = builder.get(self.result.id).called.first();
                let is = |op| builder.reducers.borrow().get(&(op, x.dtype())) == reducer;
                if is(Binary::Add) {
                    g.unreduce(x.dims(), axes)
                } else if is(Binary::Maximum) || is(Binary::Minimum) {
                    // Equal extremes share the gradient.
                    let hits = x.eq(self.result.unreduce(x.dims(), axes)).convert(x.dtype());
                    hits * (g / hits.sum(axes)).unreduce(x.dims(), axes)
                } else {
                    return None;
                }
            }
            Operation::Dot(axes, precision) => self.dot(axes, *precision, index),
            _ => return None,
        })
    }

    fn unary(&self, op: Unary) -> Option<Tensor<'b>> {
        let (x, y, g) = (self.operands[0], self.result, self.gradient);
        Some(match op {
            Unary::Abs => g * x.sign(),
            Unary::Negate => -g,
            Unary::Sign => g.zeros_like(),
            Unary::Exp => g * y,
            Unary::Expm1 => g * x.exp(),
            Unary::Log => g / x,
            Unary::Log1p => g / (1 + x),
            Unary::Logistic => g * y * (1 - y),
            Unary::Sqrt => 0.5 * g / y,
            Unary::Rsqrt => -0.5 * g * y / x,
            Unary::Sin => g * x.cos(),
            Unary::Cos => -g * x.sin(),
            Unary::Tan => g * (1 + y * y),
            Unary::Tanh => g * (1 - y * y),
            _ => return None,
        })
    }

    fn binary(&self, op: Binary, first: bool) -> Option<Tensor<'b>> {
        let (a, b, y, g) = (self.operands[0], self.operands[1], self.result, self.gradient);
        Some(match (op, first) {
            (Binary::Add, _) | (Binary::Subtract, true) => g,
            (Binary::Subtract, false) => -g,
            (Binary::Multiply, true) => g * b,
            (Binary::Multiply, false) => g * a,
            (Binary::Divide, true) => g / b,
            (Binary::Divide, false) => -g * y / b,
            (Binary::Power, true) => g * b * a.pow(b - 1),
            (Binary::Power, false) => g * y * a.gt(0).select(a.log(), 0),
            (Binary::Atan2, true) => g * b / (a * a + b * b),
            (Binary::Atan2, false) => -g * a / (a * a + b * b),
            (Binary::Maximum | Binary::Minimum, _) => {
                let (high, low) = if op == Binary::Maximum { (a, b) } else { (b, a) };
                let picks_first =
                    if self.ties == Ties::First { high.ge(low) } else { high.gt(low) };
                if first { picks_first.select(g, 0) } else { picks_first.select(0, g) }
            }
            _ => return None,
        })
    }

    /// The gradient times the other factor, summed over that factor's free axes.
    fn dot(&self, axes: &DotAxes, precision: Precision, index: usize) -> Tensor<'b> {
        let free = |side: usize| other_axes(self.operands[side].rank(), &axes.paired(side));
        let (x, other) = (self.operands[index], self.operands[1 - index]);
        let (batch, own_free, other_free) = (&axes.batch[index], free(index), free(1 - index));
        let start = batch.len() + if index == 0 { own_free.len() } else { 0 };
        let back = DotAxes {
            batch: [(0..batch.len()).collect(), axes.batch[1 - index].clone()],
            contracted: [(start..start + other_free.len()).collect(), other_free],
        };
        let product = self.gradient.dot_general(other, back, x.dtype(), precision);
        // The product ends with the contracted axes, in the order that the other factor has them.
        let mut pairs: Vec<_> =
            axes.contracted[1 - index].iter().zip(&axes.contracted[index]).collect();
        pairs.sort_unstable();
        let last = pairs.into_iter().map(|(_, &own)| own);
        let axes: Vec<usize> = batch.iter().copied().chain(own_free).chain(last).collect();
        product.broadcast_in(x.dims(), &axes)
    }
}
