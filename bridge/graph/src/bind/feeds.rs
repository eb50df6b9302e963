//! Matches what a request says about its inputs to tensors, and cuts the graph at them.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use tpubridge_diagnostic::{Result, error, listing};
use tpubridge_proto::names::split_tensor_name;
use tpubridge_proto::tensorflow::tpu::tpu_compile_metadata_proto::Arg;
use tpubridge_proto::v1::{self, Feed};

use super::entry_point::{EntryPoint, unknown_node};
use crate::import::Faults;
use crate::{DataType, Fact, Graph, Node, NodeId, Output, PartialShape};

/// Everything that is said about one input.
#[derive(Default)]
pub struct InputSlot<'a> {
    /// Its key in the signature.
    pub key: Option<String>,
    /// Its shape in the signature.
    pub shape: PartialShape,
    pub explicit: Option<&'a Feed>,
    pub example: Option<&'a Feed>,
    /// Its position and its entry in the compile metadata.
    pub described: Option<(usize, &'a Arg)>,
}

pub struct Feeds<'a> {
    /// A variable's slot is at the first of its nodes.
    pub slots: BTreeMap<Output, InputSlot<'a>>,
    /// Examples that name nothing, and so may be misspelled.
    pub unmatched: Vec<&'a str>,
    /// For each further node of a variable, the first.
    first_nodes: FxHashMap<NodeId, NodeId>,
}

