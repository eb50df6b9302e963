//! Putting a bundle's files in place, whole or not at all, and over nothing but another bundle.

use std::collections::HashSet;
use std::io::{self, ErrorKind};
use std::path::{self, Path, PathBuf};
use std::{env, fs};

use rustix::fs::{CWD, RenameFlags, renameat_with};
use tpubridge_diagnostic::{Result, error};

use super::{Contents, INDEX, MANIFEST, files, read_json, unwritable};

const STAGING_PREFIX: &str = ".tpubridge-";

/// Makes file names from any text. They stay in their folder, and differ in more than case.
#[derive(Default)]
pub struct Names(HashSet<String>);

impl Names {
    pub fn claim(&mut self, text: &str) -> String {
        let keep = |(at, c): (usize, char)| c.is_ascii_alphanumeric() || (c == '-' && at > 0);
        let mut name: String =
            text.char_indices().take(100).map(|c| if keep(c) { c.1 } else { '_' }).collect();
        while name.is_empty() || !self.0.insert(name.to_lowercase()) {
            name = format!("{name}_{}", self.0.len());
        }
        name
    }
}

pub fn is_plain_name(name: &str) -> bool {
    Path::new(name).file_name().is_some_and(|file| file == name)
}

/// The folders that the index in `dir` lists.
pub fn indexed_bundles(dir: &Path) -> io::Result<Vec<String>> {
    let index: serde_json::Value = read_json(&dir.join(INDEX))?;
    let entries = index["format"].as_u64().and(index["bundles"].as_array());
    let names = entries.ok_or(ErrorKind::InvalidData)?.iter().filter_map(|e| e["folder"].as_str());
    Ok(names.filter(|name| is_plain_name(name)).map(str::to_owned).collect())
}

/// The files of the bundle or bundles in `dir`, each manifest before what it names. `None` if
/// there is no bundle.
fn bundle_files(dir: &Path) -> Option<Vec<PathBuf>> {
    let of_one = |folder: &Path| {
        let named = files::names(&read_json(&dir.join(folder).join(MANIFEST)).ok()?)?;
        let names = [MANIFEST.to_owned()].into_iter().chain(named);
        Some(names.map(|name| folder.join(name)).collect::<Vec<_>>())
    };
    of_one(Path::new("")).or_else(|| {
        let folders = indexed_bundles(dir).ok()?;
        let files = folders.iter().filter_map(|folder| of_one(Path::new(folder))).flatten();
        Some([INDEX.into()].into_iter().chain(files).collect())
    })
}

/// The files in `dir` that a new bundle replaces. It is an error if `dir` holds something else.
pub fn owned_entries(dir: &Path) -> Result<Vec<PathBuf>> {
    let refuse = |what: &str| {
        error!(BadRequest, "`{}` {what}, so it is not overwritten", dir.display())
            .help("name a new or empty folder, or an earlier bundle")
    };
    let is_leftover =
        |entry: &fs::DirEntry| entry.file_name().to_string_lossy().starts_with(STAGING_PREFIX);
    match fs::read_dir(dir).map(|entries| entries.flatten().all(|entry| is_leftover(&entry))) {
        Ok(true) => Ok(Vec::new()),
        Ok(false) => bundle_files(dir).ok_or_else(|| refuse("is a folder that is not a bundle")),
        Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        Err(_) if dir.is_file() => Err(refuse("is a file")),
        Err(cause) => Err(unwritable(dir, cause)),
    }
}

/// Makes `dir` hold `files`, of which the last is the one that readers look for.
pub fn publish(dir: &Path, files: &Contents) -> Result<()> {
    let owned = owned_entries(dir)?;
    let publish = || {
        let Ok(dir) = dir.canonicalize() else {
            let dir = path::absolute(dir)?;
            let parent = dir.parent().ok_or(ErrorKind::InvalidInput)?;
            fs::create_dir_all(parent)?;
            let staged = Staged::new(parent, files)?;
            return fs::rename(&staged.root, dir);
        };
        let mut new = files.iter().map(|(name, _)| Path::new(name));
        if let Some(name) = new.find(|&name| {
            !owned.iter().any(|old| old == name) && dir.join(name).symlink_metadata().is_ok()
        }) {
            return Err(io::Error::other(format!("`{}` is in the way", name.display())));
        }
        exchange(&dir, &owned, files).or_else(|_| refill(&dir, &owned, files))
    };
    publish().map_err(|cause| unwritable(dir, cause))
}

/// Files that have been written but are not yet in place. Dropping it removes what is at `root`.
struct Staged {
    root: PathBuf,
    _guard: tempfile::TempDir,
}

impl Staged {
    fn new(parent: &Path, files: &Contents) -> io::Result<Staged> {
        // The temporary folder is private, and the one in it has the usual permissions.
        let guard = tempfile::Builder::new().prefix(STAGING_PREFIX).tempdir_in(parent)?;
        let root = guard.path().join("bundle");
        for (name, content) in files {
            fs::write(with_parent(root.join(name))?, content)?;
        }
        Ok(Staged { root, _guard: guard })
    }
}

/// `path`, once its folder exists.
fn with_parent(path: PathBuf) -> io::Result<PathBuf> {
    path.parent().map(fs::create_dir_all).transpose()?;
    Ok(path)
}

/// Swaps the whole folder in one step. That is only for a folder with nothing else in it.
fn exchange(dir: &Path, owned: &[PathBuf], files: &Contents) -> io::Result<()> {
    let in_use = env::current_dir().is_ok_and(|current| current.starts_with(dir));
    let present = owned.iter().filter(|name| dir.join(name).is_file()).collect::<HashSet<_>>();
    if in_use || count_files(dir)? != present.len() {
        return Err(ErrorKind::ResourceBusy.into());
    }
    let staged = Staged::new(dir.parent().ok_or(ErrorKind::InvalidInput)?, files)?;
    fs::set_permissions(&staged.root, dir.metadata()?.permissions())?;
    Ok(renameat_with(CWD, &staged.root, CWD, dir, RenameFlags::EXCHANGE)?)
}

fn count_files(dir: &Path) -> io::Result<usize> {
    let count = |entry: fs::DirEntry| {
        if entry.file_type()?.is_dir() { count_files(&entry.path()) } else { Ok(1) }
    };
    fs::read_dir(dir)?.map(|entry| count(entry?)).sum()
}

/// For a folder that must stay: a mount point, the current folder, or one with the user's own files
/// in it. The old manifest goes first and the new one comes last, so no reader sees a mixture.
fn refill(dir: &Path, owned: &[PathBuf], files: &Contents) -> io::Result<()> {
    let staged = Staged::new(dir, files)?;
    for name in owned {
        match fs::remove_file(dir.join(name)) {
            Err(cause) if cause.kind() != ErrorKind::NotFound => return Err(cause),
            _ => {}
        }
        if let Some(folder) = name.parent().filter(|folder| !folder.as_os_str().is_empty()) {
            // This succeeds once the folder is empty.
            let _ = fs::remove_dir(dir.join(folder));
        }
    }
    for (name, _) in files {
        fs::rename(staged.root.join(name), with_parent(dir.join(name))?)?;
    }
    Ok(())
}
