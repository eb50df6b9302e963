//! The Rust client of tpubridge.

pub mod bundle;
