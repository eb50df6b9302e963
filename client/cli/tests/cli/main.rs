//! The binary as users run it, with both real plugins.

mod bundles;
mod compile;
mod memory;
mod models;
mod plugins;
mod rewrites;
mod run;
mod support;
