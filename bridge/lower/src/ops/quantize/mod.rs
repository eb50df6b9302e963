use crate::prelude::*;

pub fn register(_ops: &mut Registry) {}
