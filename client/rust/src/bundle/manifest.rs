//! Between a bundle and its files. The manifest is the API's messages as JSON, with large fields
//! moved to files, and each executable's metadata merged into its cluster.

use std::{fs, mem::take, path::Path};

use bytes::Bytes;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};
use tpubridge_proto::v1;

use super::{
    Bundle, FORMAT, Files, MANIFEST,
    folder::{Names, is_plain_name},
    json::{from_json, to_json},
};

const KIND_PREFIX: &str = "ARGUMENT_KIND_";

fn sha256(content: &[u8]) -> String {
    hex::encode(Sha256::digest(content))
}

/// The items of a list; none if it is missing.
fn list<'a>(json: &'a mut Value, key: &str) -> impl Iterator<Item = &'a mut Value> + use<'a> {
    json.get_mut(key).and_then(Value::as_array_mut).into_iter().flatten()
}

fn fields(json: Value) -> Map<String, Value> {
    if let Value::Object(fields) = json { fields } else { Map::new() }
}

/// Adds a file, and returns its name for the manifest; null if there is nothing to write.
fn attach(files: &mut Files, name: String, content: Bytes) -> Value {
    if content.is_empty() {
        return Value::Null;
    }
    files.push((name.clone(), content));
    name.into()
}

/// The manifest, and all of the bundle's files with the manifest last.
pub fn encode(bundle: &Bundle) -> (Value, Files) {
    let (mut files, mut names) = (Files::new(), Names::default());
    let clusters: Vec<Value> = (bundle.clusters())
        .map(|(cluster, executable)| {
            encode_cluster(cluster.clone(), executable, &names.claim(&cluster.name), &mut files)
        })
        .collect();

    let mut program = (bundle.compilation.program.as_ref()).map_or_else(Default::default, |own| {
        let (specializations, host) = (own.specializations.clone(), own.host.clone());
        v1::LoweredProgram { clusters: Vec::new(), specializations, host }
    });
    let host_graph = program.host.as_mut().map(|host| take(&mut host.graph_def));
    let mut program = to_json(&program);
    if let Some(graph) = host_graph {
        program["host"]["graph_def"] = attach(&mut files, "host.pb".to_owned(), graph);
    }
    program["clusters"] = clusters.into();

    let hardware = bundle.compilation.target.as_ref();
    let mut manifest = fields(json!({
        "format": FORMAT,
        "bridge_version": bundle.bridge_version,
        "model": bundle.model,
        "request": to_json(&without_bulk(bundle.request.clone())),
        "target": bundle.target,
        "topology": hardware.map(to_json),
        "bucket": bundle.compilation.bucket,
        "options": to_json(&bundle.options),
        "timings": bundle.compilation.timings.as_ref().map(to_json),
        "constants": attach(&mut files, Bundle::CONSTANTS.to_owned(), bundle.constants.clone()),
        "constants_sha256": (!bundle.constants.is_empty()).then(|| sha256(&bundle.constants)),
    }));
    manifest.extend(fields(program));
    let manifest = Value::Object(manifest);
    let mut text = serde_json::to_vec_pretty(&manifest).unwrap_or_default();
    text.push(b'\n');
    files.push((MANIFEST.to_owned(), text.into()));
    (manifest, files)
}

fn without_bulk(mut request: v1::Program) -> v1::Program {
    request.feeds.clear();
    let single =
        [&mut request.model, &mut request.metadata, &mut request.config, &mut request.debug_info];
    for file in single.into_iter().flatten().chain(&mut request.definitions) {
        file.content.clear();
    }
    request
}

fn encode_cluster(
    mut cluster: v1::Cluster,
    executable: Option<&v1::Executable>,
    stem: &str,
    files: &mut Files,
) -> Value {
    let (hlo, metadata) = (take(&mut cluster.hlo), take(&mut cluster.compile_metadata));
    let mut json = to_json(&cluster);
    json["hlo_sha256"] = sha256(&hlo).into();
    json["hlo"] = attach(files, format!("{stem}.hlo.pb"), hlo);
    json["compile_metadata"] = attach(files, format!("{stem}.metadata.pb"), metadata);
    for (arg, json) in cluster.args.iter().zip(list(&mut json, "args")) {
        json["kind"] = arg.kind().as_str_name().trim_start_matches(KIND_PREFIX).into();
    }
    for key in ["args", "results"] {
        let is_untiled =
            |tensor: &&mut Value| tensor["tiles"].as_array().is_some_and(Vec::is_empty);
        let untiled = list(&mut json, key).filter(is_untiled);
        untiled.for_each(|tensor| tensor["tiles"] = Value::Null);
    }
    let Some(mut executable) = executable.cloned() else { return json };

    for (key, layouts) in
        [("args", &executable.argument_layouts), ("results", &executable.output_layouts)]
    {
        for (tensor, layout) in list(&mut json, key).zip(layouts) {
            tensor["layout"] = layout.as_str().into();
        }
    }
    json["executable_sha256"] = sha256(&executable.content).into();
    json["executable"] = attach(files, format!("{stem}.pjrt"), take(&mut executable.content));
    json["cache"] = if executable.cache_hit { "hit" } else { "miss" }.into();
    json["cache_key"] = executable.key.as_str().into();
    let said = ["content", "sha256", "key", "cache_hit", "argument_layouts", "output_layouts"];
    for (key, value) in fields(to_json(&executable)) {
        if !said.contains(&key.as_str()) {
            json[key] = value;
        }
    }
    json
}

