//! A finished module: only live instructions, in closed computations.

mod close;
mod liveness;

use std::borrow::Cow;

use crate::{Id, OpSharding, Operation, Origin, Shape};

/// What a module takes and returns.
#[derive(Default)]
pub struct Interface {
    pub name: String,
    pub params: Vec<Parameter>,
    /// They are returned as a tuple.
    pub results: Vec<Id>,
    /// One for each result, or none.
    pub result_shardings: Vec<OpSharding>,
    /// Results with a run-time size: the result's position, the axis, and the `s32` size.
    pub dynamic_sizes: Vec<(usize, usize, Id)>,
    /// Results that reuse a parameter's buffer: the result's position, and the parameter's.
    pub aliases: Vec<(usize, usize)>,
    /// Instructions to keep although no result needs them.
    pub effects: Vec<Id>,
}

pub struct Parameter {
    /// Usually a parameter. Any other instruction is cut off from its operands.
    pub value: Id,
    pub sharding: Option<OpSharding>,
    pub same_on_all_replicas: bool,
}

impl From<Id> for Parameter {
    fn from(value: Id) -> Parameter {
        Parameter { value, sharding: None, same_on_all_replicas: false }
    }
}

/// A read-only view of what a builder holds. See [`crate::Builder::finish`].
pub struct Module<'b> {
    pub interface: &'b Interface,
    /// Each comes after those that it calls, so the entry is the last.
    pub computations: Vec<ClosedComputation<'b>>,
}

/// A computation that uses no outer value.
///
/// The entry returns a tuple. A loop's body and condition and a branch each take one tuple, which
/// ends with the outer values that they use; a body and a branch return a tuple. Any other is a
/// function of scalars, which returns a tuple only if it has several results.
pub struct ClosedComputation<'b> {
    /// `main`, `body`, `condition`, `branch` or `function`.
    pub role: &'static str,
    /// Unique among the module's computations and instructions.
    pub id: i64,
    /// The parameters come first, in order. Every instruction comes after its operands.
    pub instructions: Vec<Instruction<'b>>,
    /// The position of the result.
    pub root: usize,
}

pub struct Instruction<'b> {
    pub id: i64,
    pub operation: Cow<'b, Operation>,
    pub shape: Cow<'b, Shape>,
    /// Positions among the computation's instructions.
    pub operands: Vec<usize>,
    /// Positions among the module's computations.
    pub called: Vec<usize>,
    pub sharding: Option<Box<OpSharding>>,
    /// `None` for one that only passes values into a computation or out of it.
    pub origin: Option<&'b Origin>,
}

impl<'b> ClosedComputation<'b> {
    pub fn parameters(&self) -> impl Iterator<Item = &Instruction<'b>> {
        self.instructions.iter().take_while(|each| matches!(*each.operation, Operation::Parameter))
    }
}
