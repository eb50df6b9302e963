//! Ops on tensors whose sizes are known only at run time.

mod bounded;
mod layout;
mod size;

pub use bounded::Bounded;
pub use size::Size;

use crate::prelude::*;
use crate::registry::Entry;

/// Lowers `op`, whose own lowering takes only static shapes.
pub fn lower(op: &Op, entry: &Entry) -> Lowered {
    (entry.lower)(op)
}
