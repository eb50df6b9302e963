//! Notices any change of the HLO, by a digest for each fixture and for each model in this folder.
//!
//! `BLESS=1 cargo test -p tpubridge-replay digest` rewrites `digests.txt`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};
use tpubridge_proto::v1;

use crate::fixtures;

/// Parts of the names of the ops that `bfloat16` may change.
const PRODUCTS: [&str; 4] = ["Conv", "Dot", "Einsum", "MatMul"];

fn path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/replay/digest").join(name)
}

fn model(name: &str) -> v1::Program {
    let content = fs::read(path(name)).unwrap().into();
    v1::Program { model: Some(v1::File { name: "model".into(), content }), ..Default::default() }
}

fn digest(request: &v1::Program) -> Result<String, String> {
    let lowered = tpubridge_driver::lower(request).map_err(|faults| faults.to_string())?;
    let hash =
        lowered.clusters.iter().fold(Sha256::new(), |hash, each| hash.chain_update(&each.hlo));
    Ok(hex::encode(&hash.finalize()[..8]))
}

fn digests() -> BTreeMap<String, String> {
    let mut digests = BTreeMap::new();
    let mut add = |name: &str, request: v1::Program, has_products: bool| {
        digests.insert(name.to_owned(), digest(&request)?);
        if has_products && let Ok(narrow) = digest(&v1::Program { bfloat16: true, ..request }) {
            digests.insert(format!("bfloat16/{name}"), narrow);
        }
        Ok::<(), String>(())
    };
    for case in fixtures::cases() {
        let has_products = case.ops.iter().any(|op| PRODUCTS.iter().any(|part| op.contains(part)));
        // A fixture that stops lowering loses its line, and so counts as changed.
        let _ = add(&case.name, case.request(), has_products);
    }
    for name in ["executor", "products", "regions", "replicated", "sharded"] {
        let has_products = matches!(name, "products" | "replicated" | "sharded");
        add(&format!("mlir/{name}"), model(&format!("{name}.mlir")), has_products).unwrap();
    }
    digests
}

#[test]
fn the_digest_of_each_case_is_as_recorded() {
    let (found, file) = (digests(), path("digests.txt"));
    if std::env::var_os("BLESS").is_some() {
        let lines = found.iter().map(|(name, digest)| format!("{digest} {name}\n"));
        fs::write(&file, lines.collect::<String>()).unwrap();
    }
    let text = fs::read_to_string(file).unwrap();
    let lines = text.lines().map(|line| line.split_once(' ').unwrap());
    let recorded: BTreeMap<&str, &str> = lines.map(|(digest, name)| (name, digest)).collect();
    let names: BTreeSet<&str> =
        found.keys().map(String::as_str).chain(recorded.keys().copied()).collect();
    let change = |name: &str| match (recorded.get(name), found.get(name)) {
        (None, _) => Some(format!("{name} is new")),
        (_, None) => Some(format!("{name} no longer lowers, or is gone")),
        (Some(old), Some(new)) => (old != new).then(|| format!("{name} has other HLO")),
    };
    let changes: Vec<String> = names.into_iter().filter_map(change).collect();
    assert!(
        changes.is_empty(),
        "{} of {} cases changed:\n{}\n\nlibtpu compiled the HLO of commit f3dc835, so a change loses \
         that evidence. If the change is needed, record it with \
         `BLESS=1 cargo test -p tpubridge-replay digest`, and say why in the commit.",
        changes.len(),
        recorded.len(),
        changes.join("\n")
    );
}
