//! Binds a request to a model: chooses the entry, cuts it at the feeds, and keeps what is needed.

mod captures;
mod config;
mod entry_point;
mod feeds;
mod handle;
mod inputs;
mod metadata;
mod refs;

use std::borrow::Cow;

use entry_point::EntryPoint;
pub(crate) use entry_point::forget_old_shapes;
use feeds::Feeds;
pub(crate) use inputs::declared;
use tpubridge_diagnostic::{Diagnostics, Result, error};
use tpubridge_proto::tensorflow::GraphDef;
use tpubridge_proto::tensorflow::tpu::TpuCompileMetadataProto;
use tpubridge_proto::v1;

use crate::BoundGraph;
use crate::import::Importer;
use crate::read::{Format, Model, decode};

/// Reads the model of `request` and cuts it down to what the request asks for.
///
/// A fault of one node or one input is not an error here: it goes to [`BoundGraph::faults`].
pub fn load(request: &v1::Program) -> Result<BoundGraph, Diagnostics> {
    let mut importer = Importer::default();
    match bind(request, &mut importer) {
        Ok(Some(program)) => Ok(BoundGraph {
            library: importer.library,
            faults: importer.faults.finish(),
            ..program
        }),
        Ok(None) => Err(Diagnostics(importer.faults.finish())),
        Err(fatal) => Err(Diagnostics([importer.faults.finish(), vec![fatal]].concat())),
    }
}

/// The graph in `file`, unchecked, and the name of the file's format.
pub fn read_graph_def(file: &v1::File) -> Result<(GraphDef, &'static str)> {
    Ok((Model::read(file, &[])?.graph, Format::of(&file.content).name()))
}

/// `None` if the faults so far leave no program to go on with.
fn bind(request: &v1::Program, importer: &mut Importer) -> Result<Option<BoundGraph>> {
    let file =
        request.model.as_ref().ok_or_else(|| error!(BadRequest, "the request has no model"))?;
    if let Some(other) =
        request.platform.as_deref().filter(|name| !["tpu", "cpu", "cuda"].contains(name))
    {
        return Err(
            error!(BadRequest, "`{other}` is not a platform").help("name `tpu`, `cpu` or `cuda`")
        );
    }
    let mut model = Model::open(file, &request.tags)?;
    importer.take_functions(&mut model).map_err(|error| error.in_file(&file.name))?;
    for file in &request.definitions {
        define(file, importer).map_err(|error| error.in_file(&file.name))?;
    }
    let request = match &request.config {
        Some(file) => Cow::Owned(config::apply(file, request)?),
        None => Cow::Borrowed(request),
    };
    let schema = "tensorflow.tpu.TPUCompileMetadataProto";
    let metadata: Option<TpuCompileMetadataProto> =
        request.metadata.as_ref().map(|file| decode(file, schema)).transpose()?;

    let mut entry = EntryPoint::choose(model, &request, importer)?;
    let mut feeds = Feeds::new(&entry, &request, &mut importer.faults);
    if let (Some(metadata), Some(file)) = (&metadata, &request.metadata) {
        metadata::describe(metadata, &entry, &mut feeds)
            .map_err(|error| error.in_file(&file.name))?;
    }
    feeds.cut(&mut entry);
    let needed = importer.check(&mut entry.draft)?;

    let mut function = entry.draft.function;
    let mut inputs = inputs::bind(&mut function, &needed, feeds, importer);
    if let Some(metadata) = &metadata
        && !metadata::order(metadata, &mut function, &mut inputs, &mut importer.faults)
    {
        return Ok(None);
    }
    let inputs = inputs.into_iter().map(|bound| bound.input).collect();
    function.prune();
    let (output_names, platform) = (entry.output_names, request.platform.clone());
    Ok(Some(BoundGraph {
        entry: function,
        inputs,
        output_names,
        metadata,
        platform,
        ..BoundGraph::default()
    }))
}

fn define(file: &v1::File, importer: &mut Importer) -> Result<()> {
    match Model::read(file, &[])?.graph.library.filter(|library| !library.function.is_empty()) {
        Some(library) => importer.add_library(library),
        None => Err(error!(BadFile, "the file defines no function")
            .help("give MLIR or a FunctionDefLibrary, with a function named for each op")),
    }
}
