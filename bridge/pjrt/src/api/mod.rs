//! A safe wrapper of the PJRT C API. Each handle frees itself, and keeps alive what it came from.

mod buffer;
mod client;
mod executable;
mod ffi;
mod handler;
mod heap;
mod plugin;
mod process;
mod topology;
mod value;

pub use buffer::Buffer;
pub use client::{Client, LoadedExecutable};
pub use executable::Executable;
pub use handler::Line;
pub use heap::{release_free_memory, release_threads_memory, reuse_working_memory};
pub use plugin::{Error, Plugin};
pub use process::{Purpose, exit_at_once, glibc_version};
pub use topology::Topology;
pub use value::Value;
