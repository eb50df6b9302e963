//! Ops on tensors whose sizes are known only at run time.

use crate::prelude::*;
use crate::registry::Entry;

/// Lowers `op`, whose own lowering takes only static shapes.
pub fn lower(op: &Op, entry: &Entry) -> Lowered {
    (entry.lower)(op)
}
