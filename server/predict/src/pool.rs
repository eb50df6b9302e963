//! The threads that run programs, behind a bounded queue.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::thread;
use std::time::Duration;

use crossbeam_channel::{Sender, bounded};
use tokio::sync::oneshot;
use tpubridge_diagnostic::{Diagnostic, Diagnostics, Result, error};
use tpubridge_runtime::{STACK_BYTES, release_free_memory};

type Job = Box<dyn FnOnce() + Send>;

/// Working memory is kept for this long at least, as a run that lacks it waits for new pages.
const IDLE: Duration = Duration::from_secs(5);

pub struct Pool {
    jobs: Sender<Job>,
    was_used: Arc<AtomicBool>,
}

fn release_memory_when_idle(was_used: Weak<AtomicBool>) {
    while let Some(was_used) = was_used.upgrade() {
        if !was_used.swap(false, Relaxed) {
            release_free_memory();
        }
        thread::sleep(IDLE);
    }
}

/// A thread on which the runtime needs no stack of its own.
pub fn spawn(work: impl FnOnce() + Send + 'static) -> Result<()> {
    let thread = thread::Builder::new().stack_size(STACK_BYTES + (8 << 20)).spawn(work);
    thread.map(drop).map_err(|cause| error!(Internal, "a thread can't be started: {cause}"))
}

pub fn full(setting: &str) -> Diagnostic {
    error!(Overloaded, "the model's queue is full")
        .help(format!("try again later, add servers, or raise {setting}"))
}

impl Pool {
    /// By default there are twice as many threads as cores, since one may be waiting for a compile.
    pub fn start(threads: Option<usize>, queue: usize) -> Result<Pool> {
        let (sender, jobs) = bounded::<Job>(queue);
        for _ in 0..threads.unwrap_or(2 * thread::available_parallelism().map_or(1, usize::from)) {
            let jobs = jobs.clone();
            spawn(move || {
                jobs.into_iter().for_each(|job| _ = catch_unwind(AssertUnwindSafe(job)))
            })?;
        }
        let was_used = Arc::new(AtomicBool::new(true));
        let watched = Arc::downgrade(&was_used);
        spawn(move || release_memory_when_idle(watched))?;
        Ok(Pool { jobs: sender, was_used })
    }

    /// Work whose caller has gone by the time that its turn comes is skipped.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T, Diagnostics> + Send + 'static,
    ) -> Result<T, Diagnostics> {
        let (sender, outcome) = oneshot::channel();
        let job = move || {
            if !sender.is_closed() {
                _ = sender.send(work());
            }
        };
        self.was_used.store(true, Relaxed);
        self.jobs.try_send(Box::new(job)).map_err(|_| full("--queue"))?;
        outcome.await.map_err(|_| error!(Internal, "the request has failed in the server"))?
    }
}
