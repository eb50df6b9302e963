//! The files that a manifest names, as the schema's [`Files`] describes them.

use std::{fs, path::Path};

use bytes::Bytes;
use serde_json::Value;
use sha2::{Digest, Sha256};
use tpubridge_proto::bundle::v1::Files;

use super::{Contents, folder::is_plain_name, json::descriptor};

fn sha256(content: &[u8]) -> String {
    hex::encode(Sha256::digest(content))
}

/// Adds `content` to `files`, and names it in `owner[key]`; null there if it is empty.
pub fn attach(owner: &mut Value, key: &str, stem: &str, content: Bytes, files: &mut Contents) {
    let (schema, digest_key) = (descriptor::<Files>(), format!("{key}_sha256"));
    let pattern = schema.get_field_by_name(key).expect("the schema has this file").default_value();
    let name = pattern.as_str().filter(|_| !content.is_empty()).map(|name| name.replace('*', stem));
    owner[key] = name.clone().into();
    if schema.get_field_by_name(&digest_key).is_some() {
        owner[digest_key] = name.as_ref().map(|_| sha256(&content)).into();
    }
    files.extend(name.map(|name| (name, content)));
}

/// Reads the file that `owner[key]` names, leaving null there, and checks it against its digest.
pub fn detach(owner: &mut Value, key: &str, dir: &Path) -> Result<Bytes, String> {
    let Some(Value::String(name)) = owner.get_mut(key).map(Value::take) else {
        return Ok(Bytes::new());
    };
    if !is_plain_name(&name) {
        return Err(format!("`{name}` is not the name of a file in it"));
    }
    let content = fs::read(dir.join(&name)).map_err(|cause| format!("`{name}`: {cause}"))?;
    match owner[format!("{key}_sha256")].as_str() {
        Some(digest) if digest != sha256(&content) => {
            Err(format!("`{name}` does not match its checksum"))
        }
        _ => Ok(content.into()),
    }
}

/// The files that `manifest` names within its folder; `None` if it is not one of ours.
pub fn names(manifest: &Value) -> Option<Vec<String>> {
    let clusters = manifest["format"].as_u64().and(manifest["clusters"].as_array())?;
    let schema = descriptor::<Files>();
    let keys = || schema.fields().filter(|key| key.default_value().as_str() != Some(""));
    let owners = clusters.iter().chain([&manifest["host"], manifest]);
    let named = owners.flat_map(|owner| keys().filter_map(|key| owner[key.name()].as_str()));
    let is_ours = clusters.iter().all(Value::is_object);
    is_ours.then(|| named.filter(|name| is_plain_name(name)).map(str::to_owned).collect())
}
