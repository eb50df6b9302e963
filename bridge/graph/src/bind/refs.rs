//! Rewrites TensorFlow 1's reference variables as resource variables.
//!
//! A reference becomes a handle. An op that writes through one becomes its `Resource` twin, and
//! anything else that reads one gets a `ReadVariableOp`.
//!
//! TensorFlow reads a reference when its reader runs, and a variable's snapshot (`v/read`) shares
//! the variable's buffer. So a reader that waits for a write sees the new value, and is given a
//! read of its own. All other readers share one read that precedes every write.

use std::mem::take;
use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::{Attr, DataType, Fact, Function, Graph, Node, NodeId, Output, signature};

/// A tensor that is a reference, or the snapshot of one.
#[derive(Clone, Copy)]
struct Reference {
    handle: Output,
    dtype: DataType,
    /// The shared read, for a variable itself and for its snapshot.
    first_value: Option<Output>,
    is_snapshot: bool,
}

pub fn rewrite(function: &mut Function, variables: &[(NodeId, DataType)]) {
    let order = function.needed(|_| {});
    let graph = &mut function.graph;
    let follows_write = after_writes(graph, &order);
    let mut references = FxHashMap::default();
    for &(id, dtype) in variables {
        graph[id].attrs.remove("_output_shapes");
        let first_value = read(graph, id, id.output(0), dtype, Vec::new());
        let handle = graph.add(handle_after(&graph[id], id.output(0), first_value.node)).output(0);
        let reference =
            Reference { handle, dtype, first_value: Some(first_value), is_snapshot: false };
        references.insert(id.output(0), reference);
    }

    // A loop's back edge comes before its source in `order`, so those nodes go last.
    let (back_edges, forward): (Vec<NodeId>, Vec<NodeId>) =
        order.iter().partition(|&&id| graph[id].is(Fact::NextIteration));
    for id in forward.into_iter().chain(back_edges) {
        let operands: Vec<_> =
            graph[id].inputs.iter().map(|input| references.get(input).copied()).collect();
        let Some(&first) = operands.first().filter(|_| operands.iter().any(Option::is_some)) else {
            continue;
        };
        let passed = connect(graph, id, &operands, follows_write[id.index()]);
        let Some(first) = first else { continue };
        let node = &mut graph[id];
        if first.is_snapshot {
            // A snapshot still shares the buffer once it is inside a branch or a loop.
            if node.op == "Switch" || node.op == "Enter" && node.attr("is_constant") == Ok(true) {
                let mut twin = Node { name: format!("{}/handle", node.name), ..node.clone() };
                twin.inputs[0] = first.handle;
                let twin = graph.add(twin);
                for index in pass_handle(&mut graph[twin]) {
                    references.insert(
                        id.output(index),
                        Reference { handle: twin.output(index), ..first },
                    );
                }
            }
        } else if !passed {
            if node.op == "Identity" && node.controls.is_empty() && first.first_value.is_some() {
                references.insert(id.output(0), Reference { is_snapshot: true, ..first });
            }
        } else if let Some(plain) = node.op.strip_prefix("Ref").filter(|&op| op != "Select") {
            node.op = plain.to_owned();
            for index in pass_handle(node) {
                let handle = id.output(index);
                references.insert(handle, Reference { handle, first_value: None, ..first });
            }
        } else if to_resource_op(graph, id, first.dtype) == Some(true) {
            let handle = id.output(0);
            references.insert(handle, Reference { handle, first_value: None, ..first });
        }
    }
    for result in &mut function.results {
        if let Some(found) = references.get(result).filter(|found| !found.is_snapshot) {
            let late = || read(graph, result.node, found.handle, found.dtype, Vec::new());
            *result = found.first_value.unwrap_or_else(late);
        }
    }
}

/// For each node, whether some write comes before it, if only in an earlier trip of a loop.
fn after_writes(graph: &Graph, needed: &[NodeId]) -> Vec<bool> {
    let mut successors = vec![Vec::new(); graph.nodes.len()];
    for &id in needed {
        graph[id].predecessors().for_each(|other| successors[other.index()].push(id));
    }
    let writes = |node: &Node| {
        let first = node.signature().and_then(|signature| signature.inputs().first());
        first.is_some_and(|arg| arg.is_ref) && !node.op.starts_with("Ref")
    };
    let mut pending: Vec<NodeId> =
        needed.iter().copied().filter(|&id| writes(&graph[id])).collect();
    let mut reached = vec![false; graph.nodes.len()];
    while let Some(id) = pending.pop() {
        let successors = take(&mut successors[id.index()]);
        successors.iter().for_each(|next| reached[next.index()] = true);
        pending.extend(successors);
    }
    reached
}

