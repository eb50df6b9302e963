//! Follows a loop's integers to its end, which bounds its lists and run-time sizes.

use tpubridge_diagnostic::{Setting, help};

use super::{Loop, Pass, truth};
use crate::prelude::*;
use crate::value::form::Form;

/// The most trips to simulate while the condition is unknown, unless the request gives a bound.
const PATIENCE: usize = 1 << 12;

/// What simulation has found for the slots.
#[derive(Clone, Copy, PartialEq)]
pub enum Ranges {
    Unknown,
    /// From a pass in which nodes failed, so the lists behind those have none.
    WithGaps,
    Known,
}

impl<'a> Loop<'a> {
    /// Simulates the loop, and keeps the ranges of its integers if it is seen to end.
    pub(super) fn find_ranges(&mut self, pass: &Pass<'a>) -> bool {
        let (hlo, Some(goes_on)) = (self.op.hlo(), pass.goes_on) else { return false };
        let [mut initial, mut next] = self.ends(pass);
        // A list's buffers may still be too short, so what they hold can't be trusted.
        let slots = self.slots.iter().enumerate();
        for (at, slot) in slots.filter(|(_, slot)| matches!(slot.form, Form::List { .. })) {
            let leaves = slot.parameters(hlo).into_iter().enumerate();
            for (place, unknown) in leaves.filter(|(_, leaf)| leaf.rank() > 0) {
                (initial[at][place], next[at][place]) = (unknown, unknown);
            }
        }
        let condition = hlo.close(pass.test.region, &pass.test.params.concat(), &[goes_on]);
        let body = hlo.close(pass.step.region, &pass.step.params.concat(), &next.concat());
        let patience = self.most_trips.map_or(PATIENCE, |most| most.max(0) as usize);
        let Some(ranges) = hlo.loop_ranges(&initial.concat(), condition, body, patience) else {
            return false;
        };
        let mut ranges = ranges.into_iter();
        for (slot, leaves) in self.slots.iter_mut().zip(&initial) {
            slot.ranges = ranges.by_ref().take(leaves.len()).collect();
        }
        let has_gaps = pass.step.leaving.iter().any(|value| value.fault().is_some());
        self.ranges = if has_gaps { Ranges::WithGaps } else { Ranges::Known };
        true
    }

    /// As `find_ranges`, after specializing on the counts that the condition reads. If that does
    /// not help, it reports the loop.
    pub(super) fn insist_on_ranges(&mut self, pass: &Pass<'a>) -> bool {
        let (op, executor, hlo) = (self.op, self.op.executor, self.op.hlo());
        let cells = self.slots[op.values.len() + 1..].iter().map(|slot| slot.initial.clone());
        executor.replace_cells(cells.collect());
        let first =
            hlo.within(hlo.new_region(), || truth(op, &op.call(self.condition, op.values)?[0]));
        let counts = first.map(|first| first.obstacles().parameters).unwrap_or_default();
        let counts =
            counts.into_iter().filter(|input| input.dtype().is_integer() && input.count() == 1);
        let unknown = counts.filter_map(|count| executor.demand(count).err());
        let missing = unknown.flat_map(|unknown| unknown.inputs).collect();
        let found = self.find_ranges(pass);
        if !found {
            executor.report(self.unbounded(missing));
        }
        found
    }

    pub(super) fn unbounded(&self, missing: Vec<String>) -> Diagnostic {
        let name = &self.op.node.name;
        let mut help = help![
            "set maximum_iterations in the model, or pass ",
            Setting::LoopBounds,
            format!(" {name}=N, which stops the loop after N trips")
        ];
        if !missing.is_empty() {
            let names = missing.join("`, `");
            help = help![format!("give the value of `{names}` with "), Setting::Values, ", ", help];
        }
        error!(
            Unbounded,
            "a list grows in the loop `{name}`, whose number of trips has no known bound"
        )
        .at(self.op.site())
        .help(help)
        .needs_inputs(missing)
    }
}
