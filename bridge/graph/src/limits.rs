//! The most that a model may hold. `docs/limits.md` lists these for users.

use std::cell::Cell;

use tpubridge_diagnostic::{Result, ensure};

/// Bytes in one file.
pub const MAX_FILE_BYTES: u64 = 4 << 30;

/// Nodes in a graph and the functions that it uses, also once every call is inlined.
pub const MAX_NODES: usize = 5_000_000;

/// Inputs or outputs of one node, and arguments or results of one function.
pub const MAX_ARITY: usize = 1 << 20;

/// Branches of one `_SwitchN`.
pub const MAX_BRANCHES: usize = 1 << 15;

/// Attributes of one node.
pub const MAX_ATTRIBUTES: usize = 256;

/// Levels of messages, regions, types or lists within each other. It is also prost's limit.
pub const MAX_NESTING: usize = 100;

/// Calls, loops and branches within each other.
pub const MAX_CALL_DEPTH: usize = 200;

/// Encoded bytes in the attributes that instantiate one generic function.
pub const MAX_INSTANTIATION_BYTES: usize = 4096;

/// Faults that loading describes. It counts the rest.
pub const MAX_FAULTS: usize = 200;

/// Tensors that lists, regions and generic functions stand for. A few bytes can name a million.
pub const MAX_EXPANSION: usize = 10_000_000;

/// Counts against [`MAX_EXPANSION`].
#[derive(Default)]
pub(crate) struct Expansion(Cell<usize>);

impl Expansion {
    pub fn add(&self, tensors: usize) -> Result<()> {
        self.0.set(self.0.get().saturating_add(tensors));
        ensure!(
            self.0.get() <= MAX_EXPANSION,
            LimitExceeded,
            "the model's functions expand past the limit of {MAX_EXPANSION} tensors"
        );
        Ok(())
    }
}
