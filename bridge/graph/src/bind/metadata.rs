//! Matches compile metadata's arguments and results to the graph's.

use tpubridge_diagnostic::{Result, error, listing};
use tpubridge_proto::tensorflow::tpu::TpuCompileMetadataProto;

use super::entry_point::EntryPoint;
use super::feeds::{Feeds, Tensors};
use super::inputs::BoundInput;
use crate::Function;
use crate::import::Faults;

/// Puts each of the metadata's arguments in its slot: `args[i]` is the `_Arg` of that index, or in
/// a graph that has none, the tensor in its `name`.
pub fn describe<'a>(
    metadata: &'a TpuCompileMetadataProto,
    entry: &EntryPoint,
    feeds: &mut Feeds<'a>,
) -> Result<()> {
    let Function { graph, params, results, .. } = &entry.draft.function;
    let (args, retvals) = (metadata.args.len(), metadata.retvals.len());
    if !params.is_empty() && args != params.len() {
        return Err(error!(
            InvalidMetadata,
            "the metadata has {args} args, but the graph has {}",
            params.len()
        )
        .note(format!("the graph's are {}", listing(params.iter().map(|&id| &graph[id].name))))
        .help("give one entry of `args` for each, in that order"));
    }
    if retvals != results.len() {
        return Err(error!(
            InvalidMetadata,
            "the metadata has {retvals} retvals, but there are {} outputs",
            results.len()
        )
        .note(format!("the outputs are {}", listing(&entry.output_names)))
        .help("give one entry of `retvals` for each, in that order"));
    }
    let tensors = Tensors::new(entry, params.is_empty());
    for (position, arg) in metadata.args.iter().enumerate() {
        let tensor = match params.get(position) {
            Some(param) => param.output(0),
            None if arg.name.is_empty() => {
                return Err(error!(InvalidMetadata, "the metadata's args[{position}] has no name")
                    .help(
                        "a graph with no _Arg nodes needs the name of the tensor that each feeds",
                    ));
            }
            None => tensors.find(&arg.name, true, true).map_err(|unknown| {
                unknown.note(format!("it is the name of the metadata's args[{position}]"))
            })?,
        };
        if let Some((other, _)) = feeds.slot(tensor).described.replace((position, arg)) {
            return Err(error!(
                InvalidMetadata,
                "the metadata's args[{other}] and args[{position}] are both `{}`", arg.name
            ));
        }
    }
    Ok(())
}

/// Sorts the parameters as the metadata lists them. False if they don't match one to one, for
/// reasons that are in `faults`.
pub fn order(
    metadata: &TpuCompileMetadataProto,
    function: &mut Function,
    inputs: &mut Vec<BoundInput>,
    faults: &mut Faults,
) -> bool {
    let mut pairs: Vec<_> = inputs.drain(..).zip(function.params.drain(..)).collect();
    pairs.sort_by_key(|(bound, _)| bound.position);
    let mut matches = pairs.len() == metadata.args.len();
    for (bound, id) in pairs.iter().filter(|(bound, _)| bound.position.is_none()) {
        let name = &bound.input.name;
        let missing = error!(InvalidMetadata, "the metadata's args lack the input `{name}`");
        faults.push(missing.at(&function.graph[*id]).help("add an entry of `args` with that name"));
        matches = false;
    }
    (*inputs, function.params) = pairs.into_iter().unzip();
    matches
}
