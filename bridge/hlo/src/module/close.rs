//! Closes a builder's computations: the outer values that a loop or branch uses become extra
//! elements of its tuple. Ids follow the order of closing, so they depend on the program alone.

use std::borrow::Cow;

use rustc_hash::FxHashMap;

use super::liveness::Liveness;
use super::{ClosedComputation, Instruction, Interface, Module};
use crate::proto::tuple_sharding;
use crate::{Builder, Computation, Id, Operation, Region, Shape};

impl Builder {
    /// The module of what `interface` needs. An error is a fault of the caller's.
    pub fn finish<'b>(&'b self, interface: &'b Interface) -> Result<Module<'b>, String> {
        // XLA's CPU backend copies a result that occurs twice, and the copy loses its run-time
        // sizes. So each size gets a form that can't be merged with another's.
        let distinct = |&(position, axis, size): &(usize, usize, Id)| {
            let beyond = self.tensor(interface.results[position]).dim(axis) + 1 + position as i64;
            (self.tensor(size) % beyond.min(i32::MAX.into())).id()
        };
        let sizes: Vec<Id> = interface.dynamic_sizes.iter().map(distinct).collect();
        let (last_id, functions, closed) = Default::default();
        let mut closer = Closer { live: self.liveness(), last_id, functions, closed };
        closer.entry(interface, &sizes)?;
        Ok(Module { interface, computations: closer.closed })
    }
}

/// A computation while it is closed.
#[derive(Default)]
struct Draft<'b> {
    instructions: Vec<Instruction<'b>>,
    positions: FxHashMap<Id, usize>,
}

struct Closer<'b> {
    live: Liveness<'b>,
    last_id: i64,
    /// Reducers are shared by their users.
    functions: FxHashMap<Computation, usize>,
    closed: Vec<ClosedComputation<'b>>,
}

impl<'b> Closer<'b> {
    fn entry(&mut self, interface: &Interface, sizes: &[Id]) -> Result<usize, String> {
        let mut draft = Draft::default();
        for param in &interface.params {
            let at =
                self.add(&mut draft, Operation::Parameter, self.shape(param.value), Vec::new());
            draft.instructions[at].sharding = param.sharding.clone().map(Box::new);
            draft.instructions[at].origin = Some(self.live.builder.tensor(param.value).origin());
            draft.positions.insert(self.live.real(param.value), at);
        }
        let roots = [&interface.results, &interface.effects, sizes].concat();
        let contents =
            self.live.walk(Region::ENTRY, &roots, &|id| draft.positions.contains_key(&id));
        self.instructions(&mut draft, &contents.own)?;

        let mut results = self.positions(&draft, &interface.results)?;
        let sizes = self.positions(&draft, sizes)?;
        for (&(result, axis, _), size) in interface.dynamic_sizes.iter().zip(sizes) {
            let (shape, operands) =
                (self.shape(interface.results[result]), vec![results[result], size]);
            results[result] =
                self.add(&mut draft, Operation::SetDimensionSize(axis), shape, operands);
        }
        let root = self.tuple(&mut draft, results);
        if !interface.result_shardings.is_empty() {
            let sharding = tuple_sharding(interface.result_shardings.clone());
            draft.instructions[root].sharding = Some(Box::new(sharding));
        }
        Ok(self.close(draft, "main", root))
    }

    fn function(&mut self, computation: Computation) -> Result<usize, String> {
        if let Some(&known) = self.functions.get(&computation) {
            return Ok(known);
        }
        let (body, mut draft) = (self.live.builder.body(computation), Draft::default());
        for &param in &body.params {
            let at = self.add(&mut draft, Operation::Parameter, self.shape(param), Vec::new());
            draft.positions.insert(param, at);
        }
        let closed = self.complete(draft, "function", computation, &[])?;
        self.functions.insert(computation, closed);
        Ok(closed)
    }

    /// A loop's condition or body, or a branch: one tuple holds its parameters and `outer`.
    fn over_tuple(
        &mut self,
        role: &'static str,
        computation: Computation,
        outer: &[Id],
    ) -> Result<usize, String> {
        let state = [&self.live.builder.body(computation).params[..], outer].concat();
        let shape = Shape::Tuple(state.iter().map(|&id| self.shape(id).into_owned()).collect());
        let mut draft = Draft::default();
        let tuple = self.add(&mut draft, Operation::Parameter, Cow::Owned(shape), Vec::new());
        for (index, value) in state.into_iter().enumerate() {
            let at =
                self.add(&mut draft, Operation::Element(index), self.shape(value), vec![tuple]);
            draft.positions.insert(value, at);
        }
        self.complete(draft, role, computation, if role == "body" { outer } else { &[] })
    }

