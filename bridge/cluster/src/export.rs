//! Writes the host's part of a plan as a GraphDef that TensorFlow can import.

use prost::Message;
use rustc_hash::{FxHashMap, FxHashSet};
use tpubridge_graph::marks::{CLUSTER, OUTSIDE};
use tpubridge_graph::{
    DataType, Function, Graph, Input, InputKind, Node, NodeId, Output, PartialShape,
};
use tpubridge_proto::tensorflow::op_def::ArgDef;
use tpubridge_proto::tensorflow::{
    FunctionDef, FunctionDefLibrary, GraphDef, NodeDef, OpDef, TensorProto, VersionDef,
};
use tpubridge_proto::v1;

use crate::calls::{nodes_within, reachable};
use crate::marks::PACKED_MARK;
use crate::outline::Types;
use crate::{HOST_CALL, LAUNCH, Plan, pinned_core};

/// The op that stands for a [`LAUNCH`] in the exported graph.
pub const EXPORTED_LAUNCH: &str = "TPUExecute";

/// The first version in which a `Placeholder` of shape `[]` is a scalar. Later ones ban old ops.
const PRODUCER: i32 = 22;

/// Attributes that speak of nodes or shapes which the host graph may no longer have.
const STALE: [&str; 4] = ["_class", "_output_shapes", "_pivot_for_cluster", OUTSIDE];

pub fn export_host(plan: &Plan) -> v1::HostProgram {
    let (host, library) = (&plan.host, &plan.host.library);
    let entry = &host.entry;
    let writer = Writer::new(&entry.graph, false);
    let inputs: FxHashMap<NodeId, &Input> =
        entry.params.iter().copied().zip(&host.inputs).collect();
    let mut nodes = Vec::new();
    for id in entry.graph.ids() {
        match inputs.get(&id) {
            Some(input) => nodes.push(input_node(writer.name(id), input, &entry.graph[id])),
            None => writer.write(id, &mut nodes),
        }
    }

    let on_device = nodes_within(library, &plan.bodies());
    let host_calls = on_device.into_iter().filter(|node| node.op == HOST_CALL);
    let functions = reachable(library, host_calls.chain(&entry.graph.nodes), |_| true);
    let function = functions.iter().map(|&name| function_def(name, &library.functions[name]));
    let graph = GraphDef {
        node: nodes,
        library: Some(FunctionDefLibrary { function: function.collect(), gradient: Vec::new() }),
        versions: Some(VersionDef { producer: PRODUCER, ..VersionDef::default() }),
        ..GraphDef::default()
    };

    let params = entry.params.iter().map(|&id| writer.name(id));
    let results = entry.results.iter().map(|&result| writer.tensor(result));
    v1::HostProgram {
        graph_def: graph.encode_to_vec().into(),
        inputs: host.inputs.iter().map(|input| input.name.clone()).zip(params).collect(),
        outputs: host.output_names.iter().cloned().zip(results).collect(),
        controls: entry.effects.iter().map(|&id| writer.name(id)).collect(),
    }
}

/// A name for each node that TensorFlow accepts: its own, unless that is malformed or taken.
pub fn unique_names(graph: &Graph) -> Vec<String> {
    let mut taken = FxHashSet::default();
    let name_of = |id: NodeId| {
        let allowed = |c: char| c.is_ascii_alphanumeric() || "_./>-".contains(c);
        let mut name = graph[id].name.replace(|c| !allowed(c), "_");
        if !name.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '.') {
            name.insert_str(0, "node");
        }
        while !taken.insert(name.clone()) {
            name = format!("{name}_{}", id.0);
        }
        name
    };
    graph.ids().map(name_of).collect()
}

fn node_def(node: Node, input: Vec<String>) -> NodeDef {
    NodeDef { name: node.name, op: node.op, input, device: node.device, attr: node.attrs.0 }
}

fn input_node(name: String, input: &Input, param: &Node) -> NodeDef {
    let mut node = Node::new(name, "Placeholder", Vec::new()).typed("dtype", input.dtype);
    node.attrs.set_shape("shape", &PartialShape(Some(input.dims.clone())));
    if input.kind == InputKind::Variable {
        node.op = "VarHandleOp".to_owned();
        node.attrs.set_string("shared_name", &input.name);
        if let Some(device) = param.attrs.get(PACKED_MARK) {
            node.attrs.set(PACKED_MARK, device.clone());
        }
    }
    node_def(node, Vec::new())
}

