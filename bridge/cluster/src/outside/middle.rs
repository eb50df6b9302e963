//! Groups the host ops that the device waits for into as few round trips as their order allows.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use tpubridge_graph::{Function, NodeId, Output};

use super::Placer;
use crate::HOST_CALL;
use crate::outline::{Distinct, Types, call, outline};

#[derive(Default)]
struct Segment {
    members: Vec<NodeId>,
    results: Distinct<Output>,
}

impl Placer<'_> {
    pub(super) fn group_middle(&mut self, function: &mut Function) {
        function.prune();
        let graph = &function.graph;
        let reasons = self.rules.reasons(graph);

        // A node's stage is the most round trips on a path to it. No path leads from a stage's
        // host ops through the device and back to them, so they can run as one.
        let mut stages: Vec<usize> = Vec::with_capacity(graph.nodes.len());
        let mut segments: BTreeMap<usize, Segment> = BTreeMap::new();
        let on_host = |id: NodeId| reasons[id.index()].is_some();
        for id in graph.ids() {
            let after =
                |from: NodeId| stages[from.index()] + usize::from(on_host(from) && !on_host(id));
            let stage = graph[id].predecessors().map(after).max().unwrap_or(0);
            stages.push(stage);
            if let Some(reason) = reasons[id.index()] {
                self.record(&graph[id], "middle", reason);
                segments.entry(stage).or_default().members.push(id);
            }
        }
        let segment_of = |id: NodeId| on_host(id).then(|| stages[id.index()]);
        let edges =
            graph.ids().flat_map(|id| graph[id].inputs.iter().map(move |i| (segment_of(id), i)));
        for (reader, &tensor) in edges.chain(function.results.iter().map(|result| (None, result))) {
            if let Some(stage) = segment_of(tensor.node).filter(|&stage| Some(stage) != reader) {
                segments.entry(stage).or_default().results.insert(tensor);
            }
        }

        let mut types = Types::default();
        let mut calls = FxHashMap::default();
        for (&stage, Segment { members, results }) in &segments {
            let graph = &function.graph;
            // The host has its own copy of each constant.
            let sources = members.iter().flat_map(|&id| &graph[id].inputs).map(|input| input.node);
            let constants = sources.filter(|&id| graph[id].op == "Const");
            let copied = Vec::from_iter(Distinct::from_iter(constants.chain(members.clone())));
            let part =
                outline(graph, &mut types, &copied, &Vec::from_iter(results.clone()), members);

            let name = format!("{}_host_{}", self.cluster, stage);
            let name = self.library.add(Function { name, ..part.function });
            let mut node = call(HOST_CALL, &name, &self.library.functions[&name], part.inputs);
            node.controls = part.waits;
            calls.insert(stage, function.graph.add(node));
        }

        let segment_of = |id: NodeId| reasons.get(id.index()).and_then(|_| segment_of(id));
        let from_call = |tensor: Output| {
            let stage = segment_of(tensor.node)?;
            Some(calls[&stage].output(segments[&stage].results.get_index_of(&tensor)?))
        };
        function.redirect(from_call, |control| segment_of(control).map(|stage| calls[&stage]));
        function.prune();
    }
}
