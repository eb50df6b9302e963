//! Evaluates instructions at compile time, as far as their inputs are known.
//!
//! Evaluation is lazy, remembered, and by element: one size in a shape vector can be a constant
//! while its neighbour has only a range. `Unknown` is always a right answer, and is what an
//! instruction gives when it has no rule here or is past a limit.

mod affine;
mod arrays;
mod element;
mod loops;

use std::rc::Rc;

pub use affine::Affine;
pub use element::Element;
pub use loops::LoopRanges;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::{Builder, Computation, CustomCall, Id, Literal, Operation, Region, Shape, Tensor};

/// The most elements in one evaluated tensor.
const MAX_ELEMENTS: i64 = 1 << 18;
/// Work of up to this many steps for one instruction is not counted, as shape arithmetic must
/// never be refused. It grows only with the graph.
const FREE_WORK: i64 = 256;
/// The most steps of all other evaluation for one module.
const MAX_WORK: i64 = 1 << 22;

/// What is known of an instruction's result.
#[derive(Clone, Debug, PartialEq)]
enum Known {
    /// The same is known of every element. `Unknown` also stands for a whole tuple.
    All(Element),
    Each(Rc<[Element]>),
    Tuple(Rc<[Known]>),
}

const NOTHING: Known = Known::All(Element::Unknown);

impl Known {
    fn get(&self, index: usize) -> Element {
        match self {
            Known::All(element) => *element,
            Known::Each(elements) => elements[index],
            Known::Tuple(_) => Element::Unknown,
        }
    }

    fn is_exact(&self) -> bool {
        match self {
            Known::All(element) => element.exact().is_some(),
            Known::Each(elements) => elements.iter().all(|element| element.exact().is_some()),
            Known::Tuple(items) => items.iter().all(Known::is_exact),
        }
    }
}

impl FromIterator<Element> for Known {
    fn from_iter<I: IntoIterator<Item = Element>>(elements: I) -> Known {
        let elements: Rc<[Element]> = elements.into_iter().collect();
        match *elements {
            [only] => Known::All(only),
            [_, ..] if elements.iter().all(|&element| element == Element::Unknown) => NOTHING,
            _ => Known::Each(elements),
        }
    }
}

#[derive(Default)]
pub(crate) struct Knowledge {
    values: FxHashMap<Id, Known>,
    assumed: FxHashMap<Id, Literal>,
    work: i64,
    /// Instructions that were given up on because of a limit.
    too_costly: FxHashSet<Id>,
}

/// A sharding says where a value lies, and leaves the value as it is.
fn is_annotation(op: &Operation) -> bool {
    matches!(op, Operation::CustomCall(call) if call.target == CustomCall::SHARDING)
}

/// Whether nothing is known of the result, whatever is known of the operands.
#[rustfmt::skip]
fn is_opaque(op: &Operation) -> bool {
    use Operation::*;
    !is_annotation(op) && matches!(op, ReducePrecision(..) | Convolution(_) | Fft(..) | Cholesky
        | TriangularSolve(_) | SelectAndScatter(_) | OptimizationBarrier | CustomCall(_)
        | RngUniform | RngBits(_) | ReplicaId | AllReduce(..) | ReduceScatter(..) | AllToAll(..)
        | CollectivePermute(..) | AfterAll | Infeed | Outfeed | Send(_) | SendDone(_) | Recv(_)
        | RecvDone(_) | Map | RngNormal | PartitionId | AllGather(..) | CollectiveBroadcast(..))
}

struct Evaluator<'a> {
    builder: &'a Builder,
    knowledge: &'a mut Knowledge,
    /// The values of each computation that is being called, outermost first.
    frames: Vec<(Region, FxHashMap<Id, Known>)>,
}

