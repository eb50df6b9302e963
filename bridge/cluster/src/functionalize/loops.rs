//! Turns frames into `While` nodes.
//!
//! Each variable of a loop has this shape, and the condition reads the `Merge`s:
//!
//! ```text
//! Enter -> Merge -> Switch(LoopCond) -0-> Exit
//!            ^                       -1-> body -> NextIteration
//!            `--------------------------------------'
//! ```

use std::collections::BTreeMap;

use rustc_hash::FxHashSet;
use tpubridge_diagnostic::Result;
use tpubridge_graph::{DataType, Function, Graph, Node, NodeId, Output};

use super::{Adopt, plain_op, unstructured};
use crate::outline::{Distinct, Types, outline};

pub fn convert(function: &mut Function, adopt: Adopt) -> Result<()> {
    let mut pending = function.roots();
    let graph = &mut function.graph;
    let mut exits: BTreeMap<NodeId, Vec<NodeId>> = BTreeMap::new();
    for id in graph.ids().filter(|&id| plain_op(&graph[id]) == "Exit") {
        exits.entry(graph[switch_of(graph, id)?].inputs[1].node).or_default().push(id);
    }
    // A walk back from the results meets the outermost loops, and steps over what they hold.
    let mut seen = FxHashSet::default();
    while let Some(id) = pending.pop() {
        if !seen.insert(id) {
            continue;
        }
        match plain_op(&graph[id]) {
            "Exit" => {
                let loop_cond = graph[switch_of(graph, id)?].inputs[1].node;
                replace(graph, loop_cond, &exits[&loop_cond], adopt)?;
            }
            "Enter" | "NextIteration" | "LoopCond" => {
                let cause = "a value leaves a loop without passing an Exit";
                return Err(unstructured(&graph[id], cause));
            }
            _ => {}
        }
        pending.extend(graph[id].predecessors());
    }
    function.prune();
    Ok(())
}

/// The `Switch` on a `LoopCond` whose false side `exit` takes.
fn switch_of(graph: &Graph, exit: NodeId) -> Result<NodeId> {
    let before = |output: &Output| {
        graph[output.node].inputs.first().copied().filter(|_| graph[output.node].op == "Identity")
    };
    let source = std::iter::successors(graph[exit].inputs.first().copied(), before)
        .take(graph.nodes.len())
        .last();
    let on_loop_cond =
        |node: &Node| plain_op(node) == "Switch" && graph[node.inputs[1].node].op == "LoopCond";
    source
        .filter(|source| source.index == 0 && on_loop_cond(&graph[source.node]))
        .map(|source| source.node)
        .ok_or_else(|| {
            unstructured(&graph[exit], "this Exit does not follow a Switch on a LoopCond")
        })
}

struct Frame<'a> {
    graph: &'a Graph,
    loop_cond: NodeId,
    name: &'a [u8],
    /// The `Merge` of each variable, and the `Enter` of each constant, as they are met.
    state: Distinct<NodeId>,
}

impl Frame<'_> {
    fn is_enter(&self, id: NodeId) -> bool {
        plain_op(&self.graph[id]) == "Enter" && self.graph[id].attr("frame_name") == Ok(self.name)
    }

    /// The input of a `Merge` that comes from an op of this kind.
    fn side(&self, merge: NodeId, op: &str) -> Option<NodeId> {
        let mut sources = self.graph[merge].inputs.iter().map(|input| input.node);
        sources.find(|&id| plain_op(&self.graph[id]) == op)
    }

    /// The position in the state of what `id` passes on; `None` for a node that computes.
    fn slot(&mut self, mut id: NodeId) -> Result<Option<usize>> {
        let graph = self.graph;
        let is_switch =
            plain_op(&graph[id]) == "Switch" && graph[id].inputs[1].node == self.loop_cond;
        if is_switch {
            id = graph[id].inputs[0].node;
        }
        let is_variable = plain_op(&graph[id]) == "Merge"
            && self.side(id, "Enter").is_some_and(|enter| self.is_enter(enter));
        let is_constant = self.is_enter(id) && graph[id].attr("is_constant") == Ok(true);
        if is_variable && (graph[id].inputs.len() != 2 || self.side(id, "NextIteration").is_none())
        {
            let cause = "this Merge does not join one Enter and one NextIteration";
            Err(unstructured(&graph[id], cause))
        } else if is_variable || is_constant {
            Ok(Some(self.state.insert_full(id).0))
        } else if is_switch || self.is_enter(id) || graph[id].op == "_Arg" {
            let cause = "this value is in a loop, but is neither its variable nor its constant";
            Err(unstructured(&graph[id], cause))
        } else {
            Ok(None)
        }
    }

    /// Adds the nodes behind `roots` to `members`, as far back as the state.
    fn gather(
        &mut self,
        roots: impl Iterator<Item = NodeId>,
        members: &mut Distinct<NodeId>,
    ) -> Result<()> {
        let mut pending: Vec<NodeId> = roots.collect();
        while let Some(id) = pending.pop() {
            if id != self.loop_cond && !members.contains(&id) && self.slot(id)?.is_none() {
                members.insert(id);
                pending.extend(self.graph[id].predecessors());
            }
        }
        Ok(())
    }

    /// A function of the whole state.
    fn function(
        &mut self,
        role: &str,
        members: &[NodeId],
        results: &[Output],
        effects: &[NodeId],
        types: &[DataType],
    ) -> Result<Function> {
        let graph = self.graph;
        let outlined = outline(graph, &mut Types::default(), members, results, effects);
        let mut function = outlined.function;
        let declare = |(index, (&id, &dtype)): (usize, (&NodeId, &DataType))| {
            function.graph.add(Node::param(format!("{}/state", graph[id].name), index, dtype))
        };
        let params: Vec<NodeId> = self.state.iter().zip(types).enumerate().map(declare).collect();
        for (old, input) in
            std::mem::replace(&mut function.params, params).into_iter().zip(outlined.inputs)
        {
            let source = &graph[input.node];
            let is_value = input.index == u32::from(plain_op(source) == "Switch");
            let slot = self.slot(input.node)?.filter(|_| is_value);
            let slot = slot.ok_or_else(|| {
                unstructured(source, "the loop uses an output that is not its state")
            })?;
            let name = std::mem::take(&mut function.graph[old].name);
            function.graph[old] =
                Node::identity(name, function.params[slot].output(0), types[slot]);
        }
        function.name = format!("{}_{role}", loop_name(&graph[self.loop_cond]).replace('/', "_"));
        Ok(function)
    }
}

