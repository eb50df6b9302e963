//! The one graph IR. Every reader produces it, and every later stage works on it.

use std::collections::BTreeMap;
use std::ops::{Index, IndexMut};

use tpubridge_diagnostic::{Diagnostic, NodeSite, Result, error};

use crate::signature::{self, Signature};
use crate::{Attrs, FromAttr};

/// The op of a node whose fault is in [`Program::faults`](crate::Program::faults). It keeps the
/// inputs that exist, and any of its outputs may be asked for.
pub const INVALID: &str = "_Invalid";

/// A node's position in its [`Graph`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct NodeId(pub u32);

impl NodeId {
    pub fn index(self) -> usize {
        self.0 as usize
    }

    pub fn output(self, index: usize) -> Output {
        Output { node: self, index: index as u32 }
    }
}

/// One output of a node, counted over all of its output arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Output {
    pub node: NodeId,
    pub index: u32,
}

#[derive(Clone, Debug, Default)]
pub struct Node {
    pub name: String,
    pub op: String,
    pub inputs: Vec<Output>,
    /// Nodes that run before this one.
    pub controls: Vec<NodeId>,
    pub attrs: Attrs,
    pub device: String,
}

impl Node {
    pub fn new(name: impl Into<String>, op: impl Into<String>, inputs: Vec<Output>) -> Node {
        Node { name: name.into(), op: op.into(), inputs, ..Node::default() }
    }

    /// `None` for an op that TensorFlow does not have.
    pub fn signature(&self) -> Option<&'static Signature> {
        signature::lookup(&self.op)
    }

    /// An attribute, or the op's default for it.
    pub fn attr<'a, T: FromAttr<'a>>(&'a self, name: &str) -> Result<T> {
        self.optional_attr(name)?
            .ok_or_else(|| error!(InvalidNode, "the attribute `{name}` is missing"))
    }

    /// As [`Node::attr`], for an attribute that may be absent.
    pub fn optional_attr<'a, T: FromAttr<'a>>(&'a self, name: &str) -> Result<Option<T>> {
        let value = self.attrs.get(name).or_else(|| self.signature()?.default(name));
        let convert = |value| {
            T::from_attr(value)
                .ok_or_else(|| error!(InvalidNode, "the attribute `{name}` must be {}", T::KIND))
        };
        value.map(convert).transpose()
    }

    /// The nodes that this one waits for, by data or by control.
    pub fn predecessors(&self) -> impl Iterator<Item = NodeId> + '_ {
        self.inputs.iter().map(|input| input.node).chain(self.controls.iter().copied())
    }
}

impl From<&Node> for NodeSite {
    fn from(node: &Node) -> NodeSite {
        NodeSite { name: node.name.clone(), op: node.op.clone(), ..NodeSite::default() }
    }
}

/// Nodes in no particular order. It has cycles while it holds TensorFlow 1 loops.
#[derive(Clone, Debug, Default)]
pub struct Graph {
    pub nodes: Vec<Node>,
}

impl Graph {
    pub fn add(&mut self, node: Node) -> NodeId {
        self.nodes.push(node);
        NodeId(self.nodes.len() as u32 - 1)
    }

    pub fn ids(&self) -> impl DoubleEndedIterator<Item = NodeId> + use<> {
        (0..self.nodes.len() as u32).map(NodeId)
    }

    /// `node:k`, as users write it.
    pub fn tensor_name(&self, output: Output) -> String {
        format!("{}:{}", self[output.node].name, output.index)
    }

    /// The nodes that `roots` need, each after its predecessors. A cycle is an error.
    pub fn order(&self, roots: impl IntoIterator<Item = NodeId>) -> Result<Vec<NodeId>> {
        #[derive(Clone, Copy)]
        enum Visit {
            New,
            Open,
            Done,
        }
        let mut visits = vec![Visit::New; self.nodes.len()];
        let mut order = Vec::new();
        let mut path = Vec::new();
        for root in roots {
            let mut next = Some(root);
            loop {
                match next.map(|id| (id, visits[id.index()])) {
                    Some((id, Visit::New)) => {
                        visits[id.index()] = Visit::Open;
                        path.push((id, self[id].predecessors()));
                    }
                    Some((id, Visit::Open)) => {
                        let cycle = path.iter().map(|step| step.0).skip_while(|&step| step != id);
                        return Err(self.cycle_error(cycle.collect()));
                    }
                    Some((_, Visit::Done)) => {}
                    None => {
                        if let Some((id, _)) = path.pop() {
                            visits[id.index()] = Visit::Done;
                            order.push(id);
                        }
                    }
                }
                let Some((_, predecessors)) = path.last_mut() else { break };
                next = predecessors.next();
            }
        }
        Ok(order)
    }

    /// Each node of `cycle` waits for the next, and the last for the first.
    pub(crate) fn cycle_error(&self, cycle: Vec<NodeId>) -> Diagnostic {
        const SHOWN: usize = 12;
        let start = &self[cycle[0]];
        let mut names = vec![start.name.as_str()];
        names.extend(cycle[1..].iter().rev().take(SHOWN).map(|&id| self[id].name.as_str()));
        names.extend((cycle.len() > SHOWN + 1).then_some("..."));
        names.push(&start.name);
        error!(InvalidGraph, "the graph has a cycle: {}", names.join(" -> "))
            .at(start)
            .help("remove one of these edges, or express the repetition as a while loop")
    }
}

impl Index<NodeId> for Graph {
    type Output = Node;

    fn index(&self, id: NodeId) -> &Node {
        &self.nodes[id.index()]
    }
}

impl IndexMut<NodeId> for Graph {
    fn index_mut(&mut self, id: NodeId) -> &mut Node {
        &mut self.nodes[id.index()]
    }
}

/// A graph with a boundary. Only what `results` and `effects` need is run.
#[derive(Clone, Debug, Default)]
pub struct Function {
    pub name: String,
    pub graph: Graph,
    /// An `_Arg` node for each argument, with its type in `T`.
    pub params: Vec<NodeId>,
    pub results: Vec<Output>,
    /// Nodes that run although no result needs them.
    pub effects: Vec<NodeId>,
    pub attrs: Attrs,
}

impl Function {
    /// The nodes to run, each after its predecessors.
    pub fn order(&self) -> Result<Vec<NodeId>> {
        let results = self.results.iter().map(|result| result.node);
        self.graph.order(results.chain(self.effects.iter().copied()))
    }
}

/// The functions that nodes can name.
#[derive(Clone, Debug, Default)]
pub struct Library {
    pub functions: BTreeMap<String, Function>,
    /// For `SymbolicGradient`: the function that is each function's gradient.
    pub gradients: BTreeMap<String, String>,
}

impl Library {
    pub fn get(&self, name: &str) -> Result<&Function> {
        self.functions.get(name).ok_or_else(|| {
            error!(InvalidGraph, "the function `{name}` is not in the graph's library")
                .help("export the graph together with its function library")
        })
    }

    /// Adds `function`, renamed if its name is taken, and returns its name.
    pub fn add(&mut self, mut function: Function) -> String {
        if self.functions.contains_key(&function.name) {
            let mut names = (self.functions.len()..).map(|n| format!("{}_{n}", function.name));
            let free = names.find(|name| !self.functions.contains_key(name));
            function.name = free.unwrap_or_default();
        }
        let name = function.name.clone();
        self.functions.insert(name.clone(), function);
        name
    }
}
