//! The one graph IR. Every reader produces it, and every later stage works on it.

use std::collections::BTreeMap;
use std::ops::{Index, IndexMut};

use tpubridge_diagnostic::{Diagnostic, NodeSite, Result, error};
use tpubridge_proto::tensorflow::TensorProto;

use crate::marks::PLACEMENT;
use crate::signature::{self, Signature};
use crate::{Attr, Attrs, DataType, FromAttr, PartialShape};

/// The op of a node whose fault is in [`BoundGraph::faults`](crate::BoundGraph::faults). It keeps the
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

    pub fn constant(name: impl Into<String>, value: TensorProto) -> Node {
        let mut node = Node::new(name, "Const", Vec::new()).typed("dtype", value.dtype());
        node.attrs.set("value", Attr::Tensor(Box::new(value)));
        node
    }

    /// A function's parameter at `index`.
    pub fn param(name: impl Into<String>, index: usize, dtype: DataType) -> Node {
        let mut node = Node::new(name, "_Arg", Vec::new()).typed("T", dtype);
        node.attrs.set_int("index", index as i64);
        node
    }

    pub fn identity(name: impl Into<String>, input: Output, dtype: DataType) -> Node {
        Node::new(name, "Identity", vec![input]).typed("T", dtype)
    }

    /// With `dtype` in the attribute `name`.
    pub fn typed(mut self, name: &str, dtype: DataType) -> Node {
        self.attrs.set_type(name, dtype);
        self
    }

    /// Made to run where `model` does: on its device, and in its cluster.
    pub fn beside(mut self, model: &Node) -> Node {
        let marks = model.attrs.0.iter().filter(|entry| PLACEMENT.contains(&entry.key.as_str()));
        self.attrs.0.splice(..0, marks.cloned());
        Node { device: model.device.clone(), ..self }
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
        let convert = |value| {
            T::from_attr(value)
                .ok_or_else(|| error!(InvalidNode, "the attribute `{name}` must be {}", T::KIND))
        };
        self.attr_or_default(name).map(convert).transpose()
    }

    pub fn attr_or_default(&self, name: &str) -> Option<&Attr> {
        self.attrs.get(name).or_else(|| self.signature()?.default(name))
    }

    /// The first shape in the list `name`, such as `_output_shapes`; unknown if there is none.
    pub(crate) fn first_shape(&self, name: &str) -> PartialShape {
        let shapes = self.attr::<Vec<PartialShape>>(name).unwrap_or_default();
        shapes.into_iter().next().unwrap_or_default()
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
    /// Points every edge, result and effect where `tensor` and `control` say, if they say.
    pub fn redirect(
        &mut self,
        tensor: impl Fn(Output) -> Option<Output>,
        control: impl Fn(NodeId) -> Option<NodeId>,
    ) {
        let tensor = |edge: &mut Output| *edge = tensor(*edge).unwrap_or(*edge);
        let control = |edge: &mut NodeId| *edge = control(*edge).unwrap_or(*edge);
        for node in &mut self.graph.nodes {
            node.inputs.iter_mut().for_each(tensor);
            node.controls.iter_mut().for_each(control);
        }
        self.results.iter_mut().for_each(tensor);
        self.effects.iter_mut().for_each(control);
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
        self.functions.get(name).ok_or_else(|| missing_function(name))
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

pub(crate) fn missing_function(name: &str) -> Diagnostic {
    error!(InvalidGraph, "the function `{name}` is not in the graph's library")
        .help("export the graph together with its function library")
}
