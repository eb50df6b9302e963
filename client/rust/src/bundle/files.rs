//! The files that a manifest names, as the schema's [`Files`] describes them.

use std::{collections::HashSet, fs, path::Path};

use bytes::Bytes;
use prost_reflect::prost_types::FieldDescriptorProto;
use serde_json::Value;
use sha2::{Digest, Sha256};
use tpubridge_proto::bundle::v1::Files;

use super::{Contents, owned::is_plain_name, schema};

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

    /// `attached-assets_vocab.txt` for `assets/vocab.txt`, so as not to take a name of the user's.
    pub fn claim_attachment(&mut self, name: &str) -> String {
        let is_plain =
            |end: &str| end.len() <= 16 && end.chars().all(|c| c.is_ascii_alphanumeric());
        let split = name.rsplit_once('.').filter(|(_, end)| is_plain(end) && !end.is_empty());
        let (stem, extension) = split.unwrap_or((name, "bin"));
        format!("{}.{extension}", self.claim(&format!("attached-{stem}")))
    }
}

/// The items of a list; none if it is missing.
pub fn list<'a>(json: &'a mut Value, key: &str) -> impl Iterator<Item = &'a mut Value> + use<'a> {
    json.get_mut(key).and_then(Value::as_array_mut).into_iter().flatten()
}

/// What writers call the file under `key`.
pub fn file_name(key: &str, stem: &str) -> String {
    field(key).expect("the schema has this file").default_value().replace('*', stem)
}

fn field(key: &str) -> Option<&'static FieldDescriptorProto> {
    schema::of::<Files>().field.iter().find(|field| field.name() == key)
}

fn sha256(content: &[u8]) -> String {
    hex::encode(Sha256::digest(content))
}

/// Adds `content` to `files`, and names it in `owner[key]`; null there if it is empty.
pub fn attach(owner: &mut Value, key: &str, stem: &str, content: Bytes, files: &mut Contents) {
    let name = (!content.is_empty()).then(|| file_name(key, stem));
    owner[key] = name.clone().into();
    owner[format!("{key}_sha256")] = name.as_ref().map(|_| sha256(&content)).into();
    files.extend(name.map(|name| (name, content)));
}

/// Reads the file that `owner[key]` names, leaving null there, and checks it against its digest.
/// Earlier releases wrote none for some files.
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
pub fn names(manifest: &mut Value) -> Option<Vec<String>> {
    let clusters = manifest["format"].as_u64().and(manifest["clusters"].as_array())?;
    clusters.iter().all(Value::is_object).then_some(())?;
    let named = names_mut(manifest).into_iter().filter_map(|name| name.as_str());
    Some(named.filter(|name| is_plain_name(name)).map(str::to_owned).collect())
}

/// Each place where `manifest` names a file.
pub fn names_mut(manifest: &mut Value) -> Vec<&mut Value> {
    let is_name = |key: &str, value: &Value| {
        value.is_string() && !key.ends_with("_sha256") && field(key).is_some()
    };
    let (mut owners, mut names) = (vec![manifest], Vec::new());
    while let Some(owner) = owners.pop() {
        for (key, value) in owner.as_object_mut().into_iter().flatten() {
            match key.as_str() {
                "clusters" | "attachments" => {
                    owners.extend(value.as_array_mut().into_iter().flatten())
                }
                "host" => owners.push(value),
                _ if is_name(key, value) => names.push(value),
                _ => {}
            }
        }
    }
    names
}
