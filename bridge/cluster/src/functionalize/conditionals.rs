//! Turns `Switch` and `Merge` into `If` and `Case` nodes.
//!
//! The nodes of one choice can't always share one `If`: a gradient's branch waits for the forward
//! `Merge`, and yet reads values from inside the forward branch. So the graph is cut into phases,
//! a new one after each `Merge`, and a choice gets an `If` in each phase where it has nodes. A value
//! that a later phase reads is one more result of the earlier `If`. No node is copied, so a random
//! op or a write still runs once.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use tpubridge_diagnostic::Result;
use tpubridge_graph::{Attr, DataType, Function, Node, NodeId, Output, PartialShape};
use tpubridge_proto::tensorflow::NameAttrList;
use tpubridge_proto::tensorflow::attr_value::ListValue;

use super::liveness::{Analysis, analyse};
use super::{Adopt, is_old_style, plain_op};
use crate::outline::{Distinct, Types, outline};

/// A phase, and a choice.
type GroupKey = (usize, usize);

/// What one `If` replaces.
#[derive(Default)]
struct Group {
    members: Vec<NodeId>,
    merges: Vec<NodeId>,
    /// Values of members that later groups read.
    exports: Distinct<Output>,
    /// Members that something outside the branch waits for.
    effects: Distinct<NodeId>,
}

pub fn convert(function: &mut Function, is_loop_body: bool, adopt: Adopt) -> Result<()> {
    if !is_old_style(function) {
        return Ok(());
    }
    let mut analysis = analyse(std::mem::take(function), is_loop_body)?;
    let deepest = analysis.choices.iter().map(|choice| choice.depth).max().unwrap_or(0);
    for depth in (0..=deepest).rev() {
        convert_level(&mut analysis, depth, adopt)?;
    }
    *function = analysis.function;
    function.prune();
    Ok(())
}

/// Replaces the choices at `depth`, within which all deeper ones are already replaced.
fn convert_level(analysis: &mut Analysis, depth: usize, adopt: Adopt) -> Result<()> {
    let mut moved_outputs: FxHashMap<Output, Output> = FxHashMap::default();
    let mut moved_nodes: FxHashMap<NodeId, NodeId> = FxHashMap::default();
    for ((_, choice), group) in groups(analysis, depth)? {
        let node = conditional(analysis, choice, &group, adopt)?;
        let node = analysis.add(node, analysis.choices[choice].parent);
        let graph = &mut analysis.function.graph;
        for (at, &merge) in group.merges.iter().enumerate() {
            let old = &graph[merge];
            graph[merge] = Node::identity(&old.name, node.output(at), old.attr("T")?).beside(old);
        }
        let exported = (group.merges.len()..).map(|at| node.output(at));
        moved_outputs.extend(group.exports.iter().copied().zip(exported));
        moved_nodes.extend(group.members.iter().map(|&member| (member, node)));
    }
    let moved_output = |tensor| moved_outputs.get(&tensor).copied();
    analysis.function.redirect(moved_output, |id| moved_nodes.get(&id).copied());
    Ok(())
}

fn groups(analysis: &Analysis, depth: usize) -> Result<BTreeMap<GroupKey, Group>> {
    let Function { graph, results, effects, .. } = &analysis.function;
    let needed = analysis.function.order()?;
    let on_level = |choice: &usize| analysis.choices[*choice].depth == depth;
    let branch_of = |id: NodeId| analysis.contexts[id.index()].filter(|branch| on_level(&branch.0));
    let closes = |id: NodeId| analysis.closing.get(&id).copied().filter(on_level);
    let choice_of = |id: NodeId| branch_of(id).map(|branch| branch.0).or(closes(id));
    // An edge stays within a phase unless it leaves an `If`.
    let delay = |from: NodeId, to: NodeId| {
        let inside = branch_of(from).is_some() && choice_of(from) == choice_of(to);
        usize::from(choice_of(from).is_some() && !inside)
    };
    let mut phases = vec![0; graph.nodes.len()];
    for &id in &needed {
        let waits = graph[id].predecessors();
        phases[id.index()] =
            waits.map(|from| phases[from.index()] + delay(from, id)).max().unwrap_or(0);
    }
    // A branch's nodes go as late as their readers allow, to be in one `If` with them.
    let mut latest = vec![usize::MAX; graph.nodes.len()];
    for &id in needed.iter().rev() {
        if branch_of(id).is_some() && latest[id.index()] != usize::MAX {
            phases[id.index()] = latest[id.index()];
        }
        for from in graph[id].predecessors() {
            latest[from.index()] = latest[from.index()].min(phases[id.index()] - delay(from, id));
        }
    }

    let key = |id: NodeId| Some((phases[id.index()], choice_of(id)?));
    let mut groups: BTreeMap<GroupKey, Group> = BTreeMap::new();
    let member_key = |id: NodeId| branch_of(id).and_then(|_| key(id));
    for &id in &needed {
        let is_merge = closes(id).is_some();
        if let Some(group) = key(id).map(|key| groups.entry(key).or_default()) {
            if is_merge { &mut group.merges } else { &mut group.members }.push(id);
        }
        for &input in &graph[id].inputs {
            if let Some(source) = member_key(input.node).filter(|&source| Some(source) != key(id)) {
                groups.entry(source).or_default().exports.insert(input);
            }
        }
        for &control in &graph[id].controls {
            let same_branch = member_key(control) == key(id) && branch_of(control) == branch_of(id);
            if let Some(source) = member_key(control).filter(|_| !same_branch) {
                groups.entry(source).or_default().effects.insert(control);
            }
        }
    }
    for (source, effect) in effects.iter().filter_map(|&effect| Some((member_key(effect)?, effect)))
    {
        groups.entry(source).or_default().effects.insert(effect);
    }
    for (source, result) in
        results.iter().filter_map(|&result| Some((member_key(result.node)?, result)))
    {
        groups.entry(source).or_default().exports.insert(result);
    }
    Ok(groups)
}

