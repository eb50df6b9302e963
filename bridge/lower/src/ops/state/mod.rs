//! Ops on resource variables.

mod indexed;
mod optimizers;
mod variables;

pub use variables::assign;

use crate::prelude::*;

pub fn register(ops: &mut Registry) {
    indexed::register(ops);
    optimizers::register(ops);
    variables::register(ops);
}