impl<'a> Feeds<'a> {
    pub fn new(entry: &EntryPoint, request: &'a v1::Program, faults: &mut Faults) -> Feeds<'a> {
        let graph = &entry.draft.function.graph;
        let mut feeds = Feeds {
            slots: BTreeMap::new(),
            unmatched: Vec::new(),
            first_nodes: first_nodes(graph),
        };
        let tensors = Tensors::new(entry, !request.feeds.is_empty());
        for feed in &request.feeds {
            // A file of examples may hold expected outputs too, which must not cut a signature.
            let any_tensor = !feed.example || !entry.is_whole_signature;
            match tensors.find(&feed.name, any_tensor, !feed.example && faults.are_few()) {
                Ok(tensor) => {
                    let slot = feeds.slot(tensor);
                    let place = if feed.example { &mut slot.example } else { &mut slot.explicit };
                    if let Some(other) =
                        place.replace(feed).filter(|other| other.r#type != feed.r#type)
                    {
                        let (one, other) = (&other.name, &feed.name);
                        faults.push(error!(
                            BadRequest,
                            "the feeds `{one}` and `{other}` give one tensor two types"
                        ));
                    }
                }
                Err(_) if feed.example => feeds.unmatched.push(&feed.name),
                Err(fault) => faults.push(fault),
            }
        }
        for port in &entry.ports {
            let node = &graph[port.tensor.node];
            let is_optional = node.op == "PlaceholderWithDefault"
                || !entry.is_whole_signature && !node.is_source();
            if !is_optional || feeds.slots.contains_key(&port.tensor) {
                let slot = feeds.slot(port.tensor);
                (slot.key, slot.shape) = (Some(port.key.clone()), port.shape.clone());
            }
        }
        feeds
    }

    pub fn slot(&mut self, tensor: Output) -> &mut InputSlot<'a> {
        let node = self.first_node(tensor.node);
        self.slots.entry(Output { node, ..tensor }).or_default()
    }

    pub fn first_node(&self, node: NodeId) -> NodeId {
        self.first_nodes.get(&node).copied().unwrap_or(node)
    }

    /// Makes each slot's tensor the output of a source node, so that nothing before it is needed.
    pub fn cut(&mut self, entry: &mut EntryPoint) {
        let mut moved = FxHashMap::default();
        let defaults: FxHashMap<Output, _> = entry
            .ports
            .iter_mut()
            .filter_map(|port| Some((port.tensor, port.default.take()?)))
            .collect();
        for (tensor, slot) in std::mem::take(&mut self.slots) {
            let graph = &mut entry.draft.function.graph;
            let is_fed = slot.explicit.or(slot.example).is_some() || slot.described.is_some();
            if let Some(default) = defaults.get(&tensor).filter(|_| !is_fed) {
                let node = Node::constant(&graph[tensor.node].name, default.clone());
                moved.insert(tensor, graph.add(node).output(0));
                continue;
            }
            if graph[tensor.node].op == "PlaceholderWithDefault" {
                graph[tensor.node].op = "Placeholder".to_owned();
                graph[tensor.node].inputs.clear();
                entry.draft.forgive_inputs(tensor.node);
            }
            let graph = &mut entry.draft.function.graph;
            let mut source = tensor;
            if !graph[tensor.node].is_source() {
                source = graph.add(placeholder_for(graph, tensor, &slot)).output(0);
                moved.insert(tensor, source);
            }
            self.slots.insert(source, slot);
        }
        let function = &mut entry.draft.function;
        for node in &mut function.graph.nodes {
            // What a feed replaces does not run, so neither does what it waits for.
            if !node.controls.is_empty() && node.is_source() && !node.is(Fact::Variable) {
                node.controls.clear();
            }
        }
        if !moved.is_empty() {
            function.redirect(|tensor| moved.get(&tensor).copied(), |_| None);
        }
    }
}

fn first_nodes(graph: &Graph) -> FxHashMap<NodeId, NodeId> {
    let mut by_name = FxHashMap::default();
    let variables = graph.ids().filter(|&id| graph[id].is(Fact::Variable));
    let first = |id: NodeId| {
        let name = (graph[id].variable_name(), graph[id].is(Fact::RefVariable));
        (id, *by_name.entry(name).or_insert(id))
    };
    variables.map(first).filter(|(id, first)| id != first).collect()
}

fn placeholder_for(graph: &Graph, tensor: Output, slot: &InputSlot) -> Node {
    let original = &graph[tensor.node];
    let is_only_output = tensor.index == 0 && graph.output_type(tensor.node.output(1)).is_err();
    let name = if is_only_output { original.name.clone() } else { graph.tensor_name(tensor) };
    let mut node =
        Node { device: original.device.clone(), ..Node::new(name, "Placeholder", Vec::new()) };
    let marks = original.attrs.0.iter().filter(|entry| entry.key.starts_with('_'));
    node.attrs.0.extend(marks.filter(|entry| entry.key != "_output_shapes").cloned());
    // After an op that TensorFlow lacks, only the request knows the type.
    let fed = || DataType::from_str_name(&slot.explicit.or(slot.example)?.r#type.as_ref()?.dtype);
    let described = slot.described.map(|(_, arg)| arg.dtype());
    let dtype = graph.output_type(tensor).ok().flatten().or_else(fed).or(described);
    node.typed("dtype", dtype.unwrap_or_default())
}

/// Finds tensors by the names that users give them.
pub struct Tensors<'a> {
    graph: &'a Graph,
    ports: FxHashMap<&'a str, Output>,
    nodes: FxHashMap<&'a str, NodeId>,
}

impl<'a> Tensors<'a> {
    pub fn new(entry: &'a EntryPoint, will_be_used: bool) -> Tensors<'a> {
        let graph = &entry.draft.function.graph;
        let ports = entry.ports.iter().map(|port| (port.key.as_str(), port.tensor)).collect();
        Tensors {
            graph,
            ports,
            nodes: if will_be_used { graph.names() } else { FxHashMap::default() },
        }
    }

    pub fn find(&self, name: &str, any_tensor: bool, suggest: bool) -> Result<Output> {
        if let Some(&tensor) = self.ports.get(name) {
            return self.graph.output_type(tensor).map(|_| tensor);
        }
        let (node_name, index) = split_tensor_name(name);
        let is_allowed = |id: &&NodeId| any_tensor || self.graph[**id].is_source();
        let Some(&node) = self.nodes.get(node_name).filter(is_allowed) else {
            let known = self.ports.keys().chain(self.nodes.keys()).copied().take_while(|_| suggest);
            let unknown = unknown_node("feed", node_name, known);
            let mut keys: Vec<&str> = self.ports.keys().copied().take_while(|_| suggest).collect();
            keys.sort_unstable();
            return Err(match keys.is_empty() {
                true => unknown,
                false => unknown.note(format!("the signature's inputs are {}", listing(keys))),
            });
        };
        let tensor = Output { node, index };
        self.graph.output_type(tensor).map(|_| tensor)
    }
}
