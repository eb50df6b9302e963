//! Equal work in one process is done once.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use futures::future::{BoxFuture, FutureExt, Shared, WeakShared};
use tokio::sync::watch;
use tpubridge_proto::v1::Stage;
use tracing::Instrument;

use crate::cache::Key;

type Work<T> = BoxFuture<'static, T>;
type Table<T> = Mutex<HashMap<Key, (WeakShared<Work<T>>, watch::Receiver<Stage>)>>;

/// The work in progress, by key.
///
/// The callers own the work together, and the table only points at it. So it goes on while any of
/// them waits, and is dropped, which kills its worker, when the last one leaves.
pub struct Flights<T>(Arc<Table<T>>);

/// Tells everyone who waits for a piece of work how far it is.
pub struct Announcer(watch::Sender<Stage>);

impl Announcer {
    pub fn reach(&self, stage: Stage) {
        self.0.send_replace(stage);
    }
}

impl<T: Clone + Send + Sync + 'static> Flights<T> {
    pub fn new() -> Self {
        Flights(Arc::default())
    }

    /// Waits for the work under `key`, which `start` begins if nobody has. With no key the work is
    /// not shared. Returns its result, and whether this caller began it.
    pub async fn join<F: Future<Output = T> + Send + 'static>(
        &self,
        key: Option<Key>,
        start: impl FnOnce(Announcer) -> F,
        on_stage: impl Fn(Stage),
    ) -> (T, bool) {
        let (mut work, mut stages, began) = self.find_or_start(key, start);
        stages.mark_changed();
        loop {
            tokio::select! {
                biased;
                Ok(()) = stages.changed() => {
                    let stage = *stages.borrow_and_update();
                    if stage != Stage::Unspecified {
                        on_stage(stage);
                    }
                }
                result = &mut work => return (result, began),
            }
        }
    }

    fn find_or_start<F: Future<Output = T> + Send + 'static>(
        &self,
        key: Option<Key>,
        start: impl FnOnce(Announcer) -> F,
    ) -> (Shared<Work<T>>, watch::Receiver<Stage>, bool) {
        let mut table = self.0.lock().unwrap();
        if let Some((work, stages)) = key.and_then(|key| table.get(&key))
            && let Some(work) = work.upgrade()
        {
            return (work, stages.clone(), false);
        }
        let (sender, stages) = watch::channel(Stage::Unspecified);
        let row = key.map(|key| Row { table: self.0.clone(), key, stages: stages.clone() });
        let work = start(Announcer(sender)).in_current_span().inspect(move |_| drop(row));
        let work = work.boxed().shared();
        if let (Some(key), Some(weak)) = (key, work.downgrade()) {
            table.insert(key, (weak, stages.clone()));
        }
        (work, stages, true)
    }
}

/// Takes the work out of the table when it ends or is dropped.
struct Row<T> {
    table: Arc<Table<T>>,
    key: Key,
    stages: watch::Receiver<Stage>,
}

impl<T> Drop for Row<T> {
    fn drop(&mut self) {
        let mut table = self.table.lock().unwrap();
        // New work may have taken the key while this was being dropped.
        if table.get(&self.key).is_some_and(|(_, stages)| stages.same_channel(&self.stages)) {
            table.remove(&self.key);
        }
    }
}
