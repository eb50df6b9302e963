//! Putting a bundle's files in place, over nothing but another bundle.
//!
//! Wherever a writer is stopped, the folder holds the old bundle or the new one. A new folder is
//! filled under another name. One that exists can't be swapped, as it may be a mount point, someone's
//! current folder or the home of other files, so there it is the manifest that is swapped, twice:
//!
//! 1. The new files are written under interim names, and a manifest that names those goes in place.
//! 2. They are linked to their lasting names, and the lasting manifest goes in place.
//! 3. The old files and the interim names are removed.
//!
//! An index is to its folders what a manifest is to its files.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::path::{self, Path};
use std::time::{Duration, Instant};

use serde::{Serialize, Serializer};
use serde_json::Value;
use tpubridge_diagnostic::{Result, error};

use super::manifest::Draft;
use super::owned::{JOURNAL, Owned, SCRATCH, entries};
use super::{Contents, INDEX, MANIFEST, files, unwritable};

const INTERIM: &str = ".tpubridge-next-";
/// How long a reader or a writer waits for its turn.
const PATIENCE: Duration = Duration::from_secs(120);

/// What a folder is to hold.
pub enum Tree {
    Bundle { manifest: Draft, files: Contents },
    Several { index: Value, folders: Vec<(String, Tree)> },
}

/// As the content of its head.
impl Serialize for Tree {
    fn serialize<S: Serializer>(&self, json: S) -> Result<S::Ok, S::Error> {
        match self {
            Tree::Bundle { manifest, .. } => manifest.serialize(json),
            Tree::Several { index, .. } => index.serialize(json),
        }
    }
}

impl Tree {
    /// The file that readers look for.
    fn head(&self) -> &'static str {
        if matches!(self, Tree::Bundle { .. }) { MANIFEST } else { INDEX }
    }

    /// The head's text, if `prefix` were before the name of each part.
    fn head_with(&mut self, prefix: &str) -> io::Result<String> {
        self.rename_parts(|name| format!("{prefix}{name}"));
        let text = text_of(self);
        self.rename_parts(|name| name[prefix.len()..].to_owned());
        text
    }

    fn rename_parts(&mut self, rename: impl Fn(&str) -> String) {
        let names: Vec<&mut Value> = match self {
            Tree::Bundle { manifest, .. } => files::names_mut(&mut manifest.outline),
            Tree::Several { index, .. } => {
                files::list(index, "bundles").map(|entry| &mut entry["folder"]).collect()
            }
        };
        for name in names {
            *name = rename(name.as_str().unwrap_or_default()).into();
        }
    }

    /// The entries that the head names.
    fn parts(&self) -> Vec<String> {
        match self {
            Tree::Bundle { files, .. } => files.iter().map(|(name, _)| name.clone()).collect(),
            Tree::Several { folders, .. } => folders.iter().map(|(name, _)| name.clone()).collect(),
        }
    }

    fn write_parts(&self, dir: &Path, prefix: &str) -> io::Result<()> {
        let path = |name: &str| dir.join(format!("{prefix}{name}"));
        match self {
            Tree::Bundle { files, .. } => {
                files.iter().try_for_each(|(name, content)| fs::write(path(name), content))
            }
            Tree::Several { folders, .. } => {
                folders.iter().try_for_each(|(name, tree)| tree.write_new(&path(name)))
            }
        }
    }

    fn write_new(&self, dir: &Path) -> io::Result<()> {
        fs::create_dir(dir)?;
        self.write_parts(dir, "")?;
        fs::write(dir.join(self.head()), text_of(self)?)
    }

    /// Fails if a file of the user's has a name that this needs.
    fn check_room(&self, dir: &Path, old: &Owned) -> io::Result<()> {
        let is_taken =
            |name: &str| !old.names.contains(name) && dir.join(name).symlink_metadata().is_ok();
        let in_the_way = |name: &str| {
            let problem = format!("`{}` is in the way", dir.join(name).display());
            Err(io::Error::new(ErrorKind::AlreadyExists, problem))
        };
        if is_taken(self.head()) {
            return in_the_way(self.head());
        }
        match self {
            Tree::Bundle { files, .. } => files.iter().try_for_each(|(name, content)| {
                let is_same = || fs::read(dir.join(name)).is_ok_and(|there| there == *content);
                let is_free = !is_taken(name) || (old.is_guess && is_same());
                if is_free { Ok(()) } else { in_the_way(name) }
            }),
            Tree::Several { folders, .. } => {
                folders.iter().try_for_each(|(name, tree)| match dir.join(name) {
                    file if file.is_file() => in_the_way(name),
                    folder => tree.check_room(&folder, &Owned::of(&folder)),
                })
            }
        }
    }
}

/// It is an error if `dir` holds something, and no bundle.
pub fn check_destination(dir: &Path) -> Result<()> {
    claim(dir, File::try_lock_shared).map(drop)
}

/// If `dir` exists, the lock on it and the entries of the bundle there.
fn claim(dir: &Path, try_lock: TryLock) -> Result<Option<(Option<File>, Owned)>> {
    let refuse = |what: &str| {
        Err(error!(BadRequest, "`{}` {what}, so it is not overwritten", dir.display())
            .help("name a new or empty folder, or an earlier bundle"))
    };
    match fs::read_dir(dir) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(None),
        Err(_) if dir.is_file() => refuse("is a file"),
        Err(cause) => Err(unwritable(dir, cause)),
        Ok(_) => {
            let turn = lock(dir, try_lock).map_err(|cause| unwritable(dir, cause))?;
            let old = Owned::of(dir);
            if old.names.is_empty() && !entries(dir).iter().all(|name| name.starts_with(SCRATCH)) {
                return refuse("is a folder that is not a bundle");
            }
            Ok(Some((turn, old)))
        }
    }
}