impl Evaluator<'_> {
    fn values(&mut self, id: Id) -> &mut FxHashMap<Id, Known> {
        let region = self.builder.get(id).region;
        match self.frames.iter_mut().rev().find(|frame| frame.0 == region) {
            Some(frame) => &mut frame.1,
            None => &mut self.knowledge.values,
        }
    }

    /// Charges `steps` of work to `id`, and says whether they may be done.
    fn charge(&mut self, id: Id, steps: i64) -> bool {
        let affordable = steps <= MAX_WORK - self.knowledge.work;
        if affordable {
            self.knowledge.work += steps;
        } else {
            self.knowledge.too_costly.insert(id);
        }
        affordable
    }

    fn evaluate(&mut self, root: Id) -> Known {
        let builder = self.builder;
        let root = builder.resolve(root);
        let mut pending = vec![root];
        while let Some(&id) = pending.last() {
            if self.values(id).contains_key(&id) {
                pending.pop();
                continue;
            }
            let needed = self.dependencies(id);
            let mut operands = Vec::with_capacity(needed.len());
            for operand in needed.iter().map(|&operand| builder.resolve(operand)) {
                match self.values(operand).get(&operand) {
                    Some(known) => operands.push(known.clone()),
                    None => pending.push(operand),
                }
            }
            if operands.len() == needed.len() {
                let known = self.apply(id, &operands).unwrap_or(NOTHING);
                self.values(id).insert(id, known);
            }
        }
        self.values(root)[&root].clone()
    }

    /// The values that `apply` takes for `id`. Outer values of loops and branches are among them,
    /// so that evaluation recurses no deeper than regions nest.
    fn dependencies(&mut self, id: Id) -> Vec<Id> {
        let instruction = self.builder.get(id);
        match &instruction.op {
            op if op.is_control_flow() => {
                [instruction.operands.clone(), self.builder.outer_values(&instruction.called)]
                    .concat()
            }
            op if is_opaque(op) => Vec::new(),
            _ => instruction.operands.clone(),
        }
    }

    fn apply(&mut self, id: Id, operands: &[Known]) -> Option<Known> {
        let instruction = self.builder.get(id);
        match (&instruction.op, operands) {
            (op, [operand]) if is_annotation(op) => Some(operand.clone()),
            (Operation::Tuple, _) => Some(Known::Tuple(operands.into())),
            (&Operation::Element(index), [whole]) => match whole {
                Known::Tuple(items) => items.get(index).cloned(),
                _ => self.control_result(self.builder.resolve(instruction.operands[0]), index),
            },
            // The results of control flow are worked out one at a time, when asked for.
            (op, _) if op.is_control_flow() || is_opaque(op) => None,
            (Operation::Parameter, _) => {
                let literal = self.knowledge.assumed.get(&id)?.clone();
                self.literal(id, &literal)
            }
            (Operation::Constant(literal), _) => self.literal(id, literal),
            _ => self.array(id, operands),
        }
    }

    fn literal(&mut self, id: Id, literal: &Literal) -> Option<Known> {
        self.room(id, literal.len() as i64, 1)?;
        Some(literal.iter().map(Element::Exact).collect())
    }

    /// Checks the limits for a result of `count` elements that take `steps` each.
    fn room(&mut self, id: Id, count: i64, steps: i64) -> Option<()> {
        if count > MAX_ELEMENTS {
            self.knowledge.too_costly.insert(id);
            return None;
        }
        let steps = count.saturating_mul(steps);
        ((steps <= FREE_WORK && self.frames.is_empty()) || self.charge(id, steps)).then_some(())
    }

    /// The `results` of `computation` when its parameters are as given.
    fn call(
        &mut self,
        computation: Computation,
        args: impl IntoIterator<Item = (Id, Known)>,
        results: &[Id],
    ) -> Vec<Known> {
        self.frames.push((self.builder.body(computation).region, args.into_iter().collect()));
        let results = results.iter().map(|&result| self.evaluate(result)).collect();
        self.frames.pop();
        results
    }

    /// Calls a function of scalars.
    fn call_scalars(
        &mut self,
        computation: Computation,
        args: impl Iterator<Item = Element>,
    ) -> Vec<Element> {
        let body = self.builder.body(computation);
        let args = body.params.iter().copied().zip(args.map(Known::All));
        self.call(computation, args, &body.results).iter().map(|known| known.get(0)).collect()
    }
}

/// Why a tensor is not a constant.
pub struct Obstacles<'b> {
    /// The parameters of the entry whose values would make it one; empty if none would.
    pub parameters: Vec<Tensor<'b>>,
    /// A chain of dependence, from the tensor back to a value that is unknown in itself.
    pub chain: Vec<Tensor<'b>>,
    /// The chain ends at a loop's state.
    pub varies_in_loop: bool,
    /// The chain ends at an instruction that was past the limits of evaluation.
    pub too_costly: bool,
}

impl Builder {
    fn evaluating<R>(&self, work: impl FnOnce(&mut Evaluator) -> R) -> R {
        let knowledge = &mut self.knowledge.borrow_mut();
        work(&mut Evaluator { builder: self, knowledge, frames: Vec::new() })
    }
}

