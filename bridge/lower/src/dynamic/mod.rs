//! Ops on tensors whose sizes are known only at run time.
//!
//! XLA's own dynamic dimensions are not used inside a program. Such a tensor is data at its bounds
//! plus a size for each axis, and its padding is arbitrary. An op deals with it in one of three
//! ways:
//!
//! - Its lowering is written on [`Bounded`] and [`Size`], as most of the array ops are.
//! - A rule here wraps its static lowering: it masks the padding that the op would mix in, and
//!   gives the results their sizes. Most rules are a one-line [`signature`].
//! - It asks for a static tensor, and [`Op::fixed_along`] refuses. So no op sees a bound as a size.
//!
//! Where TensorFlow would raise an error because sizes disagree at run time, nothing is raised.

mod gather;
mod layout;
mod reductions;
mod rules;
mod signature;
mod windows;

pub use gather::{as_index, gather_along};

use crate::executor::Lowering;
use crate::prelude::*;

/// Makes each op that has a rule follow it when it meets a run-time size.
pub fn add_rules(ops: &mut Registry) {
    for (name, rule) in rules::named() {
        ops.wrap(name, move |op, lowering| {
            let is_padded = op.values.iter().any(|value| matches!(value, Value::Padded(_)));
            let wrapped = Wrapped { op, lowering };
            if is_padded || rule.takes_shape() { rule.apply(&wrapped) } else { wrapped.unchanged() }
        });
    }
}

/// An op, with the lowering that its rule wraps.
struct Wrapped<'w, 'a> {
    op: &'w Op<'a>,
    lowering: &'w Lowering,
}

impl<'a> Wrapped<'_, 'a> {
    fn unchanged(&self) -> Lowered {
        (self.lowering.lower)(self.op)
    }

    /// The outputs of the static lowering, with `first` in place of the first inputs.
    fn on(&self, first: &[Tensor<'a>]) -> Result<Vec<Tensor<'a>>> {
        let rest = self.op.values.iter().skip(first.len()).cloned();
        let values: Vec<Value> = first.iter().map(|&tensor| tensor.into()).chain(rest).collect();
        let outputs = (self.lowering.lower)(&Op { values: &values, ..*self.op })?.0;
        outputs.iter().map(|output| self.op.tensor(output, "a result")).collect()
    }

    /// The input at `position`, and its name.
    fn input(&self, position: usize) -> Result<(Bounded<'a>, &'a str)> {
        let op = self.op;
        let inputs = op.node.signature().map_or(&[][..], |signature| signature.inputs());
        let name = inputs.get(position).or(inputs.last()).map_or("input", |input| &input.name);
        Ok((op.as_bounded(&op.values[position], name)?, name))
    }
}
