//! Graphs and plans as text, for tests and for whoever writes a pass.
//!
//! A node is a line, such as `y: f32 = If(p, x:1, ^first) @then @else`, with no other attributes.

use tpubridge_cluster::Plan;
use tpubridge_graph::{BoundGraph, Function, NodeId, Output, type_name};

/// The entry, and then each function of the library.
pub fn program(program: &BoundGraph) -> String {
    let library = program.library.functions.iter();
    let functions = library.map(|(name, each)| function(&format!("@{name}"), each));
    function("main", &program.entry) + &functions.collect::<String>()
}

/// Each cluster, and then the host's program.
pub fn plan(plan: &Plan) -> String {
    let clusters = plan.clusters.iter().map(|cluster| {
        let (replicas, cores) = (cluster.num_replicas, cluster.num_cores_per_replica);
        function(&format!("{replicas}x{cores} {}", cluster.name), &cluster.body)
    });
    clusters.collect::<String>() + &program(&plan.host)
}

/// The nodes that run, in order.
pub fn function(heading: &str, function: &Function) -> String {
    let graph = &function.graph;
    let edges = |tensors: &[Output], controls: &[NodeId]| {
        let tensors = tensors.iter().map(|&tensor| match tensor.index {
            0 => graph[tensor.node].name.clone(),
            _ => graph.tensor_name(tensor),
        });
        let controls = controls.iter().map(|&id| format!("^{}", graph[id].name));
        tensors.chain(controls).collect::<Vec<_>>().join(", ")
    };
    let declared = |id: NodeId| match graph[id].output_types().ok().flatten().unwrap_or_default() {
        none if none.is_empty() => graph[id].name.clone(),
        types => {
            let names: Vec<_> = types.into_iter().map(type_name).collect();
            format!("{}: {}", graph[id].name, names.join(" "))
        }
    };
    let params: Vec<_> = function.params.iter().map(|&id| declared(id)).collect();
    let mut text = format!("{heading}({})\n", params.join(", "));
    for id in function.needed(|_| {}).into_iter().filter(|&id| graph[id].op != "_Arg") {
        let (node, inputs) = (&graph[id], edges(&graph[id].inputs, &graph[id].controls));
        let callees: String = node.attrs.functions().map(|f| format!(" @{}", f.name)).collect();
        text += &format!("  {} = {}({inputs}){callees}\n", declared(id), node.op);
    }
    text + &format!("  return {}\n", edges(&function.results, &function.effects))
}