pub fn publish(dir: &Path, tree: &mut Tree) -> Result<()> {
    let outcome = match claim(dir, File::try_lock)? {
        Some((_turn, old)) => replace(dir, tree, old),
        None => place(dir, tree),
    };
    outcome.map_err(|cause| unwritable(dir, cause))
}

type TryLock = fn(&File) -> Result<(), TryLockError>;

/// Waits for the folder's other users. `None` on a file system that has no locks.
pub fn lock(dir: &Path, try_lock: TryLock) -> io::Result<Option<File>> {
    let (folder, start) = (File::open(dir)?, Instant::now());
    loop {
        match try_lock(&folder) {
            Ok(()) => return Ok(Some(folder)),
            Err(TryLockError::Error(_)) => return Ok(None),
            Err(_) if start.elapsed() < PATIENCE => std::thread::sleep(Duration::from_millis(2)),
            Err(_) => return Err(io::Error::other("another process keeps its folder locked")),
        }
    }
}

fn place(dir: &Path, tree: &mut Tree) -> io::Result<()> {
    if !dir.exists() {
        match create(&path::absolute(dir)?, tree) {
            // Another writer came first.
            Err(_) if dir.is_dir() => {}
            outcome => return outcome,
        }
    }
    let _turn = lock(dir, File::try_lock)?;
    replace(dir, tree, Owned::of(dir))
}

fn create(dir: &Path, tree: &Tree) -> io::Result<()> {
    let parent = dir.parent().ok_or(ErrorKind::InvalidInput)?;
    fs::create_dir_all(parent)?;
    // The temporary folder is private, and the one in it has the usual permissions.
    let scratch = tempfile::Builder::new().prefix(SCRATCH).tempdir_in(parent)?;
    let staged = scratch.path().join("bundle");
    tree.write_new(&staged)?;
    fs::rename(staged, dir)
}

fn replace(dir: &Path, tree: &mut Tree, mut old: Owned) -> io::Result<()> {
    tree.check_room(dir, &old)?;
    let prefix = format!("{INTERIM}{:016x}-", rand::random::<u64>());
    let interim = |name: &str| dir.join(format!("{prefix}{name}"));
    let (head_name, parts, head) = (tree.head(), tree.parts(), tree.head_with(&prefix)?);
    let swap = |name: &str, text: &str| {
        fs::write(interim(name), text)?;
        move_over(&interim(name), &dir.join(name))
    };

    let both = text_of(&Vec::from_iter(old.names.iter().chain(&parts)))?;
    tree.write_parts(dir, &prefix)
        .and_then(|()| swap(JOURNAL, &both))
        .and_then(|()| swap(head_name, &head))
        .inspect_err(|_| remove_all(dir, &prefix))?;
    let other_head = if head_name == INDEX { MANIFEST } else { INDEX };
    if old.names.remove(other_head) {
        remove(&dir.join(other_head))?;
    }

    match tree {
        Tree::Bundle { files, .. } => files.iter().try_for_each(|(name, content)| {
            let lasting = dir.join(name);
            remove(&lasting)?;
            fs::hard_link(interim(name), &lasting).or_else(|_| fs::write(&lasting, content))
        }),
        Tree::Several { folders, .. } => {
            folders.iter_mut().try_for_each(|(name, tree)| place(&dir.join(name), tree))
        }
    }?;
    // The prefix is random, so nothing but the names has it.
    swap(head_name, &head.replace(&prefix, ""))?;

    for kept in parts.iter().map(String::as_str).chain([head_name, JOURNAL]) {
        old.names.remove(kept);
    }
    old.names.iter().try_for_each(|name| remove(&dir.join(name)))?;
    remove_all(dir, INTERIM);
    remove(&dir.join(JOURNAL))
}

/// As a rename. One over a file has ext4 wait for the disk, in vain while the other files don't.
fn move_over(new: &Path, old: &Path) -> io::Result<()> {
    #[cfg(target_os = "linux")]
    {
        use rustix::fs::{CWD, RenameFlags, renameat_with};
        if old.is_file() && renameat_with(CWD, new, CWD, old, RenameFlags::EXCHANGE).is_ok() {
            return fs::remove_file(new);
        }
    }
    fs::rename(new, old)
}

fn text_of(json: &impl Serialize) -> io::Result<String> {
    Ok(serde_json::to_string_pretty(json)? + "\n")
}

/// Removes a file, or the bundle in a folder and then the folder unless it holds more.
fn remove(path: &Path) -> io::Result<()> {
    match path.symlink_metadata() {
        Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(()),
        Ok(found) if found.is_dir() => {
            let (lists, files): (Vec<_>, Vec<_>) = (Owned::of(path).names.into_iter())
                .partition(|name| [MANIFEST, INDEX, JOURNAL].contains(&name.as_str()));
            files.iter().chain(&lists).try_for_each(|name| remove(&path.join(name)))?;
            remove_all(path, INTERIM);
            let _ = fs::remove_dir(path);
            Ok(())
        }
        _ => fs::remove_file(path),
    }
}

/// Removes the interim entries whose names start with `prefix`. The next writer tries again.
fn remove_all(dir: &Path, prefix: &str) {
    for name in entries(dir).iter().filter(|name| name.starts_with(prefix)) {
        let _ = fs::remove_file(dir.join(name)).or_else(|_| fs::remove_dir_all(dir.join(name)));
    }
}
