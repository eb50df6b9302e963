//! Collects the faults of single nodes, so that one pass reports them all.

use tpubridge_diagnostic::Diagnostic;

use crate::attr::functions_mut;
use crate::explain::more_faults;
use crate::limits::MAX_FAULTS;
use crate::{INVALID, Node};

#[derive(Default)]
pub struct Faults {
    described: Vec<Diagnostic>,
    further: usize,
}

impl Faults {
    /// Past the limit faults are only counted, so a costly description can be left out.
    pub fn has_room(&self) -> bool {
        self.described.len() < MAX_FAULTS
    }

    /// Whether a pass over the whole graph, to find a near name, is still worth its time.
    pub fn are_few(&self) -> bool {
        self.described.len() < 10
    }

    pub fn push(&mut self, fault: Diagnostic) {
        match self.has_room() {
            true => self.described.push(fault),
            false => self.further += 1,
        }
    }

    /// Records `fault` and takes `node` out of the later stages' way.
    pub fn report(&mut self, node: &mut Node, fault: Diagnostic) {
        self.push(fault.at(&*node));
        node.op = INVALID.to_owned();
        node.attrs.keep_marks();
        node.attrs.0.retain_mut(|entry| functions_mut(entry).is_empty());
    }

    pub fn finish(mut self) -> Vec<Diagnostic> {
        self.described.extend((self.further > 0).then(|| more_faults(self.further)));
        self.described
    }
}