/// What makes a manifest one of ours, and the files that it names. The rest is skipped unparsed.
#[derive(Deserialize)]
pub struct Outline {
    #[serde(rename = "format")]
    _format: u64,
    clusters: Vec<Attachments>,
    host: Option<Attachments>,
    constants: Option<String>,
}

#[derive(Deserialize)]
struct Attachments {
    hlo: Option<String>,
    executable: Option<String>,
    compile_metadata: Option<String>,
    graph_def: Option<String>,
}

impl Outline {
    pub fn file_names(self) -> impl Iterator<Item = String> {
        let parts = self.clusters.into_iter().chain(self.host);
        let named = parts.flat_map(|of| [of.hlo, of.executable, of.compile_metadata, of.graph_def]);
        named.chain([self.constants]).flatten().filter(|name| is_plain_name(name))
    }
}

/// Reads the file that `json[key]` names, leaving null there, and checks it against its digest.
fn detach(json: &mut Value, key: &str, dir: &Path) -> Result<Bytes, String> {
    let Some(Value::String(name)) = json.get_mut(key).map(Value::take) else {
        return Ok(Bytes::new());
    };
    if !is_plain_name(&name) {
        return Err(format!("`{name}` is not the name of a file in it"));
    }
    let content = fs::read(dir.join(&name)).map_err(|cause| format!("`{name}`: {cause}"))?;
    match json[format!("{key}_sha256")].as_str() {
        Some(digest) if digest != sha256(&content) => {
            Err(format!("`{name}` does not match its checksum"))
        }
        _ => Ok(content.into()),
    }
}

pub fn decode(mut manifest: Value, dir: &Path) -> Result<Bundle, String> {
    Outline::deserialize(&manifest).map_err(|cause| format!("in the manifest, {cause}"))?;
    let (mut clusters, mut executables) = (Vec::new(), Vec::new());
    for json in list(&mut manifest, "clusters") {
        let (cluster, executable) = decode_cluster(json.take(), dir)?;
        clusters.push(cluster);
        executables.extend(executable);
    }
    if !executables.is_empty() && executables.len() != clusters.len() {
        return Err("only some of its clusters have executables".to_owned());
    }
    manifest["clusters"].take();
    let host_graph = detach(&mut manifest["host"], "graph_def", dir)?;
    let constants = detach(&mut manifest, "constants", dir)?;
    let mut program: v1::LoweredProgram = from_json(manifest.clone())?;
    program.clusters = clusters;
    program.host.iter_mut().for_each(|host| host.graph_def = host_graph.clone());

    let text = |key: &str| manifest[key].as_str().map(str::to_owned);
    let present = |key: &str| Some(manifest[key].clone()).filter(|json| !json.is_null());
    Ok(Bundle {
        model: text("model").unwrap_or_default(),
        request: present("request").map(from_json).transpose()?.unwrap_or_default(),
        target: text("target"),
        options: present("options").map(from_json).transpose()?.unwrap_or_default(),
        bridge_version: text("bridge_version").unwrap_or_default(),
        constants,
        compilation: v1::Compilation {
            target: present("topology").map(from_json).transpose()?,
            bucket: manifest["bucket"].as_i64().unwrap_or(0) as i32,
            timings: present("timings").map(from_json).transpose()?,
            program: Some(program),
            executables,
            diagnostics: Vec::new(),
        },
    })
}

fn decode_cluster(
    mut json: Value,
    dir: &Path,
) -> Result<(v1::Cluster, Option<v1::Executable>), String> {
    let hlo = detach(&mut json, "hlo", dir)?;
    let compile_metadata = detach(&mut json, "compile_metadata", dir)?;
    let content = detach(&mut json, "executable", dir)?;
    for kind in list(&mut json, "args").filter_map(|arg| arg.get_mut("kind")) {
        *kind = format!("{KIND_PREFIX}{}", kind.as_str().unwrap_or_default()).into();
    }
    let cluster = v1::Cluster { hlo, compile_metadata, ..from_json(json.clone())? };
    if content.is_empty() {
        return Ok((cluster, None));
    }

    let text = |json: &Value, key: &str| json[key].as_str().unwrap_or_default().to_owned();
    let mut layouts = |key| -> Vec<String> {
        list(&mut json, key).filter_map(|each| Some(each.get("layout")?.as_str()?.into())).collect()
    };
    let (argument_layouts, mut output_layouts) = (layouts("args"), layouts("results"));
    // An updated argument's new value reuses its buffer.
    let updated = argument_layouts.iter().zip(&cluster.args).filter(|(_, arg)| arg.updated);
    output_layouts.extend(updated.map(|(layout, _)| layout.clone()));
    let executable = v1::Executable {
        content,
        sha256: text(&json, "executable_sha256"),
        key: text(&json, "cache_key"),
        cache_hit: json["cache"] == "hit",
        argument_layouts,
        output_layouts,
        ..from_json(json)?
    };
    Ok((cluster, Some(executable)))
}
