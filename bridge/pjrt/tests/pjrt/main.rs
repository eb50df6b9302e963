//! Tests against both real plugins.

mod modules;
mod plugins;
mod targets;
