//! XLA's compilers and runtimes, reached through the PJRT C API of a plugin loaded at run time.
//!
//! A [`Target`] names hardware and needs no plugin. A [`PluginFile`] is a plugin on disk, fetched
//! on first use. [`compile`] makes an executable, and a [`Runtime`] runs one. All of the project's
//! `unsafe` is in the `api` module.

#![deny(unsafe_code)]

#[allow(unsafe_code)]
mod api;
mod callbacks;
mod compile;
pub mod estimate;
mod fetch;
mod module;
mod options;
mod plugin_file;
mod refusal;
mod runtime;
mod shape;
mod target;
mod tuple;

pub use api::{exit_at_once, release_free_memory, release_threads_memory, reuse_working_memory};
pub use compile::{compile, preload};
pub use fetch::sha256;
pub use options::EXECUTABLE_FORMAT;
pub use plugin_file::{LIBTPU_VERSIONS, PluginFile};
pub use runtime::{Buffer, LoadedCluster, Runtime};
pub use target::{Platform, Target};
