//! A loop's state.

use tpubridge_hlo::{Element, LoopRanges};

use crate::prelude::*;
use crate::value::form::{Constants, Form};
use crate::value::ranges::within;

/// One value of a loop's state: an operand, the trip counter, or a cell.
pub struct Slot {
    pub initial: Value,
    pub form: Form,
    /// If not, the body sees `initial` itself, and with it any constant.
    pub carried: bool,
    /// A pass has shown that it changes.
    pub changes: bool,
    /// For each leaf, what simulation has found.
    pub ranges: Vec<Option<LoopRanges>>,
}

impl Slot {
    pub fn new(op: &Op, initial: &Value, carried: bool) -> Slot {
        let form = initial.pack(op.hlo(), Constants::Lengths).form;
        Slot { initial: initial.clone(), form, carried, changes: false, ranges: Vec::new() }
    }

    /// `form`, widened to take the initial value too.
    pub fn with_initial(&self, hlo: &Builder, form: Form) -> Result<Form> {
        form.join(&self.initial.pack(hlo, Constants::Lengths).form)
    }

    pub fn leaves_of<'b>(&self, hlo: &'b Builder, value: &Value) -> Vec<Tensor<'b>> {
        match value {
            _ if !self.carried => Vec::new(),
            // Its node failed. Nothing is emitted then, but simulation must see an unknown.
            Value::Opaque(_) => self.parameters(hlo),
            _ => value.pack(hlo, Constants::None).padded(hlo, &self.form, &[]),
        }
    }

    pub fn parameters<'b>(&self, hlo: &'b Builder) -> Vec<Tensor<'b>> {
        let leaves = if self.carried { self.form.leaves(&[]) } else { Vec::new() };
        leaves.into_iter().map(|leaf| hlo.parameter(leaf.shape)).collect()
    }

    /// The value that these leaves make, with what `known` picks from their ranges.
    pub fn value<'b>(
        &self,
        hlo: &'b Builder,
        leaves: &[Tensor<'b>],
        known: fn(&LoopRanges) -> Option<&Vec<Element>>,
    ) -> Value {
        if !self.carried {
            return self.initial.clone();
        }
        let annotate = |(at, &leaf): (usize, &Tensor<'b>)| {
            let ranges = self.ranges.get(at).and_then(Option::as_ref);
            ranges.and_then(known).map_or(leaf, |known| within(leaf, known))
        };
        self.form.unpack(hlo, &mut leaves.iter().enumerate().map(annotate))
    }
}
