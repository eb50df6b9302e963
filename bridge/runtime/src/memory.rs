//! Keeps the memory of a process that serves for long near the size of its weights.

pub use tpubridge_pjrt::{release_free_memory, release_threads_memory};

use crate::devices::has_tpu;

/// Call it before any thread starts.
pub fn keep_memory_small() {
    tpubridge_pjrt::reuse_working_memory();
    // With huge pages, each thread that has ever held a request keeps several of them. A TPU's
    // runtime asks for them all the same.
    if !has_tpu() {
        _ = rustix::thread::disable_transparent_huge_pages(true);
    }
}
