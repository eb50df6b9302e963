//! Tests against the CPU plugin and, where `.ci/libtpu` asks for them, against libtpu.

mod libtpu;
mod modules;
mod plugins;
mod targets;