/// Makes a node of control flow carry a handle, and returns the outputs where it comes out.
fn pass_handle(node: &mut Node) -> Range<usize> {
    node.attrs.set_type("T", DataType::DtResource);
    node.attrs.remove("_output_shapes");
    0..if node.op == "Switch" { 2 } else { 1 }
}

/// Gives the node a handle or a value for each reference that it reads. Returns whether its first
/// input is now a handle.
fn connect(graph: &mut Graph, id: NodeId, operands: &[Option<Reference>], is_late: bool) -> bool {
    let node = &graph[id];
    let args = node.signature().map_or(&[][..], |signature| signature.inputs());
    let takes_reference = |position: usize| match node.op.as_str() {
        "RefMerge" => true,
        _ => args.get(position).is_some_and(|arg| arg.is_ref),
    };
    let by_handle: Vec<bool> = (0..operands.len()).map(takes_reference).collect();
    // A Merge waits for only one input, and a Switch is no place for a control edge to start.
    let is_late = is_late && node.op != "Merge";
    let waits: Vec<NodeId> = match is_late {
        true => node.predecessors().filter(|&other| !graph[other].is(Fact::Switch)).collect(),
        false => Vec::new(),
    };
    let mut barrier = None;
    for (position, operand) in operands.iter().enumerate() {
        let Some(operand) = *operand else { continue };
        graph[id].inputs[position] = match operand.first_value {
            _ if by_handle[position] && !operand.is_snapshot => operand.handle,
            Some(_) if !is_late && operand.is_snapshot => continue,
            Some(value) if !is_late => value,
            _ => {
                let barrier = barrier.get_or_insert_with(|| {
                    let all = Node {
                        controls: waits.clone(),
                        ..helper(&graph[id], "ready", "NoOp", Vec::new())
                    };
                    (!waits.is_empty()).then(|| graph.add(all))
                });
                read(graph, id, operand.handle, operand.dtype, Vec::from_iter(*barrier))
            }
        };
    }
    by_handle[0] && operands[0].is_some()
}

/// Replaces an op on a reference by its twin on a handle, and says whether the op returned the
/// reference. An op with no twin stays, for lowering to report.
fn to_resource_op(graph: &mut Graph, id: NodeId, dtype: DataType) -> Option<bool> {
    let node = &mut graph[id];
    let twin = match node.op.as_str() {
        op @ ("Assign" | "AssignAdd" | "AssignSub") => format!("{op}VariableOp"),
        "IsVariableInitialized" => "VarIsInitializedOp".to_owned(),
        op => format!("Resource{op}"),
    };
    signature::lookup(&twin)?;
    let returns_reference = node.signature()?.outputs().first()?.is_ref;
    if node.op == "Assign" {
        let validates = node.attr("validate_shape").unwrap_or(true);
        node.attrs.set("validate_shape", Attr::B(validates));
    }
    node.op = twin;
    node.attrs.set_type("dtype", dtype);
    if returns_reference {
        node.attrs.remove("_output_shapes");
        let write = take(node);
        let write = graph.add(write);
        graph[id] = handle_after(&graph[write], graph[write].inputs[0], write);
    }
    Some(returns_reference)
}

fn read(
    graph: &mut Graph,
    owner: NodeId,
    handle: Output,
    dtype: DataType,
    controls: Vec<NodeId>,
) -> Output {
    let role = format!("value_{}", graph.nodes.len());
    let node = helper(&graph[owner], &role, "ReadVariableOp", vec![handle]).typed("dtype", dtype);
    graph.add(Node { controls, ..node }).output(0)
}

/// A copy of `handle` that is there only once `earlier` has run.
fn handle_after(owner: &Node, handle: Output, earlier: NodeId) -> Node {
    let copy = helper(owner, "handle", "Identity", vec![handle]).typed("T", DataType::DtResource);
    Node { controls: vec![earlier], ..copy }
}

fn helper(owner: &Node, role: &str, op: &str, inputs: Vec<Output>) -> Node {
    Node::new(format!("{}/{role}", owner.name), op, inputs).beside(owner)
}
