//! Replaces a call by a copy of its function.

use tpubridge_diagnostic::Result;
use tpubridge_graph::{DataType, Function, Graph, Node, NodeId, Output};

/// The call's node stays, as an `IdentityN` of the results, so its readers need no change.
pub fn inline(graph: &mut Graph, id: NodeId, callee: &Function) -> Result<()> {
    let call = std::mem::take(&mut graph[id]);
    let types: Vec<DataType> = call.attr("Tout")?;

    // A call starts once all of its inputs are there, which matters only to nodes with state.
    let mut start = Node::new(format!("{}/start", call.name), "NoOp", Vec::new());
    start.controls = call.predecessors().collect();
    let start = graph.add(start);

    let base = graph.nodes.len() as u32;
    let moved = |id: NodeId| NodeId(base + id.0);
    let moved_output = |output: &Output| Output { node: moved(output.node), ..*output };
    for node in &callee.graph.nodes {
        let has_state = node.op != "_Arg" && node.signature().is_none_or(|op| op.is_stateful());
        let controls = node.controls.iter().map(|&id| moved(id)).chain(has_state.then_some(start));
        graph.add(Node {
            name: format!("{}/{}", call.name, node.name),
            inputs: node.inputs.iter().map(moved_output).collect(),
            controls: controls.collect(),
            ..node.clone()
        });
    }
    for (&param, &input) in callee.params.iter().zip(&call.inputs) {
        let param = &mut graph[moved(param)];
        *param = Node::identity(std::mem::take(&mut param.name), input, param.attr("T")?);
    }

    let op = if types.is_empty() { "NoOp" } else { "IdentityN" };
    let mut end = Node::new(call.name, op, callee.results.iter().map(moved_output).collect());
    end.controls = callee.effects.iter().map(|&id| moved(id)).chain([start]).collect();
    if !types.is_empty() {
        end.attrs.set_types("T", types);
    }
    graph[id] = end;
    Ok(())
}
