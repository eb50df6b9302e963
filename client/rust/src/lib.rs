//! The Rust client of tpubridge.
