//! From a file of any format to a [`Model`].

mod deferred;
mod foreign;
mod format;
mod lite;
mod mlir;
mod origins;
mod path;
mod stablehlo;
mod text;

use std::collections::BTreeMap;

use bytes::Bytes;
pub use deferred::DeferredFunction;
pub use format::Format;
use format::is_text;
pub use origins::Origins;
pub use path::{read_debug_info, read_file, read_model};
use prost::{DecodeError, Message};
pub use stablehlo::module_devices;
use tpubridge_diagnostic::{Diagnostic, Result, Setting, ensure, error, help, listing};
use tpubridge_proto::tensorflow::{GraphDef, MetaGraphDef, SavedObjectGraph, SignatureDef};
use tpubridge_proto::v1::File;

use crate::limits::{MAX_FILE_BYTES, MAX_NESTING};

/// What a model's file holds, whatever its format.
#[derive(Debug, Default)]
pub struct Model {
    pub graph: GraphDef,
    /// The functions that [`Model::open`] has left out of the graph's library.
    pub deferred: Vec<DeferredFunction>,
    pub signatures: BTreeMap<String, SignatureDef>,
    /// The signature that needs no choosing, whatever its key.
    pub only_signature: Option<String>,
    /// The alias of each function that has one.
    pub aliases: BTreeMap<String, String>,
    /// The node that loads the variables from a checkpoint.
    pub restore_op: Option<String>,
    pub setup: crate::Setup,
    pub objects: SavedObjectGraph,
    pub positions: mlir::Positions,
}

impl Model {
    pub fn read(file: &File, tags: &[String]) -> Result<Model> {
        let mut model = Model::open(file, tags)?;
        for function in std::mem::take(&mut model.deferred) {
            model.graph.library.get_or_insert_default().function.push(function.decode()?);
        }
        Ok(model)
    }

    /// As [`read`](Model::read), for a caller that needs few of the functions.
    pub fn open(file: &File, tags: &[String]) -> Result<Model> {
        Model::parse(file, tags).map_err(|error| error.in_file(&file.name))
    }

    fn parse(file: &File, tags: &[String]) -> Result<Model> {
        check_size(file.content.len() as u64)?;
        let format = Format::of(&file.content);
        match format {
            Format::StableHlo => return stablehlo::read(file),
            Format::Lite => return lite::read(file),
            _ => {}
        }
        foreign::refuse(file)?;
        let Some(schema) = format.schema() else { return mlir::read(file) };
        let graph = match format {
            Format::MetaGraphDef => return decode::<MetaGraphDef>(file, schema).map(Model::from),
            Format::SavedModel => {
                let graphs = deferred::graphs(wire(file, schema)?, &file.name)
                    .map_err(|cause| undecodable(cause, schema, &file.name))?;
                let (meta, deferred) = choose_graph(graphs, tags)?;
                return Ok(Model { deferred, ..meta.into() });
            }
            Format::Library => {
                GraphDef { library: Some(decode(file, schema)?), ..GraphDef::default() }
            }
            _ => decode(file, schema)?,
        };
        if graph.node.is_empty() && graph.library.as_ref().is_none_or(|l| l.function.is_empty()) {
            return Err(error!(BadFile, "the file holds no graph").help(foreign::FORMATS));
        }
        Ok(Model { graph, ..Model::default() })
    }
}

impl From<MetaGraphDef> for Model {
    fn from(meta: MetaGraphDef) -> Model {
        Model {
            setup: crate::Setup::of(&meta),
            graph: meta.graph_def.unwrap_or_default(),
            signatures: meta.signature_def,
            aliases: meta.meta_info_def.unwrap_or_default().function_aliases,
            restore_op: meta.saver_def.map(|saver| saver.restore_op_name),
            objects: meta.object_graph_def.unwrap_or_default(),
            ..Model::default()
        }
    }
}

fn check_size(bytes: u64) -> Result<()> {
    if bytes > MAX_FILE_BYTES {
        return Err(error!(LimitExceeded, "the file is past the limit of 4 GiB")
            .help("keep the weights in variables: a SavedModel's checkpoint has no limit"));
    }
    Ok(())
}

/// Reads `file` as the message named `schema`, in binary or in text.
pub fn decode<M: Message + Default>(file: &File, schema: &str) -> Result<M> {
    M::decode(wire(file, schema)?).map_err(|cause| undecodable(cause, schema, &file.name))
}

fn wire(file: &File, schema: &str) -> Result<Bytes> {
    Ok(match is_text(&file.content) {
        true => text::to_wire(file, schema)?.into(),
        false => file.content.clone(),
    })
}

fn undecodable(cause: DecodeError, schema: &str, file_name: &str) -> Diagnostic {
    let (kind, cause) = (schema.rsplit('.').next().unwrap_or(schema), cause.to_string());
    // The cause ends a trail of every field on the way, which is as long as the nesting.
    let cause = cause.rsplit(": ").next().unwrap_or_default();
    let error = match cause {
        "recursion limit reached" => {
            error!(LimitExceeded, "messages nest past the limit of {MAX_NESTING} levels")
        }
        _ => error!(BadFile, "the file is not a whole {kind}")
            .note(format!("decoding stopped with: {cause}"))
            .help("it is cut short, damaged or of another format: copy or export it again"),
    };
    error.in_file(file_name)
}

/// The graph that has exactly `tags`. With none given: the only graph, or that for serving.
fn choose_graph<T>(
    mut graphs: Vec<(MetaGraphDef, T)>,
    tags: &[String],
) -> Result<(MetaGraphDef, T)> {
    ensure!(!graphs.is_empty(), BadFile, "the SavedModel holds no graph");
    let set = |tags: &[String]| {
        let mut tags = tags.to_vec();
        tags.sort();
        tags.join(",")
    };
    let sets: Vec<String> = graphs
        .iter()
        .map(|(graph, _)| {
            graph.meta_info_def.as_ref().map_or(String::new(), |info| set(&info.tags))
        })
        .collect();
    let wanted = if tags.is_empty() { "serve".to_owned() } else { set(tags) };
    let only = (tags.is_empty() && graphs.len() == 1).then_some(0);
    let index = only.or_else(|| sets.iter().position(|set| *set == wanted)).ok_or_else(|| {
        error!(UnknownName, "the SavedModel has no graph with the tags `{wanted}`").help(help![
            "choose one with ",
            Setting::Tags,
            ": ",
            listing(&sets)
        ])
    })?;
    Ok(graphs.swap_remove(index))
}

/// Those that a SavedModel declares, less TensorFlow's own.
pub fn read_signatures(file: &File, tags: &[String]) -> Result<BTreeMap<String, SignatureDef>> {
    if !matches!(Format::of(&file.content), Format::SavedModel | Format::MetaGraphDef) {
        return Ok(BTreeMap::new());
    }
    let signatures = Model::open(file, tags)?.signatures.into_iter();
    Ok(signatures.filter(|(key, _)| !key.starts_with("__")).collect())
}
