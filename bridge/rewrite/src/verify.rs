//! What every pass must leave true. Lowering counts on it, and does not check it again.

use tpubridge_cluster::Plan;
use tpubridge_diagnostic::{Result, ensure};
use tpubridge_graph::{BoundGraph, Function, Library, validate};

pub fn program(program: &BoundGraph) -> Result<()> {
    let BoundGraph { entry, library, inputs, output_names, .. } = program;
    boundary(entry, inputs.len(), output_names.len())?;
    library.functions.values().chain([entry]).try_for_each(|each| function(each, library))
}

pub fn plan(plan: &Plan) -> Result<()> {
    for cluster in &plan.clusters {
        boundary(&cluster.body, cluster.args.len(), cluster.result_names.len())?;
        function(&cluster.body, &plan.host.library)?;
    }
    program(&plan.host)
}

fn boundary(function: &Function, params: usize, results: usize) -> Result<()> {
    let has = (function.params.len(), function.results.len());
    ensure!(has == (params, results), Internal, "the inputs or outputs differ from their names");
    Ok(())
}

/// Edges lead to nodes and form no cycle, and each node obeys its op and its functions.
fn function(function: &Function, library: &Library) -> Result<()> {
    let graph = &function.graph;
    let edges = graph.nodes.iter().flat_map(|node| node.predecessors());
    let mut ids = edges.chain(function.roots()).chain(function.params.iter().copied());
    ensure!(ids.all(|id| id.index() < graph.nodes.len()), Internal, "an edge leads to no node");
    let mut has_cycle = false;
    let needed = function.needed(|_| has_cycle = true);
    ensure!(!has_cycle, Internal, "the graph has a cycle");
    for id in needed.into_iter().filter(|&id| graph[id].op != "_Arg") {
        let checked = validate::node(graph, id).and_then(|()| validate::call(&graph[id], library));
        checked.map_err(|fault| fault.at(&graph[id]))?;
    }
    Ok(())
}
