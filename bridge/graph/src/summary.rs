//! What a model holds, for people who have yet to choose its feeds and fetches.

use crate::{Graph, NodeId};

/// The nodes that compute a value which nothing reads.
pub(crate) fn likely_fetches(graph: &Graph) -> Vec<NodeId> {
    const BOOKKEEPING: &[&str] = &[
        "Assign",
        "Const",
        "Exit",
        "IsVariableInitialized",
        "Placeholder",
        "PlaceholderWithDefault",
        "ReadVariableOp",
        "Switch",
        "TPUCompilationResult",
        "VarHandleOp",
        "VarIsInitializedOp",
        "VariableV2",
        "_Arg",
    ];
    let mut is_read = vec![false; graph.nodes.len()];
    graph
        .nodes
        .iter()
        .flat_map(|node| node.predecessors())
        .for_each(|id| is_read[id.index()] = true);
    let is_likely = |&id: &NodeId| {
        let node = &graph[id];
        !is_read[id.index()]
            && !BOOKKEEPING.contains(&node.op.as_str())
            && !node.name.starts_with("save/")
            && graph.output_type(id.output(0)).is_ok()
    };
    graph.ids().filter(is_likely).collect()
}
