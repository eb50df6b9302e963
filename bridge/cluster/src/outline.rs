//! Copies part of a graph into a function of its own.

use rustc_hash::{FxHashMap, FxHashSet};
use tpubridge_graph::{DataType, Function, Graph, Node, NodeId, Output};
use tpubridge_proto::tensorflow::TensorProto;

/// The types of a graph's tensors, worked out once for each node.
#[derive(Default)]
pub struct Types(FxHashMap<NodeId, Vec<DataType>>);

impl Types {
    /// Empty for a malformed or unknown op, which lowering reports.
    pub fn of_node(&mut self, graph: &Graph, id: NodeId) -> &[DataType] {
        self.0.entry(id).or_insert_with(|| output_types(&graph[id]))
    }

    pub fn of(&mut self, graph: &Graph, output: Output) -> DataType {
        let types = self.of_node(graph, output.node);
        types.get(output.index as usize).copied().unwrap_or(DataType::DtInvalid)
    }
}

fn output_types(node: &Node) -> Vec<DataType> {
    match node.output_types() {
        Ok(Some(types)) => types,
        // The bridge's own nodes state their types as calls do.
        _ => node.attr("Tout").unwrap_or_default(),
    }
}

/// A function, and what a node that runs it needs from the graph that it came from.
pub struct Outlined {
    pub function: Function,
    /// The tensor behind each parameter, in order of first use.
    pub inputs: Vec<Output>,
    /// The other nodes that the members wait for.
    pub waits: Vec<NodeId>,
}

/// Copies `members` into a function. A result that no member makes passes through it.
pub fn outline(
    graph: &Graph,
    types: &mut Types,
    members: &[NodeId],
    results: &[Output],
    effects: &[NodeId],
) -> Outlined {
    let copies: FxHashMap<NodeId, NodeId> =
        members.iter().copied().zip((0..).map(NodeId)).collect();
    let mut inputs = Distinct::default();
    let mut waits = Distinct::default();
    let mut copy_of = |output: Output| match copies.get(&output.node) {
        Some(&node) => Output { node, ..output },
        None => NodeId((members.len() + inputs.insert_full(output).0) as u32).output(0),
    };
    let mut copy_all = |controls: &[NodeId]| -> Vec<NodeId> {
        waits.extend(controls.iter().copied().filter(|id| !copies.contains_key(id)));
        controls.iter().filter_map(|id| copies.get(id).copied()).collect()
    };

    let mut function = Function::default();
    for &id in members {
        let mut node = graph[id].clone();
        node.inputs.iter_mut().for_each(|input| *input = copy_of(*input));
        node.controls = copy_all(&node.controls);
        function.graph.add(node);
    }
    function.results = results.iter().map(|&result| copy_of(result)).collect();
    function.effects = copy_all(effects);
    for &input in &inputs {
        let name = match input.index {
            0 => graph[input.node].name.clone(),
            index => format!("{}_{index}", graph[input.node].name),
        };
        let param = Node::param(name, function.params.len(), types.of(graph, input));
        function.params.push(function.graph.add(param));
    }
    Outlined { function, inputs: Vec::from_iter(inputs), waits: Vec::from_iter(waits) }
}

/// `roots` and the nodes behind them, as far as `include` accepts, in graph order.
pub fn closure(
    graph: &Graph,
    roots: impl IntoIterator<Item = NodeId>,
    include: impl Fn(NodeId) -> bool,
) -> Vec<NodeId> {
    let mut found = FxHashSet::default();
    let mut stack: Vec<NodeId> = roots.into_iter().collect();
    while let Some(id) = stack.pop() {
        if include(id) && found.insert(id) {
            stack.extend(graph[id].predecessors());
        }
    }
    let mut found: Vec<NodeId> = found.into_iter().collect();
    found.sort_unstable();
    found
}

/// A node that runs the library function `name`, which is `function`, in the way that `op` does.
pub fn call(op: &str, name: &str, function: &Function, inputs: Vec<Output>) -> Node {
    let mut types = Types::default();
    let mut node = Node::new(name, op, inputs);
    let params = function.params.iter().map(|param| param.output(0));
    node.attrs.set_types("Tin", params.map(|param| types.of(&function.graph, param)));
    node.attrs.set_types("Tout", function.results.iter().map(|&r| types.of(&function.graph, r)));
    node.attrs.set_function("f", name);
    node
}

pub fn int32_constant(name: String, value: i32) -> Node {
    let (dtype, int_val) = (DataType::DtInt32.into(), vec![value]);
    Node::constant(name, TensorProto { dtype, int_val, ..TensorProto::default() })
}

/// Items without repeats, in the order of their first appearance.
pub type Distinct<T> = indexmap::IndexSet<T, rustc_hash::FxBuildHasher>;