impl<'b> Tensor<'b> {
    /// The value, if it follows from constants and assumed parameters.
    pub fn constant(self) -> Option<Literal> {
        if let Operation::Constant(literal) = &self.builder.get(self.builder.resolve(self.id)).op {
            return Some(literal.clone());
        }
        let values: Option<Vec<_>> = self.each_known()?.map(Element::exact).collect();
        Literal::vector(self.dtype(), values?).reshaped(self.dims())
    }

    /// The value, if a few small steps make it of constants. Asking uses none of the module's limit
    /// on evaluation, and so can't change what is known of anything else.
    pub fn evident_constant(self) -> Option<Literal> {
        const MAX_STEPS: usize = 64;
        const MAX_SEEN: i64 = 1 << 14;
        let (builder, mut pending, mut elements) = (self.builder, vec![self.id], 0);
        for _ in 0..MAX_STEPS {
            let Some(id) = pending.pop().map(|id| builder.resolve(id)) else { break };
            let instruction = builder.get(id);
            elements += builder.tensor(id).count();
            let is_plain = !instruction.op.is_control_flow()
                && !matches!(instruction.op, Operation::Parameter);
            (is_plain && elements <= MAX_SEEN).then_some(())?;
            pending.extend(&instruction.operands);
        }
        pending.is_empty().then_some(())?;
        let knowledge = &mut Knowledge::default();
        let known = Evaluator { builder, knowledge, frames: Vec::new() }.evaluate(self.id);
        let values: Option<Vec<_>> =
            (0..self.count() as usize).map(|index| known.get(index).exact()).collect();
        Literal::vector(self.dtype(), values?).reshaped(self.dims())
    }

    /// What is known of each element; `None` if there are too many to list.
    pub fn known_elements(self) -> Option<Vec<Element>> {
        self.each_known().map(Vec::from_iter)
    }

    fn each_known(self) -> Option<impl Iterator<Item = Element>> {
        (matches!(self.shape(), Shape::Array(..)) && self.count() <= MAX_ELEMENTS).then(|| {
            let known = self.builder.evaluating(|evaluator| evaluator.evaluate(self.id));
            (0..self.count() as usize).map(move |index| known.get(index))
        })
    }

    /// The greatest value that any of these integers can have. See [`Element::upper_bound`].
    pub fn upper_bound(self) -> Option<i64> {
        let bounds = self.each_known()?.map(|element| element.upper_bound(self.dtype()));
        bounds.collect::<Option<Vec<i64>>>()?.into_iter().max()
    }

    /// Gives this parameter a value for evaluation. The module is then right for that value only.
    pub fn assume(self, value: Literal) {
        let mut knowledge = self.builder.knowledge.borrow_mut();
        knowledge.assumed.insert(self.id, value);
        knowledge.values.retain(|_, known| known.is_exact());
    }

    pub fn obstacles(self) -> Obstacles<'b> {
        let builder = self.builder;
        let mut came_from = FxHashMap::from_iter([(builder.resolve(self.id), None)]);
        let mut pending = vec![builder.resolve(self.id)];
        let (mut parameters, mut sources) = (Vec::new(), Vec::new());
        builder.evaluating(|evaluator| {
            while let Some(id) = pending.pop() {
                let mut unknown = evaluator.dependencies(id);
                unknown.retain(|&operand| !evaluator.evaluate(operand).is_exact());
                let instruction = builder.get(id);
                if matches!(instruction.op, Operation::Parameter)
                    && instruction.region == Region::ENTRY
                {
                    parameters.push(id);
                } else if unknown.is_empty() {
                    sources.push(id);
                }
                for operand in unknown.into_iter().rev().map(|operand| builder.resolve(operand)) {
                    came_from.entry(operand).or_insert_with(|| {
                        pending.push(operand);
                        Some(id)
                    });
                }
            }
        });
        // No input can remove another kind of source, so that is the one to show.
        let end = sources.first().or(parameters.first()).copied().unwrap_or(self.id);
        let back = std::iter::successors(Some(end), |id| came_from.get(id).copied().flatten());
        let mut chain: Vec<Tensor> = back.map(|id| builder.tensor(id)).collect();
        chain.reverse();
        if !sources.is_empty() {
            parameters.clear();
        }
        Obstacles {
            parameters: parameters.into_iter().map(|id| builder.tensor(id)).collect(),
            chain,
            varies_in_loop: sources.contains(&end)
                && matches!(builder.get(end).op, Operation::Parameter),
            too_costly: builder.knowledge.borrow().too_costly.contains(&end),
        }
    }
}
