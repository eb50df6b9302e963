//! A compiled or lowered program as a folder: `manifest.json`, and the files that it names.

mod files;
mod folder;
mod json;
mod manifest;
mod outline;
mod owned;
mod schema;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::{io, path::Path};

use bytes::Bytes;
use folder::Tree;
pub use json::to_json;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tpubridge_diagnostic::{Diagnostic, Result, error};
use tpubridge_proto::{
    bundle::v1::{Manifest, Quantization},
    v1,
};

const MANIFEST: &str = "manifest.json";
/// Lists the bundles in a folder that holds several.
const INDEX: &str = "bundles.json";

/// Files by their names.
type Contents = Vec<(String, Bytes)>;

/// One program, for one target and one set of shapes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Bundle {
    /// What to call the model in messages and reports.
    pub model: String,
    /// What was asked for. Its feeds and the content of its files are not saved.
    pub request: v1::Program,
    /// The target as the request spelled it; `None` if the program was only lowered.
    pub target: Option<String>,
    pub options: v1::CompileOptions,
    /// It has no executables if the program was only lowered.
    pub compilation: v1::Compilation,
    /// The version of tpubridge that lowered the program.
    pub bridge_version: String,
    /// An `.npz` of the constants that were made inputs of the program; empty if none was.
    pub constants: Bytes,
    /// Any further files, under any names.
    pub attachments: BTreeMap<String, Bytes>,
    /// How the model was quantized, and what that cost.
    pub quantization: Option<Quantization>,
}

impl Bundle {
    /// The file that holds [`constants`](Bundle::constants).
    pub const CONSTANTS: &str = "constants.npz";

    /// Whether `path` looks like a bundle rather than a model.
    pub fn is_at(path: &Path) -> bool {
        let holds_any = |names: [&str; 2]| names.iter().any(|name| path.join(name).is_file());
        holds_any([MANIFEST, INDEX]) && !holds_any(["saved_model.pb", "saved_model.pbtxt"])
    }

    /// Reads a bundle, and verifies the digest of each file.
    pub fn load(dir: &Path) -> Result<Bundle> {
        let path = dir.join(MANIFEST);
        let damaged = |cause: String| damaged(&path, cause);
        let _turn = folder::lock(dir, File::try_lock_shared);
        let index = owned::indexed_bundles(dir);
        if let Err(cause) = &index
            && !path.exists()
            && dir.join(INDEX).exists()
        {
            return Err(self::damaged(&dir.join(INDEX), cause.to_string()));
        }
        if let Ok(names) = index {
            return Err(error!(BadFile, "`{}` holds several bundles", dir.display())
                .help(format!("name one of its folders: {}", names.join(", "))));
        }
        let manifest: Value = read_json(&path).map_err(|cause| damaged(cause.to_string()))?;
        if let Some(theirs) = manifest["format"].as_u64().filter(|&n| n > format().into()) {
            return Err(error!(
                BadFile,
                "the bundle has format {theirs}, and ours is {}",
                format()
            )
            .in_file(path.display().to_string())
            .help("upgrade tpubridge, or compile the model again"));
        }
        manifest::decode(manifest, dir).map_err(damaged)
    }

    /// Reads the bundle in `dir`, or all that [`save_all`](Bundle::save_all) put there.
    pub fn load_all(dir: &Path) -> Result<Vec<Bundle>> {
        let _turn = folder::lock(dir, File::try_lock_shared);
        match owned::indexed_bundles(dir) {
            Ok(names) => names.iter().map(|name| Bundle::load(&dir.join(name))).collect(),
            Err(_) => Ok(vec![Bundle::load(dir)?]),
        }
    }

    /// Refuses a destination that [`save`](Bundle::save) would refuse, before the work is done.
    pub fn check_destination(dir: &Path) -> Result<()> {
        folder::check_destination(dir)
    }

    /// Writes the bundle whole or not at all, and returns its manifest. `dir` must be absent,
    /// empty or an earlier bundle, in which files that are not the bundle's are kept.
    pub fn save(&self, dir: &Path) -> Result<Value> {
        let mut tree = manifest::encode(self);
        folder::publish(dir, &mut tree)?;
        Ok(json!(tree))
    }

    /// As [`save`](Bundle::save), and quicker where the manifest is not wanted.
    pub fn write(&self, dir: &Path) -> Result<()> {
        folder::publish(dir, &mut manifest::encode(self))
    }

    /// Writes each bundle to a folder within `dir`, all or none, under the rules of
    /// [`save`](Bundle::save). Returns the index, which lists the folders.
    pub fn save_all(bundles: &[Bundle], dir: &Path) -> Result<Value> {
        let bucketed = bundles.iter().any(|bundle| bundle.compilation.bucket > 0);
        let (mut names, mut folders, mut entries) = (files::Names::default(), vec![], vec![]);
        for bundle in bundles {
            let bucket = bundle.compilation.bucket;
            let target = bundle.target.as_deref().unwrap_or("hlo");
            let suffix = if bucketed { format!("-bucket{bucket}") } else { String::new() };
            let name = names.claim(&format!("{target}{suffix}"));
            entries.push(json!({"folder": name, "target": bundle.target, "bucket": bucket}));
            folders.push((name, manifest::encode(bundle)));
        }
        let mut tree =
            Tree::Several { index: json!({"format": format(), "bundles": entries}), folders };
        folder::publish(dir, &mut tree)?;
        Ok(json!(tree))
    }

    /// The bundle's `manifest.json`.
    pub fn manifest(&self) -> Value {
        json!(manifest::encode(self))
    }

    /// Each cluster, with its executable if it has one.
    pub fn clusters(&self) -> impl Iterator<Item = (&v1::Cluster, Option<&v1::Executable>)> {
        let clusters = self.compilation.program.iter().flat_map(|program| &program.clusters);
        clusters.enumerate().map(|(at, cluster)| (cluster, self.compilation.executables.get(at)))
    }

    /// The inputs whose values were built into the HLO.
    pub fn specializations(&self) -> &[v1::Feed] {
        self.compilation.program.as_ref().map_or(&[], |program| &program.specializations)
    }
}

/// The version of the manifests that we write.
fn format() -> u32 {
    Manifest::default().format()
}

fn read_json<T: DeserializeOwned>(path: &Path) -> io::Result<T> {
    Ok(serde_json::from_slice(&fs::read(path)?)?)
}

fn damaged(file: &Path, cause: String) -> Diagnostic {
    error!(BadFile, "the bundle can't be read: {cause}")
        .in_file(file.display().to_string())
        .help("write it again with `tpubridge compile`")
}

fn unwritable(dir: &Path, cause: io::Error) -> Diagnostic {
    let help = match cause.kind() {
        io::ErrorKind::AlreadyExists => "move that file, or name another folder",
        _ => "name a folder that you can write, on a disk with room",
    };
    error!(BadFile, "the bundle can't be written: {cause}")
        .in_file(dir.display().to_string())
        .help(help)
}
