//! What the host does between the clusters.

use std::collections::{BTreeMap, HashMap};

use prost::Message;
use serde::Serialize;
use tpubridge_graph::Fact;
use tpubridge_proto::{tensorflow::GraphDef, v1};

/// Whether `op` only names a tensor, passes it on or launches a cluster.
fn does_no_work(op: &str) -> bool {
    let idle = [Fact::Plumbing, Fact::Placeholder, Fact::Variable];
    op == "TPUExecute" || idle.iter().any(|fact| fact.holds_for(op))
}

#[derive(Serialize)]
pub struct OpCount {
    pub op: String,
    pub count: usize,
}

/// The ops of the main host graph, by the last cluster that they wait for: first those that wait
/// for none, then one list for each cluster.
pub fn stages(program: &v1::LoweredProgram) -> Vec<Vec<OpCount>> {
    let graph =
        program.host.as_ref().and_then(|host| GraphDef::decode(host.graph_def.clone()).ok());
    let nodes = graph.map(|graph| graph.node).unwrap_or_default();
    let mut readers: HashMap<&str, Vec<&str>> = HashMap::new();
    for node in &nodes {
        for input in &node.input {
            let source = input.trim_start_matches('^').split(':').next().unwrap_or_default();
            readers.entry(source).or_default().push(&node.name);
        }
    }
    let mut stage_of: HashMap<&str, usize> = HashMap::new();
    for (index, cluster) in program.clusters.iter().enumerate().rev() {
        let mut pending =
            Vec::from_iter(cluster.launch_function.is_empty().then_some(&*cluster.launch_node));
        while let Some(name) = pending.pop() {
            if !stage_of.contains_key(name) {
                stage_of.insert(name, index + 1);
                pending.extend(readers.get(name).into_iter().flatten());
            }
        }
    }
    let mut stages = vec![BTreeMap::<&str, usize>::new(); program.clusters.len() + 1];
    for node in nodes.iter().filter(|node| !does_no_work(&node.op)) {
        let stage = stage_of.get(node.name.as_str()).copied().unwrap_or(0);
        *stages[stage].entry(&node.op).or_default() += 1;
    }
    let entry = |(op, count): (&str, usize)| OpCount { op: op.to_owned(), count };
    stages.into_iter().map(|counts| counts.into_iter().map(entry).collect()).collect()
}

impl OpCount {
    pub fn label(&self) -> String {
        if self.count == 1 { self.op.clone() } else { format!("{} × {}", self.count, self.op) }
    }
}
