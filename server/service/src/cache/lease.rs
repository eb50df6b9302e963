//! Equal work on several servers is done once, by the one that holds its lease.
//!
//! A lease is an object that only one server can create, and that its holder keeps rewriting. One
//! that stays the same for its whole term has lost its holder; clocks are never compared. Those who
//! waited then race to create the next generation, as not every store can replace an object only if
//! it is unchanged. A lease only saves work: if two servers do compile, both results are right.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use object_store::PutMode;
use object_store::path::Path;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use super::Key;
use super::store::{Store, StoreDown};

/// One server's attempts at one lease.
pub struct Contender {
    store: Arc<Store>,
    key: Key,
    term: Duration,
    generation: u32,
    /// What the lease last held, and since when.
    seen: Option<(Bytes, Instant)>,
}

impl Contender {
    pub fn new(store: Arc<Store>, key: Key, term: Duration) -> Contender {
        Contender { store, key, term, generation: 0, seen: None }
    }

    /// Returns `None` while another server holds the lease.
    pub async fn try_acquire(&mut self) -> Result<Option<Lease>, StoreDown> {
        let path = self.path(self.generation);
        let Some(content) = self.store.read(&path).await? else {
            let created = self.store.write(&path, heartbeat(self.term), PutMode::Create).await?;
            return Ok(created.then(|| self.hold()));
        };
        match &self.seen {
            Some((seen, since)) if *seen == content => {
                if since.elapsed() > term_in(&content).unwrap_or(self.term) {
                    tracing::warn!(key = %self.key, "a lease has expired");
                    (self.generation, self.seen) = (self.generation + 1, None);
                }
            }
            _ => self.seen = Some((content, Instant::now())),
        }
        Ok(None)
    }

    fn hold(&self) -> Lease {
        let (store, term, path) = (self.store.clone(), self.term, self.path(self.generation));
        let generations: Vec<Path> = (0..=self.generation).map(|each| self.path(each)).collect();
        let (held, mut released) = oneshot::channel();
        // One task renews and then deletes, so that no late renewal brings the lease back.
        let keeper = tokio::spawn(async move {
            while tokio::time::timeout(term / 3, &mut released).await.is_err() {
                _ = store.write(&path, heartbeat(term), PutMode::Overwrite).await;
            }
            for path in &generations {
                _ = store.delete(path).await;
            }
        });
        Lease { held, keeper }
    }

    fn path(&self, generation: u32) -> Path {
        Store::lease_path(self.key, generation)
    }
}

/// Dropping it releases it in the background.
pub struct Lease {
    held: oneshot::Sender<()>,
    keeper: JoinHandle<()>,
}

impl Lease {
    pub async fn release(self) {
        drop(self.held);
        _ = self.keeper.await;
    }
}

/// The holder's term in milliseconds, and a number that is new each time.
fn heartbeat(term: Duration) -> String {
    format!("{} {}", term.as_millis(), rand::random::<u64>())
}

fn term_in(heartbeat: &[u8]) -> Option<Duration> {
    let (milliseconds, _) = str::from_utf8(heartbeat).ok()?.split_once(' ')?;
    milliseconds.parse().ok().map(Duration::from_millis)
}
