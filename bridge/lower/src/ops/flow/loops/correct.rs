//! Corrects the guess at a loop's state by what a pass over its body showed.

use tpubridge_diagnostic::Code;

use super::{Loop, Pass, Ranges, Slot};
use crate::prelude::*;
use crate::value::form::{Constants, Form};

/// After this many passes in which lists only grew, they are taken to have no bound.
const MAX_GROWTHS: usize = 3;

/// How the state that a trip leaves differs from the guess.
#[derive(Default)]
struct Difference {
    /// For each slot, a form that takes both.
    forms: Vec<Form>,
    /// A shape changed, or which slots are carried.
    reshaped: bool,
    /// A form changed, if only in the capacity of a list.
    grew: bool,
    /// A form changed in more than that, if only in the ranges of a stack's items.
    items_widened: bool,
}

impl<'a> Loop<'a> {
    /// Says whether the correction calls for another pass. The faults since `records` are this
    /// pass's, and the first `outer_cells` cells were made before the loop.
    pub(super) fn correct(
        &mut self,
        pass: &Pass<'a>,
        records: usize,
        outer_cells: usize,
    ) -> Result<bool> {
        let (op, executor) = (self.op, self.op.executor);
        let faults = executor.faults.borrow().diagnostics(executor.faults_since(records));
        let has_fault = |code| faults.0.iter().any(|each| each.code() == code);
        let failed = !executor.faults_since(records).is_empty();
        let was_blind = self.ranges == Ranges::Unknown;
        let mut difference = self.compare(pass, failed)?;
        let new_cells = self.new_cells(outer_cells);

        // Simulation trusts the ranges of stacks' items, so it must wait until they have settled.
        if difference.reshaped || (difference.items_widened && was_blind) || new_cells > 0 {
            self.slots.iter_mut().for_each(|slot| slot.ranges.clear());
            (self.ranges, self.growths) = (Ranges::Unknown, 0);
        } else if difference.grew {
            if !self.bound_growth(pass, &mut difference, failed)? {
                return Ok(false);
            }
        } else {
            let needs_ranges = has_fault(Code::Unbounded) || has_fault(Code::NotConstant);
            let found = was_blind
                && needs_ranges
                && (self.find_ranges(pass)
                    || (has_fault(Code::Unbounded) && self.insist_on_ranges(pass)));
            if !found {
                return Ok(false);
            }
        }

        // What was pushed so far was computed from a state with no ranges.
        let starts_over = was_blind && self.ranges != Ranges::Unknown;
        for (slot, form) in self.slots.iter_mut().zip(difference.forms) {
            slot.form = if starts_over {
                slot.with_initial(op.hlo(), form.without_ranges())?
            } else {
                form
            };
        }
        self.slots.extend((0..new_cells).map(|_| Slot::new(op, &Value::Absent, true)));
        Ok(true)
    }

    /// Also starts to carry the slots that change, and stops for those that are better constant.
    fn compare(&mut self, pass: &Pass<'a>, failed: bool) -> Result<Difference> {
        let (hlo, operands) = (self.op.hlo(), self.op.values.len());
        let mut found = Difference::default();
        for (at, slot) in self.slots.iter_mut().enumerate() {
            let (entering, leaving) = (&pass.step.entering[at], &pass.step.leaving[at]);
            let mut form = slot.form.clone();
            if entering == leaving {
                // The body may need it as a constant.
                let useful = failed || slot.initial.pack(hlo, Constants::All).form != slot.form;
                let is_steady = slot.carried && !slot.changes && leaving.fault().is_none();
                if is_steady && at < operands && useful {
                    (slot.carried, found.reshaped) = (false, true);
                }
            } else if !(failed && leaving.fault().is_some()) {
                found.reshaped |= !slot.carried;
                (slot.carried, slot.changes) = (true, true);
                form = form.join(&leaving.pack(hlo, Constants::Lengths).form)?;
                found.grew |= form != slot.form;
                let (new, old) = (form.without_capacity(), slot.form.without_capacity());
                found.items_widened |= new != old;
                found.reshaped |= new.without_ranges() != old.without_ranges();
            }
            found.forms.push(form);
        }
        Ok(found)
    }

    /// A gradient that the body began for an outer TensorArray outlives the trip, so it needs a
    /// slot. This counts the slots to add.
    fn new_cells(&self, outer_cells: usize) -> usize {
        let known_cells = self.slots.len() - self.op.values.len() - 1;
        let gradients = self.op.executor.gradients.borrow();
        let outliving = gradients.iter().filter(|(array, ..)| array.0 < outer_cells);
        let needed = outliving.map(|(.., gradient)| gradient.0 + 1).max();
        needed.unwrap_or(0).saturating_sub(known_cells)
    }

    /// Looks for the trip count that growing lists need. If it gives up, it has reported the loop.
    fn bound_growth(
        &mut self,
        pass: &Pass<'a>,
        difference: &mut Difference,
        failed: bool,
    ) -> Result<bool> {
        self.growths += 1;
        if self.growths > MAX_GROWTHS {
            self.op.executor.report(self.unbounded(Vec::new()));
            return Ok(false);
        }
        match self.ranges {
            Ranges::WithGaps if !failed && !difference.items_widened => {
                self.find_ranges(pass);
                (self.ranges, self.growths) = (Ranges::Known, 1);
            }
            Ranges::Unknown => {
                if !self.find_ranges(pass) {
                    // A list with a stated limit grows once, to that, and needs no trip count.
                    if self.growths == 1 {
                        return Ok(true);
                    }
                    if !self.insist_on_ranges(pass) {
                        return Ok(false);
                    }
                }
                // Growth so far was blind, and a loop around this one would take it for real.
                for (form, slot) in difference.forms.iter_mut().zip(&self.slots) {
                    *form = slot.with_initial(self.op.hlo(), form.without_capacity())?;
                }
            }
            Ranges::WithGaps | Ranges::Known => {}
        }
        Ok(true)
    }
}
