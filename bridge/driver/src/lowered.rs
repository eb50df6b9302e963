//! Runs a program that has been lowered already.

use std::collections::{BTreeMap, BTreeSet};

use tpubridge_diagnostic::{Diagnostics, Result, error};
use tpubridge_proto::v1;
use tpubridge_tensor::Literal;

use crate::{Device, Input, contained};

/// As [`run`](crate::run), but it follows the host graph of `lowered`, and hands `device` the very
/// clusters that `lowered` lists.
pub fn run_lowered(
    lowered: &v1::LoweredProgram,
    value_of: &mut dyn FnMut(&Input) -> Result<Literal>,
    device: &mut dyn Device,
) -> Result<Vec<(String, Literal)>, Diagnostics> {
    let host = lowered.host.as_ref().ok_or_else(|| {
        error!(BadFile, "the bundle has no host graph").help("compile the model again")
    })?;
    let fetches: BTreeSet<&String> = host.outputs.values().collect();
    let request = v1::Program {
        model: Some(v1::File {
            name: "the host graph".to_owned(),
            content: host.graph_def.clone(),
        }),
        fetches: fetches.iter().copied().cloned().collect(),
        controls: host.controls.clone(),
        ..v1::Program::default()
    };
    let mut checked_value_of = |input: &Input| {
        let value = value_of(input)?;
        let fixed = lowered.specializations.iter().find(|feed| feed.name == input.name);
        if fixed.is_some_and(|feed| feed.value.as_ref() != Some(value.bytes())) {
            return Err(error!(
                BadRequest,
                "the bundle was compiled for another value of `{}`", input.name
            )
            .help("compile the model again with these inputs"));
        }
        Ok(value)
    };
    contained(|| {
        let mut program = tpubridge_graph::load(&request)?;
        if !program.faults.is_empty() {
            return Err(Diagnostics(program.faults));
        }
        let names: BTreeMap<&String, &String> =
            host.inputs.iter().map(|(name, node)| (node, name)).collect();
        for input in &mut program.inputs {
            if let Some(&name) = names.get(&input.name) {
                input.name.clone_from(name);
            }
        }
        let fetched: BTreeMap<_, _> = fetches.into_iter().zip(program.entry.results).collect();
        (program.output_names, program.entry.results) =
            host.outputs.iter().map(|(name, tensor)| (name.clone(), fetched[tensor])).unzip();
        tpubridge_lower::run_lowered(&program, &lowered.clusters, &mut checked_value_of, device)
    })
}
