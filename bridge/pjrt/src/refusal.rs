//! XLA's errors as diagnostics, in the names of the user's graph.

use std::{cmp::Reverse, collections::HashSet};

use bytesize::ByteSize;
use prost::Message;
use tpubridge_diagnostic::{Code, Diagnostic, NodeSite, error};
use tpubridge_proto::{
    v1,
    xla::{HloInstructionProto, HloModuleProto, ShapeProto},
};

use crate::{
    Target,
    api::Error,
    optimized::{self, node_name, unpadded_bytes},
};

const TENSORS_NAMED: usize = 5;

pub fn of_compile(cause: Error, target: &Target, cluster: &v1::Cluster) -> Diagnostic {
    let module = HloModuleProto::decode(cluster.hlo.clone()).unwrap_or_default();
    if cause.code == Error::RESOURCE_EXHAUSTED {
        return out_of_memory(&cause.message, target, cluster, &module);
    }
    let reason = summary(&cause.message);
    let help = if ["X64", "X{64", "f64[", "c128["].iter().any(|sign| reason.contains(sign)) {
        "a TPU emulates 64-bit types, and only for some ops: cast to a 32-bit type first"
    } else if target.slice().is_none() && !cluster.host_transfers.is_empty() {
        "host ops in mid-cluster need a TPU target; `tpubridge run MODEL` runs them on the CPU"
    } else {
        "`tpubridge lower` writes the HLO that it was given"
    };
    let name = &cluster.name;
    let refusal =
        error!(CompilerRefused, "XLA can't compile cluster `{name}` for {target}: {reason}")
            .help(help);
    // XLA quotes the instruction at fault, with its metadata.
    let quoted = between(&cause.message, "op_name=\"", "\"");
    let mut instructions = module.computations.iter().flat_map(|each| &each.instructions);
    match instructions.find(|each| quoted.is_some() && node_name(each) == quoted).and_then(site) {
        Some(node) => refusal.at(node),
        None => refusal,
    }
}

pub fn of_run(cause: Error, cluster: &str) -> Diagnostic {
    let exhausted = cause.code == Error::RESOURCE_EXHAUSTED;
    let code = if exhausted { Code::OutOfMemory } else { Code::CompilerRefused };
    Diagnostic::new(
        code,
        format!("cluster `{cluster}` failed as it ran: {}", summary(&cause.message)),
    )
}

/// The first paragraph, within reason: what follows it is dumps and stack traces.
fn summary(message: &str) -> String {
    let lines = message.trim().lines().map(str::trim).take_while(|line| !line.is_empty());
    lines.collect::<Vec<_>>().join(" ").chars().take(1000).collect()
}

fn between<'a>(text: &'a str, before: &str, after: &str) -> Option<&'a str> {
    Some(text.split_once(before)?.1.split_once(after)?.0)
}

fn site(instruction: &HloInstructionProto) -> Option<NodeSite> {
    let (name, op) = (node_name(instruction)?.to_owned(), instruction.metadata.clone()?.op_type);
    Some(NodeSite { name, op, ..Default::default() })
}

fn out_of_memory(
    message: &str,
    target: &Target,
    cluster: &v1::Cluster,
    module: &HloModuleProto,
) -> Diagnostic {
    let sizes = needed_and_offered(message);
    let excess = sizes.map(|(needed, offered)| ByteSize(needed.0.saturating_sub(offered.0)));
    let reason = match sizes.zip(excess) {
        Some(((needed, offered), excess)) => format!(
            "it needs {needed} of HBM on each core, which is {excess} more than the {offered} there is"
        ),
        None => summary(message),
    };
    let mut refusal =
        error!(OutOfMemory, "cluster `{}` does not fit {target}: {reason}", cluster.name)
            .note("these are the graph's largest tensors, before sharding, fusion and padding");
    for (argument, instruction, shape) in largest_tensors(module) {
        let bare = ShapeProto { layout: None, ..shape.clone() };
        let size = ByteSize(unpadded_bytes(shape) as u64);
        let what = format!("{} takes {size}", optimized::notation(&bare));
        let argument = argument.and_then(|position| cluster.args.get(position));
        refusal = match (argument, site(instruction)) {
            (Some(argument), _) => refusal.note(format!("argument `{}`: {what}", argument.name)),
            (None, Some(node)) => refusal.because(node, what),
            (None, None) => refusal.note(what),
        };
    }
    let refusal = refusal.help(
        "use a smaller batch (`tpubridge fit` finds the largest), shard the largest tensors over \
         more cores, or choose a target with more HBM",
    );
    v1::Diagnostic { excess_bytes: excess.map(|excess| excess.0 as i64), ..refusal.into() }.into()
}

/// The sizes in the forms of this error that builds of libtpu have.
fn needed_and_offered(message: &str) -> Option<(ByteSize, ByteSize)> {
    let forms = [
        [("temporaries (", ")"), ("available HBM (", ")")],
        [("hbm. Used ", " of "), ("G of ", " hbm")],
    ];
    // libtpu's `15.75G` is binary.
    let size = |(before, after)| format!("{}iB", between(message, before, after)?).parse().ok();
    forms.into_iter().find_map(|[needed, offered]| Some((size(needed)?, size(offered)?)))
}

/// One tensor for each node, with its position if it is an argument. libtpu does not say which of
/// its own buffers are the largest, so these come from the HLO that it was given.
fn largest_tensors(
    module: &HloModuleProto,
) -> impl Iterator<Item = (Option<usize>, &HloInstructionProto, &ShapeProto)> {
    let free = ["broadcast", "iota", "reshape"];
    let mut tensors: Vec<_> = optimized::tensors(module)
        .filter(|(_, instruction, _)| !free.contains(&instruction.opcode.as_str()))
        .map(|(is_argument, instruction, shape)| {
            (is_argument.then_some(instruction.parameter_number as usize), instruction, shape)
        })
        .collect();
    tensors.sort_by_cached_key(|(_, _, shape)| Reverse(unpadded_bytes(shape)));
    let mut seen = HashSet::new();
    (tensors.into_iter())
        .filter(move |(argument, instruction, _)| seen.insert((*argument, node_name(instruction))))
        .take(TENSORS_NAMED)
}
