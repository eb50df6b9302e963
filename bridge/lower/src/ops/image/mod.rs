//! Resizing, colours, and choosing among boxes.

mod colour;
mod crop;
mod resize;
mod suppression;

use crate::prelude::*;

pub fn register(ops: &mut Registry) {
    register!(ops, colour, crop, resize, suppression);
}