fn loop_name(loop_cond: &Node) -> &str {
    loop_cond.name.strip_suffix("/LoopCond").unwrap_or(&loop_cond.name)
}

/// Adds the `While` node, and makes each of `exits` an `Identity` of its output.
fn replace(graph: &mut Graph, loop_cond: NodeId, exits: &[NodeId], adopt: Adopt) -> Result<()> {
    let switches: Vec<NodeId> =
        exits.iter().map(|&exit| switch_of(graph, exit)).collect::<Result<_>>()?;
    let first = graph[switches[0]].inputs[0].node;
    let mut sources = [first].into_iter().chain(graph[first].predecessors());
    let Some(enter) = sources.find(|&id| plain_op(&graph[id]) == "Enter") else {
        return Err(unstructured(&graph[first], "this loop variable has no Enter"));
    };
    drop(sources);
    let name = graph[enter].attr("frame_name")?;
    let mut frame = Frame { graph, loop_cond, name, state: Distinct::default() };

    let (mut test, mut step) = (Distinct::default(), Distinct::default());
    frame.gather(graph[loop_cond].predecessors(), &mut test)?;
    let leaving: Vec<Option<usize>> =
        switches.iter().map(|&switch| frame.slot(switch)).collect::<Result<_>>()?;
    let (mut enters, mut next, mut effects) = (Vec::new(), Vec::new(), Vec::new());
    // Following one variable may turn up others.
    while let Some(&id) = frame.state.get_index(next.len()) {
        enters.push(frame.side(id, "Enter").filter(|_| !frame.is_enter(id)).unwrap_or(id));
        let Some(iteration) = frame.side(id, "NextIteration").map(|id| &graph[id]) else {
            next.push(id.output(0));
            continue;
        };
        next.push(iteration.inputs[0]);
        effects.extend(&iteration.controls);
        frame.gather(iteration.predecessors(), &mut step)?;
    }
    // Both functions get a copy of a shared node, which is right only if it is a pure op.
    let repeatable = |node: &Node| {
        plain_op(node) != "Exit" && node.signature().is_some_and(|op| !op.is_stateful())
    };
    let is_own_exit = |id: &&NodeId| exits.contains(id);
    let offends =
        |id: &&NodeId| is_own_exit(id) || (test.contains(*id) && !repeatable(&graph[**id]));
    if let Some(&id) = step.iter().find(offends).or(test.iter().find(is_own_exit)) {
        return Err(unstructured(&graph[id], "this node belongs to two parts of one loop"));
    }

    let types: Vec<DataType> =
        enters.iter().map(|&enter| graph[enter].attr("T")).collect::<Result<_>>()?;
    let (decision, test, step) = (&graph[loop_cond], Vec::from_iter(test), Vec::from_iter(step));
    let condition = frame.function("cond", &test, &decision.inputs, &decision.controls, &types)?;
    let body = frame.function("body", &step, &next, &effects, &types)?;
    let inputs = enters.iter().map(|&enter| graph[enter].inputs[0]).collect();
    let mut node = Node::new(loop_name(decision), "While", inputs).beside(decision);
    node.controls = enters.iter().flat_map(|&enter| graph[enter].controls.clone()).collect();
    node.attrs.set_types("T", types.iter().copied());
    node.attrs.set_function("cond", &adopt(condition, false)?);
    node.attrs.set_function("body", &adopt(body, true)?);
    let node = graph.add(node);
    for (&exit, slot) in exits.iter().zip(leaving.into_iter().flatten()) {
        graph[exit] =
            Node::identity(&graph[exit].name, node.output(slot), types[slot]).beside(&graph[exit]);
    }
    Ok(())
}
