//! Between a bundle and its files. The manifest is the API's messages as JSON, with large fields
//! moved to files, and each executable's metadata merged into its cluster.

use std::{mem::take, path::Path};

use serde::ser::{Serialize, SerializeMap, Serializer};
use serde_json::{Map, Value, json, value::RawValue};
use tpubridge_proto::{bundle::v1::Manifest, v1};

use super::files::{self, Names, attach, detach, list};
use super::folder::Tree;
use super::json::{from_json, to_json, to_line};
use super::{Bundle, Contents, format, schema};

const KIND_PREFIX: &str = "ARGUMENT_KIND_";

/// A manifest to be written.
pub struct Draft {
    /// All but the clusters' tensors, which are the bulk of it.
    pub outline: Value,
    tensors: Vec<Tensors>,
}

/// A cluster's `args` and its `results`, with a line for each.
type Tensors = [(&'static str, Vec<Box<RawValue>>); 2];

impl Serialize for Draft {
    fn serialize<S: Serializer>(&self, json: S) -> Result<S::Ok, S::Error> {
        let clusters = self.tensors.iter().enumerate();
        let clusters = clusters.map(|(at, own)| With(&self.outline["clusters"][at], own));
        With(&self.outline, &[("clusters", Vec::from_iter(clusters))]).serialize(json)
    }
}

/// An object, with other values for some of its keys.
struct With<'a, T>(&'a Value, &'a [(&'static str, T)]);

impl<T: Serialize> Serialize for With<'_, T> {
    fn serialize<S: Serializer>(&self, json: S) -> Result<S::Ok, S::Error> {
        let mut object = json.serialize_map(None)?;
        for (key, own) in self.0.as_object().into_iter().flatten() {
            match self.1.iter().find(|(name, _)| name == key) {
                Some((_, other)) => object.serialize_entry(key, other)?,
                None => object.serialize_entry(key, own)?,
            }
        }
        object.end()
    }
}

fn fields(json: Value) -> Map<String, Value> {
    if let Value::Object(fields) = json { fields } else { Map::new() }
}

