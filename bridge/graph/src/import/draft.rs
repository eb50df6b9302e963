//! Resolves the names in nodes' inputs to edges.

use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;
use tpubridge_diagnostic::{Diagnostic, error};
use tpubridge_proto::names::split_tensor_name;
use tpubridge_proto::tensorflow::NodeDef;

use super::function::Sources;
use crate::limits::{MAX_ATTRIBUTES, MAX_FAULTS};
use crate::{Attrs, Function, Graph, Node, NodeId, Output};

/// A function that still has all of the file's nodes, whether needed, sound or neither.
#[derive(Default)]
pub struct Draft {
    pub function: Function,
    /// A flaw counts only if its node turns out to be needed.
    pub(super) flaws: FxHashMap<NodeId, Flaw>,
}

pub(super) enum Flaw {
    /// Kept short, since finding a near name takes a pass over the graph.
    MissingInput(String),
    Other(Diagnostic),
}

impl Graph {
    /// Each node by its name. Of nodes that share one, the first.
    pub(crate) fn names(&self) -> FxHashMap<&str, NodeId> {
        self.ids().rev().map(|id| (self[id].name.as_str(), id)).collect()
    }
}

impl Draft {
    pub(super) fn of_graph(nodes: Vec<NodeDef>, sources: &Sources) -> Draft {
        let mut draft = Draft::default();
        let written = draft.add_nodes(nodes, sources);
        draft.connect(&written, |names, _, input, edges| {
            let (name, index) = split_tensor_name(input);
            let node = *names.get(name).ok_or_else(|| Flaw::MissingInput(name.to_owned()))?;
            edges.push(Output { node, index });
            Ok(())
        });
        draft.function.graph.nodes.iter_mut().for_each(Sources::finish_call);
        draft
    }

    /// Adds `nodes` with no edges, and returns each one's inputs as the file spells them.
    pub(super) fn add_nodes(
        &mut self,
        nodes: Vec<NodeDef>,
        sources: &Sources,
    ) -> Vec<(NodeId, Vec<String>)> {
        self.function.graph.nodes.reserve(nodes.len());
        let add = |NodeDef { name, op, input, device, attr }| {
            let mut node = Node { name, op, device, attrs: Attrs(attr), ..Node::default() };
            let flaw = if node.attrs.0.len() > MAX_ATTRIBUTES {
                node.attrs.0.clear();
                Some(error!(
                    LimitExceeded,
                    "the node is past the limit of {MAX_ATTRIBUTES} attributes"
                ))
            } else {
                sources.start_call(&mut node).err()
            };
            let id = self.function.graph.add(node);
            self.flaws.extend(flaw.map(|flaw| (id, Flaw::Other(flaw))));
            (id, input)
        };
        nodes.into_iter().map(add).collect()
    }

    /// Fills in the edges. `resolve` appends the tensors that one data input stands for.
    pub(super) fn connect(
        &mut self,
        written: &[(NodeId, Vec<String>)],
        resolve: impl Fn(&FxHashMap<&str, NodeId>, &Graph, &str, &mut Vec<Output>) -> Result<(), Flaw>,
    ) {
        let graph = &self.function.graph;
        let mut names = FxHashMap::with_capacity_and_hasher(graph.nodes.len(), Default::default());
        for id in graph.ids() {
            match names.entry(graph[id].name.as_str()) {
                Entry::Vacant(entry) => _ = entry.insert(id),
                Entry::Occupied(first) => {
                    let twice = error!(InvalidGraph, "two nodes are named `{}`", first.key())
                        .help("rename or remove one of them");
                    self.flaws.insert(*first.get(), Flaw::Other(twice));
                }
            }
        }
        let mut edges = Vec::with_capacity(written.len());
        for (id, spelled) in written {
            let (mut inputs, mut controls) = (Vec::with_capacity(spelled.len()), Vec::new());
            for input in spelled {
                let resolved = match input.strip_prefix('^') {
                    None => resolve(&names, graph, input, &mut inputs),
                    Some(name) => names
                        .get(name)
                        .map(|&control| controls.push(control))
                        .ok_or_else(|| Flaw::MissingInput(name.to_owned())),
                };
                if let Err(flaw) = resolved {
                    self.flaws.entry(*id).or_insert(flaw);
                }
            }
            edges.push((*id, inputs, controls));
        }
        for (id, inputs, controls) in edges {
            let node = &mut self.function.graph[id];
            (node.inputs, node.controls) = (inputs, controls);
        }
    }

    /// The needed nodes. Each cycle is cut, and becomes a flaw of the node where it was.
    pub(super) fn needed(&mut self) -> Vec<NodeId> {
        let mut cuts = Vec::new();
        let needed = self.function.needed(|cycle| {
            let shown = if cuts.len() < MAX_FAULTS { cycle } else { &cycle[..1] };
            let flaw = Flaw::Other(self.function.graph.cycle_error(shown));
            cuts.push(cycle[cycle.len() - 1]);
            self.flaws.entry(cycle[cycle.len() - 1]).or_insert(flaw);
        });
        if !cuts.is_empty() {
            let mut position = vec![0; self.function.graph.nodes.len()];
            needed.iter().enumerate().for_each(|(index, id)| position[id.index()] = index);
            cuts.sort_unstable();
            cuts.dedup();
            for id in cuts {
                let is_earlier = |other: &NodeId| position[other.index()] < position[id.index()];
                let node = &mut self.function.graph[id];
                node.inputs.retain(|input| is_earlier(&input.node));
                node.controls.retain(is_earlier);
            }
        }
        needed
    }

    /// Makes `fault` count if the node is needed.
    pub fn flaw(&mut self, id: NodeId, fault: Diagnostic) {
        self.flaws.insert(id, Flaw::Other(fault));
    }

    /// Forgets what was wrong with a node's inputs, once a feed has replaced them.
    pub fn forgive_inputs(&mut self, id: NodeId) {
        if matches!(self.flaws.get(&id), Some(Flaw::MissingInput(_))) {
            self.flaws.remove(&id);
        }
    }

    pub(super) fn take_fault(&mut self, id: NodeId, describe: bool) -> Option<Diagnostic> {
        Some(match self.flaws.remove(&id)? {
            Flaw::Other(fault) => fault,
            Flaw::MissingInput(name) => {
                let names = self.function.graph.nodes.iter().map(|node| node.name.as_str());
                error!(InvalidGraph, "the input `{name}` is not a node of the graph")
                    .help("restore that node, or connect this one to another")
                    .suggest(&name, names.take_while(|_| describe))
            }
        })
    }
}
