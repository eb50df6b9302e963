//! Loads a model or a bundle once, and calls it many times, from several threads.
//!
//! A [`Program`] is one signature, with its executables on some [`Devices`]. A [`State`] holds the
//! variables and tables that its calls read and write, and which several programs may share.
//!
//! ```ignore
//! let devices = Devices::cpu(plugins);
//! let program = Program::resident(&request, &devices, 16)?;
//! let state = State::default();
//! state.restore(&request, &program)?;
//! let outputs = program.call(&state, &[("x".to_owned(), x.into())])?;
//! ```

mod devices;
mod kernels;
mod memory;
mod model;
mod program;
mod state;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use devices::{Compiler, Devices, Plugins, compiler_name};
pub use kernels::{host_ops, zeros};
pub use memory::{keep_memory_small, release_free_memory, release_threads_memory};
pub use model::{Model, Signature};
pub use program::{Outputs, Port, Program};
pub use state::State;
pub use tpubridge_driver::STACK_BYTES;
pub use tpubridge_tensor::{HostTensor, Strings};

/// A call that panics is reported by itself, and leaves what it had locked in order.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