/// The `If` or `Case` node. Its outputs are the group's merges, and then its exports.
fn conditional(analysis: &Analysis, choice: usize, group: &Group, adopt: Adopt) -> Result<Node> {
    let (graph, choice) = (&analysis.function.graph, &analysis.choices[choice]);
    let mut types = Types::default();
    let merged = group.merges.iter().flat_map(|&merge| graph[merge].inputs.iter().copied());
    let results: Vec<Output> = merged.chain(group.exports.iter().copied()).collect();
    let merge_controls =
        group.merges.iter().flat_map(|&merge| graph[merge].controls.iter().copied());
    let all =
        outline(graph, &mut types, &group.members, &results, &merge_controls.collect::<Vec<_>>());
    let (merged, exported) = all.function.results.split_at(group.merges.len() * choice.branches);
    let namesake = group.merges.first().or(group.members.last()).unwrap_or(&choice.selector.node);
    let name = format!("{}/if", graph[*namesake].name);

    // Members keep their positions in the outlined function.
    let positions: FxHashMap<NodeId, NodeId> =
        group.members.iter().copied().zip((0..).map(NodeId)).collect();
    let mut functions = Vec::new();
    for branch in 0..choice.branches {
        let is_own = |id: NodeId| analysis.contexts[id.index()].is_some_and(|own| own.1 == branch);
        let mut function = all.function.clone();
        function.name = format!("{}_branch_{branch}", name.replace('/', "_"));
        function.effects =
            group.effects.iter().filter(|&&id| is_own(id)).map(|id| positions[id]).collect();
        function.results = merged.iter().skip(branch).step_by(choice.branches).copied().collect();
        for (&export, &copy) in group.exports.iter().zip(exported) {
            if is_own(export.node) {
                function.results.push(copy);
                continue;
            }
            let name = format!("{name}/unused_{}", function.results.len());
            let mut stand_in = Node::new(name, "FakeParam", Vec::new());
            stand_in.attrs.set_type("dtype", types.of(graph, export));
            stand_in.attrs.set_shape("shape", &PartialShape(None));
            function.results.push(function.graph.add(stand_in).output(0));
        }
        for (&member, copy) in &positions {
            let controls = &mut function.graph[*copy].controls;
            controls.retain(|control| is_own(member) && is_own(group.members[control.index()]));
        }
        functions.push(adopt(function, false)?);
    }

    let is_if = plain_op(&choice.switch) == "Switch";
    let inputs = [&[choice.selector], &all.inputs[..]].concat();
    let mut node =
        Node::new(name, if is_if { "If" } else { "Case" }, inputs).beside(&choice.switch);
    node.controls = all.waits;
    node.attrs.set_types("Tin", all.inputs.iter().map(|&input| types.of(graph, input)));
    let outputs =
        group.merges.iter().map(|merge| merge.output(0)).chain(group.exports.iter().copied());
    node.attrs.set_types("Tout", outputs.map(|output| types.of(graph, output)));
    if is_if {
        node.attrs.set_type("Tcond", DataType::DtBool);
        node.attrs.set_function("else_branch", &functions[0]);
        node.attrs.set_function("then_branch", &functions[1]);
    } else {
        let func =
            functions.into_iter().map(|name| NameAttrList { name, attr: Vec::new() }).collect();
        node.attrs
            .set("branches", Attr::List(Box::new(ListValue { func, ..ListValue::default() })));
    }
    Ok(node)
}
