//! Ops on resource variables.

mod variables;

use crate::prelude::*;

pub fn register(ops: &mut Registry) {
    variables::register(ops);
}
