//! Finishes the diagnostics of a request: groups them, and says where each node was written.
//!
//! This reads the model again, so that a request that succeeds pays nothing for it.

use rustc_hash::{FxHashMap, FxHashSet};
use tpubridge_diagnostic::{Code, Diagnostic, Diagnostics, NodeSite, error, listing};
use tpubridge_proto::v1;

use crate::limits::MAX_FAULTS;
use crate::read::Origins;

/// Call it once, on all the problems that any stage found with `request`.
pub fn explain(request: &v1::Program, diagnostics: Diagnostics) -> Diagnostics {
    let mut diagnostics = group_unsupported_ops(without_repeats(diagnostics.0));
    let (count, mut kept) = (diagnostics.len(), 0..MAX_FAULTS + 1);
    // A client answers `needed_inputs` and asks again, so it must see them all.
    diagnostics.retain(|each| kept.next().is_some() || !each.needed_inputs.is_empty());
    if count > diagnostics.len() {
        diagnostics.push(more_faults(count - diagnostics.len()));
    }
    if diagnostics.iter().all(|each| each.node.is_none()) {
        return Diagnostics(diagnostics);
    }
    let origins = Origins::of(request);
    Diagnostics(diagnostics.into_iter().map(|each| locate(each.into(), &origins).into()).collect())
}

pub(crate) fn more_faults(count: usize) -> Diagnostic {
    error!(InvalidGraph, "{count} more problems are not shown")
        .help("fix those above, and check again")
}

/// A function that is called twice has each of its faults once.
fn without_repeats(mut diagnostics: Vec<Diagnostic>) -> Vec<Diagnostic> {
    let mut seen = FxHashSet::default();
    diagnostics.retain(|each| {
        let node = each.node.as_ref().map(|node| (node.function.clone(), node.name.clone()));
        seen.insert((each.message.clone(), node, each.needed_inputs.clone()))
    });
    diagnostics
}

/// Keeps the first diagnostic for each unsupported op, with a note of all the nodes that have it.
fn group_unsupported_ops(diagnostics: Vec<Diagnostic>) -> Vec<Diagnostic> {
    let mut groups: Vec<(Diagnostic, Vec<String>)> = Vec::new();
    let mut by_message = FxHashMap::default();
    for diagnostic in diagnostics {
        let node = diagnostic.node.as_ref().filter(|_| diagnostic.code() == Code::UnsupportedOp);
        let position = match node {
            Some(node) => *by_message
                .entry((node.op.clone(), diagnostic.message.clone()))
                .or_insert(groups.len()),
            None => groups.len(),
        };
        let name = node.map(|node| node.name.clone());
        match groups.get_mut(position) {
            Some((_, names)) => names.extend(name),
            None => groups.push((diagnostic, Vec::from_iter(name))),
        }
    }
    let summarize = |(first, names): (Diagnostic, Vec<String>)| match names.len() {
        0 | 1 => first,
        count => first.note(format!("{count} nodes have this op: {}", listing(names))),
    };
    groups.into_iter().map(summarize).collect()
}

fn locate(mut diagnostic: v1::Diagnostic, origins: &Origins) -> v1::Diagnostic {
    let add_source = |node: &mut NodeSite| node.source = origins.python_line(node);
    if let Some(node) = &mut diagnostic.node {
        diagnostic.file = diagnostic.file.take().or_else(|| origins.text_line(node));
        node.callers.iter_mut().for_each(add_source);
        add_source(node);
    }
    diagnostic.notes.iter_mut().flat_map(|note| &mut note.node).for_each(add_source);
    diagnostic
}
