//! StableHLO, in each of the forms that it travels in.

pub mod import;
pub mod read;
pub mod write;
