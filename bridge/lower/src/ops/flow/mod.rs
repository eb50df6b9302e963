//! Constants, identities, calls, branches, loops and the containers that pass through them.

mod basic;

use crate::prelude::*;

pub fn register(ops: &mut Registry) {
    basic::register(ops);
}