pub fn encode(bundle: &Bundle) -> Tree {
    let (mut files, mut names) = (Contents::new(), Names::default());
    let clusters: Vec<Value> = (bundle.clusters())
        .map(|(cluster, executable)| {
            encode_cluster(cluster, executable, &names.claim(&cluster.name), &mut files)
        })
        .collect();

    let mut program = (bundle.compilation.program.as_ref()).map_or_else(Default::default, |own| {
        let (specializations, host) = (own.specializations.clone(), own.host.clone());
        v1::LoweredProgram { clusters: Vec::new(), specializations, host }
    });
    let host_graph = program.host.as_mut().map(|host| take(&mut host.graph_def));
    let mut program = to_json(&program);
    if let Some(graph) = host_graph {
        attach(&mut program["host"], "graph_def", "", graph, &mut files);
    }
    program["clusters"] = clusters.into();

    let mut envelope = to_json(&Manifest {
        format: Some(format()),
        bridge_version: Some(bundle.bridge_version.clone()),
        model: Some(bundle.model.clone()),
        request: Some(without_bulk(bundle.request.clone())),
        target: bundle.target.clone(),
        topology: bundle.compilation.target.clone(),
        bucket: Some(bundle.compilation.bucket),
        options: Some(bundle.options.clone()),
        timings: bundle.compilation.timings,
        quantization: bundle.quantization.clone(),
    });
    let or_null = |key: &str| (key.to_owned(), envelope[key].clone());
    let listed = (schema::of::<Manifest>().field.iter())
        .filter(|field| field.name() != "quantization" || bundle.quantization.is_some());
    envelope = listed.map(|field| or_null(field.name())).collect();
    attach(&mut envelope, "constants", "", bundle.constants.clone(), &mut files);
    let attachments = bundle.attachments.iter().map(|(name, content)| {
        let mut entry = json!({"name": name});
        attach(&mut entry, "file", &names.claim_attachment(name), content.clone(), &mut files);
        entry
    });
    envelope["attachments"] = attachments.collect();
    let outline = Value::from_iter(fields(envelope).into_iter().chain(fields(program)));
    let tensors = bundle.clusters().map(|(cluster, built)| tensors(cluster, built)).collect();
    Tree::Bundle { manifest: Draft { outline, tensors }, files }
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

fn tensors(cluster: &v1::Cluster, executable: Option<&v1::Executable>) -> Tensors {
    let edits = |tiles: &[i64], layout: Option<&String>| {
        let tiles = tiles.is_empty().then_some(("tiles", Value::Null));
        Vec::from_iter(tiles.into_iter().chain(layout.map(|own| ("layout", own.as_str().into()))))
    };
    let args = cluster.args.iter().enumerate().map(|(at, arg)| {
        let mut edits = edits(&arg.tiles, executable.and_then(|own| own.argument_layouts.get(at)));
        edits.push(("kind", arg.kind().as_str_name()[KIND_PREFIX.len()..].into()));
        to_line(arg, &edits)
    });
    let results = cluster.results.iter().enumerate().map(|(at, result)| {
        to_line(
            result,
            &edits(&result.tiles, executable.and_then(|own| own.output_layouts.get(at))),
        )
    });
    [("args", args.collect()), ("results", results.collect())]
}

fn encode_cluster(
    cluster: &v1::Cluster,
    executable: Option<&v1::Executable>,
    stem: &str,
    files: &mut Contents,
) -> Value {
    let mut cluster = v1::Cluster { args: Vec::new(), results: Vec::new(), ..cluster.clone() };
    let (hlo, metadata) = (take(&mut cluster.hlo), take(&mut cluster.compile_metadata));
    let mut json = to_json(&cluster);
    attach(&mut json, "hlo", stem, hlo, files);
    attach(&mut json, "compile_metadata", stem, metadata, files);
    let Some(mut executable) = executable.cloned() else { return json };

    attach(&mut json, "executable", stem, take(&mut executable.content), files);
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

pub fn decode(mut manifest: Value, dir: &Path) -> Result<Bundle, String> {
    files::names(&mut manifest).ok_or("the manifest lacks its `format` or its `clusters`")?;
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
    let attachments = list(&mut manifest, "attachments").map(|entry| {
        let name = entry["name"].as_str().ok_or("an attachment has no name")?.to_owned();
        Ok((name, detach(entry, "file", dir)?))
    });
    let attachments = attachments.collect::<Result<_, String>>()?;
    let mut program: v1::LoweredProgram = from_json(manifest.clone())?;
    program.clusters = clusters;
    program.host.iter_mut().for_each(|host| host.graph_def = host_graph.clone());

    let envelope: Manifest = from_json(manifest)?;
    Ok(Bundle {
        model: envelope.model.unwrap_or_default(),
        request: envelope.request.unwrap_or_default(),
        target: envelope.target,
        options: envelope.options.unwrap_or_default(),
        bridge_version: envelope.bridge_version.unwrap_or_default(),
        constants,
        attachments,
        quantization: envelope.quantization,
        compilation: v1::Compilation {
            target: envelope.topology,
            bucket: envelope.bucket.unwrap_or(0),
            timings: envelope.timings,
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
    let text = |json: &Value, key: &str| json[key].as_str().unwrap_or_default().to_owned();
    let mut layouts = |key| -> Vec<String> {
        list(&mut json, key).filter_map(|each| Some(each.get("layout")?.as_str()?.into())).collect()
    };
    let (argument_layouts, mut output_layouts) = (layouts("args"), layouts("results"));
    let mut take = |key| json.get_mut(key).map(Value::take);
    let (args, results) = (take("args"), take("results"));
    let mut whole = json.clone();
    (whole["args"], whole["results"]) = (args.into(), results.into());
    let cluster = v1::Cluster { hlo, compile_metadata, ..from_json(whole)? };
    if content.is_empty() {
        return Ok((cluster, None));
    }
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
