//! Which instructions a computation needs, and which outer values.

use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::{Builder, Computation, Id, Operation, Region, Shape};

/// What one computation is made of, in the order of building.
#[derive(Default)]
pub(super) struct Contents {
    pub(super) own: Vec<Id>,
    pub(super) outer: Vec<Id>,
}

/// Finds the instructions that roots need.
pub(super) struct Liveness<'b> {
    pub(super) builder: &'b Builder,
    contents: FxHashMap<Computation, Rc<Contents>>,
}

impl Liveness<'_> {
    /// Looks through instructions that emit nothing.
    pub(super) fn real(&self, id: Id) -> Id {
        let mut id = self.builder.resolve(id);
        while let Operation::Within(..) = self.builder.get(id).op {
            id = self.builder.resolve(self.builder.get(id).operands[0]);
        }
        id
    }

    /// Whether each computation is better off with a copy than with one more operand.
    fn is_cheap(&self, id: Id) -> bool {
        let instruction = self.builder.get(id);
        match &instruction.op {
            Operation::Constant(literal) => literal.len() <= 256,
            Operation::Iota(_) => true,
            Operation::Broadcast(axes) if axes.is_empty() => {
                matches!(self.builder.get(instruction.operands[0]).op, Operation::Constant(_))
            }
            _ => false,
        }
    }

    /// The walk stops at `given`, which it lists as outer values.
    pub(super) fn walk(
        &mut self,
        region: Region,
        roots: &[Id],
        given: &dyn Fn(Id) -> bool,
    ) -> Contents {
        let (mut contents, mut seen) = (Contents::default(), FxHashSet::default());
        let mut pending = roots.to_vec();
        while let Some(id) = pending.pop() {
            let id = self.real(id);
            if !seen.insert(id) {
                continue;
            }
            let instruction = self.builder.get(id);
            if given(id) || (instruction.region != region && !self.is_cheap(id)) {
                contents.outer.push(id);
                continue;
            }
            contents.own.push(id);
            pending.extend(&instruction.operands);
            for &called in &instruction.called {
                pending.extend(&self.of(called).outer);
            }
        }
        contents.own.sort_unstable();
        contents.outer.sort_unstable();
        contents
    }

    pub(super) fn of(&mut self, computation: Computation) -> Rc<Contents> {
        if !self.contents.contains_key(&computation) {
            let body = self.builder.body(computation);
            let contents = self.walk(body.region, &body.results, &|_| false);
            self.contents.insert(computation, Rc::new(contents));
        }
        self.contents[&computation].clone()
    }
}

impl Builder {
    /// The outer values that these computations use.
    pub(crate) fn outer_values(&self, computations: &[Computation]) -> Vec<Id> {
        let outer = |&each: &Computation| {
            self.body(each).outer.get_or_init(|| self.liveness().of(each).outer.clone())
        };
        computations.iter().flat_map(outer).copied().collect()
    }

    pub(super) fn liveness(&self) -> Liveness<'_> {
        Liveness { builder: self, contents: FxHashMap::default() }
    }

    /// The values of the entry that `roots` need and that must come from outside: parameters, and
    /// those that `is_given`.
    pub fn inputs_of(&self, roots: &[Id], is_given: &dyn Fn(Id) -> bool) -> Vec<Id> {
        let stop = |id| is_given(id) || matches!(self.get(id).op, Operation::Parameter);
        self.liveness().walk(Region::ENTRY, roots, &stop).outer
    }

    /// The entry's arrays that may differ each time they are computed, from the position `since`
    /// on: random numbers, and the results of loops and branches, which may draw some.
    pub fn unrepeatable(&self, since: usize) -> Vec<Id> {
        let varies = |id: &Id| {
            let instruction = self.get(*id);
            let varies = match &instruction.op {
                Operation::RngUniform | Operation::RngNormal => true,
                Operation::Element(_) => self.get(instruction.operands[0]).op.is_control_flow(),
                _ => false,
            };
            varies
                && instruction.region == Region::ENTRY
                && matches!(instruction.shape, Shape::Array(..))
        };
        (since as u32..self.size() as u32).map(Id).filter(varies).collect()
    }
}
