//! Ops on resource variables.

mod indexed;
mod optimizers;
mod variables;

pub use variables::assign;

use crate::prelude::*;

pub fn register(ops: &mut Registry) {
    register!(ops, indexed, optimizers, variables);
}
