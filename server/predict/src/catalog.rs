//! The versions of one model: which are on disk, which are served, and what became of the others.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};
use std::time::{Duration, SystemTime};

use tokio::sync::oneshot;
use tpubridge_diagnostic::{Code, Diagnostic, Diagnostics, error};
use tpubridge_runtime::release_threads_memory;

use crate::batching::Batching;
use crate::settings::{Policy, Source};
use crate::version::Version;
use crate::{Loader, pool, warmup};

/// The most versions that are no longer served, and still have a status.
const ENDED_KEPT: usize = 32;

pub struct Catalog {
    pub source: Source,
    load: Loader,
    batching: Option<Batching>,
    versions: RwLock<BTreeMap<i64, Stage>>,
}

#[derive(Clone)]
pub enum Stage {
    Loading,
    Available(Arc<Version>),
    /// It is tried again when its files change, as they may still have been on their way, or if the
    /// compile service was away.
    Broken(Diagnostics, Files),
    Unloaded,
}

/// The count, the total size and the latest change of the files under a path.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Files(usize, u64, Option<SystemTime>);

impl Files {
    fn under(path: &Path, depth: usize) -> Files {
        let own = path
            .metadata()
            .map_or(Files::default(), |own| Files(1, own.len(), own.modified().ok()));
        let entries = fs::read_dir(path).into_iter().flatten().flatten().filter(|_| depth > 0);
        let below = entries.map(|entry| Files::under(&entry.path(), depth - 1));
        below.fold(own, |a, b| Files(a.0 + b.0, a.1 + b.1, a.2.max(b.2)))
    }
}

/// Loads each model, and returns when all are served. A thread then looks for changes at each
/// `interval`.
pub async fn start(
    catalogs: Vec<Arc<Catalog>>,
    interval: Option<Duration>,
) -> Result<(), Diagnostics> {
    let (sender, started) = oneshot::channel();
    pool::spawn(move || {
        let outcome = catalogs.iter().try_for_each(|catalog| catalog.load_first());
        let interval = interval.filter(|_| outcome.is_ok());
        _ = sender.send(outcome);
        loop {
            // Loading frees several times the size of a model's graph.
            release_threads_memory();
            let Some(interval) = interval else { break };
            std::thread::sleep(interval);
            catalogs.iter().for_each(|catalog| catalog.refresh());
        }
    })?;
    started.await.map_err(|_| error!(Internal, "loading has failed in the server"))?
}

impl Catalog {
    pub fn new(source: Source, load: Loader, batching: Option<Batching>) -> Arc<Catalog> {
        Arc::new(Catalog { source, load, batching, versions: RwLock::default() })
    }

    pub fn versions(&self) -> RwLockReadGuard<'_, BTreeMap<i64, Stage>> {
        self.versions.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn versions_mut(&self) -> RwLockWriteGuard<'_, BTreeMap<i64, Stage>> {
        self.versions.write().unwrap_or_else(PoisonError::into_inner)
    }

    /// The version of this number, or else the latest.
    pub fn available(&self, number: Option<i64>) -> Option<Arc<Version>> {
        self.versions().iter().rev().find_map(|(&own, stage)| match stage {
            Stage::Available(version) if number.is_none_or(|number| number == own) => {
                Some(version.clone())
            }
            _ => None,
        })
    }

    /// A path that holds no numbered folder is itself version 1.
    fn on_disk(&self) -> BTreeMap<i64, PathBuf> {
        let entries = fs::read_dir(&self.source.path).into_iter().flatten().flatten();
        let numbered = entries.filter_map(|entry| {
            let number =
                entry.file_name().to_str()?.parse().ok().filter(|&number: &i64| number >= 0)?;
            entry.path().is_dir().then(|| (number, entry.path()))
        });
        let mut found: BTreeMap<_, _> = numbered.collect();
        if found.is_empty() && self.versions().is_empty() {
            found.insert(1, self.source.path.clone());
        }
        found
    }

    fn load_first(&self) -> Result<(), Diagnostics> {
        self.refresh();
        if self.available(None).is_some() {
            return Ok(());
        }
        match self.versions().values().next_back() {
            Some(Stage::Broken(problems, _)) => Err(problems.clone()),
            _ => Err(error!(
                BadFile,
                "the folder has none of the versions of `{}` that are asked for", self.source.name
            )
            .in_file(self.source.path.display().to_string())
            .into()),
        }
    }

    /// No version is unloaded until one that is wanted is served.
    fn refresh(&self) {
        let (most, listed) = match &self.source.policy {
            Policy::Latest(most) => (*most, None),
            Policy::Specific(listed) => (usize::MAX, Some(listed)),
        };
        let on_disk = self.on_disk().into_iter().rev();
        let candidates =
            on_disk.filter(|(number, _)| listed.is_none_or(|all| all.contains(number)));
        let served: Vec<i64> = candidates
            .filter(|(number, path)| self.serve(*number, path))
            .map(|own| own.0)
            .take(most)
            .collect();
        if served.is_empty() {
            return;
        }
        // Dropped after the lock, as freeing a model takes time.
        let mut retired = Vec::new();
        let mut versions = self.versions_mut();
        for (number, stage) in versions.iter_mut().filter(|(number, _)| !served.contains(number)) {
            if matches!(stage, Stage::Available(_)) {
                tracing::info!(model = self.source.name, version = number, "unloaded");
                retired.push(std::mem::replace(stage, Stage::Unloaded));
            }
        }
        let ended: Vec<i64> =
            versions.keys().rev().copied().filter(|own| !served.contains(own)).collect();
        ended.iter().skip(ENDED_KEPT).for_each(|number| _ = versions.remove(number));
    }

    /// Loads and warms a version unless that has been tried, and tells whether it is served.
    fn serve(&self, number: i64, path: &Path) -> bool {
        let known = self.versions().get(&number).cloned();
        if let Some(Stage::Available(_)) = known {
            return true;
        }
        let files = Files::under(path, 2);
        let may_pass = |problem: &Diagnostic| {
            matches!(problem.code(), Code::Unavailable | Code::Overloaded | Code::TimedOut)
        };
        if matches!(known, Some(Stage::Broken(problems, tried)) if tried == files && !problems.0.iter().any(may_pass))
        {
            return false;
        }
        self.versions_mut().insert(number, Stage::Loading);
        let loaded = (self.load)(path).and_then(|(model, examples)| {
            let version = Version::new(number, model, self.batching.as_ref());
            let shapes = self.available(None).map(|old| old.answered()).unwrap_or_default();
            warmup::warm(&version, path, examples, shapes)?;
            Ok(Arc::new(version))
        });
        let (model, is_served) = (&self.source.name, loaded.is_ok());
        match &loaded {
            Ok(_) => tracing::info!(model, version = number, "loaded"),
            Err(problems) => {
                tracing::warn!(model, version = number, error = %problems, "the version is broken")
            }
        }
        let stage = loaded.map_or_else(|problems| Stage::Broken(problems, files), Stage::Available);
        self.versions_mut().insert(number, stage);
        is_served
    }
}