fn function_def(name: &str, function: &Function) -> FunctionDef {
    let graph = &function.graph;
    let writer = Writer::new(graph, true);
    let mut types = Types::default();
    let mut arg = |name: String, tensor| ArgDef {
        name,
        r#type: types.of(graph, tensor).into(),
        ..ArgDef::default()
    };
    let mut signature = OpDef { name: name.to_owned(), is_stateful: true, ..OpDef::default() };
    let mut def = FunctionDef::default();
    for &param in &function.params {
        signature.input_arg.push(arg(writer.name(param), param.output(0)));
    }
    for (index, &result) in function.results.iter().enumerate() {
        signature.output_arg.push(arg(format!("result_{index}"), result));
        def.ret.insert(format!("result_{index}"), writer.tensor(result));
    }
    let is_param = |id: &NodeId| graph[*id].op == "_Arg";
    let effects = function.effects.iter().filter(|id| !is_param(id));
    def.control_ret = effects.map(|&id| (writer.name(id), writer.name(id))).collect();
    signature.control_output = def.control_ret.keys().cloned().collect();
    graph.ids().filter(|id| !is_param(id)).for_each(|id| writer.write(id, &mut def.node_def));
    FunctionDef { signature: Some(signature), ..def }
}

struct Writer<'a> {
    graph: &'a Graph,
    names: Vec<String>,
    /// In a function, a tensor is named by its op's output argument. These are each node's, with
    /// the number of tensors in each.
    output_args: Option<Vec<Vec<(&'static str, usize)>>>,
}

impl<'a> Writer<'a> {
    fn new(graph: &'a Graph, in_function: bool) -> Self {
        let of_node = |node: &Node| {
            let args = node.signature().into_iter().flat_map(|signature| signature.outputs());
            args.map(|arg| (arg.name.as_str(), node.arg_len(arg).unwrap_or(1))).collect()
        };
        let output_args = in_function.then(|| graph.nodes.iter().map(of_node).collect());
        Writer { graph, names: unique_names(graph), output_args }
    }

    fn name(&self, id: NodeId) -> String {
        self.names[id.index()].clone()
    }

    fn tensor(&self, Output { node, index }: Output) -> String {
        let (name, mut index) = (self.name(node), index as usize);
        let Some(output_args) = &self.output_args else { return format!("{name}:{index}") };
        if self.graph[node].op == "_Arg" {
            return name;
        }
        for &(arg, count) in &output_args[node.index()] {
            match index.checked_sub(count) {
                Some(rest) => index = rest,
                None => return format!("{name}:{arg}:{index}"),
            }
        }
        // Only a launch has no signature, and this is what `TPUExecute` calls its outputs.
        format!("{name}:results:{index}")
    }

    fn write(&self, id: NodeId, nodes: &mut Vec<NodeDef>) {
        let mut node = Node { name: self.name(id), ..self.graph[id].clone() };
        let mut inputs: Vec<String> = node.inputs.iter().map(|&input| self.tensor(input)).collect();
        STALE.iter().chain(&CLUSTER).for_each(|attr| node.attrs.remove(attr));
        if pinned_core(&node).is_some() {
            node.device.clear();
        }
        if node.op == LAUNCH {
            let key = launch_key(&node.name);
            let suffix = if self.output_args.is_some() { ":output:0" } else { "" };
            inputs.push(format!("{}{suffix}", key.name));
            nodes.push(key);
            node.op = EXPORTED_LAUNCH.to_owned();
            let attrs = std::mem::take(&mut node.attrs);
            for (from, to) in [("Tin", "Targs"), ("Tout", "Tresults")] {
                attrs.get(from).into_iter().for_each(|types| node.attrs.set(to, types.clone()));
            }
        }
        inputs.extend(node.controls.iter().map(|&id| format!("^{}", self.names[id.index()])));
        nodes.push(node_def(node, inputs));
    }
}

/// The three strings that tell a `TPUExecute` which program to run: each is the launch's name.
fn launch_key(launch: &str) -> NodeDef {
    let value = TensorProto {
        dtype: DataType::DtString.into(),
        tensor_shape: Some(PartialShape(Some(vec![3])).to_proto()),
        string_val: vec![launch.to_owned().into()],
        ..TensorProto::default()
    };
    node_def(Node::constant(format!("{launch}/_program_key"), value), Vec::new())
}
