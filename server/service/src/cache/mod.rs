//! The cache: memory in front of a [`Store`].
//!
//! Nothing here fails. Whatever goes wrong with the store is logged and becomes a miss.

mod bucket;
mod entry;
mod lease;
mod store;

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
pub use entry::{Key, Kind};
use lease::{Contender, Lease};
use prost::Message;
pub use store::{Listed, Store};
use tpubridge_proto::v1;
use tracing::Instrument;

use crate::WorkSettings;
use crate::metrics::Metrics;
use crate::stages::blocking;

/// About what an entry costs in memory besides its bytes.
const ENTRY_OVERHEAD: usize = 256;

pub(crate) struct Cache {
    memory: moka::sync::Cache<(Kind, Key), Bytes>,
    store: Option<Arc<Store>>,
    lease_term: Duration,
    metrics: Arc<Metrics>,
}

/// Who compiles an executable that was not in the cache.
pub(crate) enum Claim {
    /// Another server did.
    Stored(Box<v1::Executable>),
    /// This one must. It has no lease if the store gives none.
    Ours(Option<Lease>),
}

impl Cache {
    pub fn new(store: Option<Store>, settings: &WorkSettings, metrics: Arc<Metrics>) -> Cache {
        let memory = moka::sync::Cache::builder()
            .max_capacity(settings.cache_memory.as_u64())
            // A fleet asks for what was just compiled, however often it once asked for the rest.
            .eviction_policy(moka::policy::EvictionPolicy::lru())
            .weigher(|_, payload: &Bytes| {
                (payload.len() + ENTRY_OVERHEAD).try_into().unwrap_or(u32::MAX)
            })
            .build();
        let store = store.map(|store| Arc::new(store.counting(metrics.store_errors.clone())));
        Cache { memory, store, lease_term: settings.lease, metrics }
    }

    #[tracing::instrument(name = "cache.get", skip_all, fields(kind = kind.name(), %key))]
    pub async fn get<M: Message + Default>(&self, kind: Kind, key: Key) -> Option<M> {
        let (result, payload) = match self.memory.get(&(kind, key)) {
            Some(payload) => ("memory", Some(payload)),
            None => self.load(kind, key).await,
        };
        self.metrics
            .cache_lookups
            .get_or_create(&[("kind", kind.name()), ("result", result)])
            .inc();
        M::decode(payload?).ok()
    }

    /// Returns once the store has the entry, or has failed to take it.
    #[tracing::instrument(name = "cache.put", skip_all, fields(kind = kind.name(), %key))]
    pub async fn put(&self, kind: Kind, key: Key, payload: Bytes) {
        self.remember(kind, key, payload.clone());
        let Some(store) = self.store.clone() else { return };
        let started = Instant::now();
        let write = async move {
            let sealed = blocking(move || entry::seal(key, payload)).await;
            store.write_entry(kind, key, sealed).await;
        };
        // A task of its own, so that finished work is kept even if its callers leave now.
        _ = tokio::spawn(write.in_current_span()).await;
        self.metrics.finished("store", started);
    }

    /// Waits until this server holds the lease on `key`, or another has stored its executable.
    #[tracing::instrument(name = "cache.lease", skip_all, fields(%key))]
    pub async fn claim(&self, key: Key, on_wait: impl FnOnce()) -> Claim {
        let Some(store) = &self.store else { return Claim::Ours(None) };
        let mut contender = Contender::new(store.clone(), key, self.lease_term);
        let (mut on_wait, mut pause) = (Some(on_wait), Duration::from_millis(50));
        loop {
            let Ok(lease) = contender.try_acquire().await else { return Claim::Ours(None) };
            // A lease is also free when its holder has just finished.
            let stored = self.load(Kind::Executable, key).await.1;
            if let Some(stored) = stored.and_then(|payload| v1::Executable::decode(payload).ok()) {
                if let Some(lease) = lease {
                    lease.release().await;
                }
                return Claim::Stored(Box::new(stored));
            }
            if lease.is_some() {
                return Claim::Ours(lease);
            }
            if let Some(on_wait) = on_wait.take() {
                on_wait();
            }
            tokio::time::sleep(pause).await;
            pause = (pause * 2).min(Duration::from_millis(500));
        }
    }

    /// Reads the store, and names the result for the metrics. A damaged entry stays until the
    /// recompile overwrites it: deleting it could delete another server's repair.
    async fn load(&self, kind: Kind, key: Key) -> (&'static str, Option<Bytes>) {
        let Some(store) = &self.store else { return ("miss", None) };
        let Some(sealed) = store.read_entry(kind, key).await else { return ("miss", None) };
        let Some(payload) = blocking(move || entry::open(key, sealed)).await else {
            tracing::warn!(kind = kind.name(), %key, "a cache entry is damaged");
            return ("damaged", None);
        };
        self.remember(kind, key, payload.clone());
        ("store", Some(payload))
    }

    fn remember(&self, kind: Kind, key: Key, payload: Bytes) {
        self.memory.insert((kind, key), payload);
        // Left to itself it evicts after dozens of writes, which is too late for large entries.
        self.memory.run_pending_tasks();
    }
}