    /// Adds the computation's own instructions, and returns its results followed by `passed_on`.
    fn complete(
        &mut self,
        mut draft: Draft<'b>,
        role: &'static str,
        computation: Computation,
        passed_on: &[Id],
    ) -> Result<usize, String> {
        let contents = self.live.of(computation);
        self.instructions(&mut draft, &contents.own)?;
        let results = [&self.live.builder.body(computation).results, passed_on].concat();
        let results = self.positions(&draft, &results)?;
        let root = match (role, &results[..]) {
            ("function" | "condition", &[only]) => only,
            _ => self.tuple(&mut draft, results),
        };
        Ok(self.close(draft, role, root))
    }

    fn instructions(&mut self, draft: &mut Draft<'b>, ids: &[Id]) -> Result<(), String> {
        draft.positions.reserve(ids.len());
        draft.instructions.reserve(ids.len() + 1);
        for &id in ids {
            if !draft.positions.contains_key(&id) {
                let instruction = self.instruction(draft, id)?;
                draft.positions.insert(id, draft.instructions.len());
                draft.instructions.push(instruction);
            }
        }
        Ok(())
    }

    fn instruction(&mut self, draft: &mut Draft<'b>, id: Id) -> Result<Instruction<'b>, String> {
        let (built, origin) = (self.live.builder.get(id), self.live.builder.tensor(id).origin());
        let (mut operands, mut shape) = (self.positions(draft, &built.operands)?, self.shape(id));
        let mut called = Vec::new();
        match (&built.op, &built.called[..]) {
            (Operation::Invalid | Operation::Parameter, _) => {
                return Err(format!("`{}` has no value", origin.name));
            }
            (Operation::While, &[body, condition]) => {
                let mut outer =
                    [&self.live.of(condition).outer[..], &self.live.of(body).outer].concat();
                outer.sort_unstable();
                outer.dedup();
                called.push(self.over_tuple("body", body, &outer)?);
                called.push(self.over_tuple("condition", condition, &outer)?);
                operands.extend(self.positions(draft, &outer)?);
                operands = vec![self.tuple(draft, operands)];
                shape = draft.instructions[operands[0]].shape.clone();
            }
            (Operation::Conditional, branches) => {
                for &branch in branches {
                    let contents = self.live.of(branch);
                    called.push(self.over_tuple("branch", branch, &contents.outer)?);
                    let outer = self.positions(draft, &contents.outer)?;
                    operands.push(self.tuple(draft, outer));
                }
            }
            (_, functions) => {
                called =
                    functions.iter().map(|&each| self.function(each)).collect::<Result<_, _>>()?;
            }
        }
        let (operation, sharding) = (Cow::Borrowed(&built.op), built.sharding.get().cloned());
        let (id, origin) = (self.new_id(), Some(origin));
        Ok(Instruction { id, operation, shape, operands, called, sharding, origin })
    }

    fn positions(&self, draft: &Draft, values: &[Id]) -> Result<Vec<usize>, String> {
        let position = |&value: &Id| {
            draft.positions.get(&self.live.real(value)).copied().ok_or_else(|| {
                let name = &self.live.builder.tensor(value).origin().name;
                format!("a value of `{name}` is used outside its computation")
            })
        };
        values.iter().map(position).collect()
    }

    fn shape(&self, value: Id) -> Cow<'b, Shape> {
        Cow::Borrowed(&self.live.builder.get(value).shape)
    }

    fn tuple(&mut self, draft: &mut Draft<'b>, items: Vec<usize>) -> usize {
        let shapes = items.iter().map(|&at| Shape::clone(&draft.instructions[at].shape)).collect();
        self.add(draft, Operation::Tuple, Cow::Owned(Shape::Tuple(shapes)), items)
    }

    /// Adds an instruction that the builder does not have.
    fn add(
        &mut self,
        draft: &mut Draft<'b>,
        operation: Operation,
        shape: Cow<'b, Shape>,
        operands: Vec<usize>,
    ) -> usize {
        let (id, operation) = (self.new_id(), Cow::Owned(operation));
        let (called, sharding, origin) = Default::default();
        draft.instructions.push(Instruction {
            id,
            operation,
            shape,
            operands,
            called,
            sharding,
            origin,
        });
        draft.instructions.len() - 1
    }

    fn close(&mut self, draft: Draft<'b>, role: &'static str, root: usize) -> usize {
        let id = self.new_id();
        self.closed.push(ClosedComputation { role, id, instructions: draft.instructions, root });
        self.closed.len() - 1
    }

    fn new_id(&mut self) -> i64 {
        self.last_id += 1;
        self.last_id
    }
}
