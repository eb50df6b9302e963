//! Constants, identities, calls, branches, loops and the containers that pass through them.

mod basic;
mod branches;
mod list;
mod loops;
mod optional;
mod tensor_array;
mod tensor_list;

pub use list::{add_variants, zeros_like_variant};

use crate::prelude::*;

pub fn register(ops: &mut Registry) {
    register!(ops, basic, branches, loops, optional, tensor_array, tensor_list);
}
