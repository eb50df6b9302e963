//! Moves the matrix work of a float32 inference graph to bfloat16.
//!
//! What bfloat16 saves on a TPU is memory: that of the tensors that pass from one product to the
//! next. Casts around each product are enough for that. XLA fuses the float32 steps between them,
//! and stores in bfloat16 what came from bfloat16. Reductions, normalization and the types at every
//! boundary then stay as they are.

mod rounding;
mod shared;
mod unfuse;

use std::ops::Range;

pub use rounding::AddedError;
use rustc_hash::{FxHashMap, FxHashSet};
use tpubridge_cluster::{HOST_CALL, Plan, nodes_within, reachable};
use tpubridge_diagnostic::{Result, Setting, error, help};
use tpubridge_graph::{DataType, Fact, Function, Graph, Node, NodeId, Output};

use crate::Pass;

/// The attributes that give a product's types.
const TYPE_ATTRS: [&str; 7] = ["T", "Ta", "Tb", "Tout", "LhsT", "RhsT", "preferred_element_type"];

const DOWN: [DataType; 2] = [DataType::DtFloat, DataType::DtBfloat16];
const UP: [DataType; 2] = [DataType::DtBfloat16, DataType::DtFloat];

pub struct Bfloat16;

impl Pass for Bfloat16 {
    fn name(&self) -> &'static str {
        "bfloat16"
    }

    fn rewrite_plan(&self, plan: &mut Plan) -> Result<()> {
        refuse_writes(plan)?;
        let bodies = plan.clusters.iter().flat_map(|cluster| &cluster.body.graph.nodes);
        let stays = |node: &Node| node.op != HOST_CALL;
        let called = reachable(&plan.host.library, bodies.filter(|node| stays(node)), stays);
        let on_device: FxHashSet<String> = called.into_iter().map(str::to_owned).collect();
        shared::copy_for_host(plan, &on_device);
        let library = plan.host.library.functions.iter_mut();
        library.filter(|(name, _)| on_device.contains(*name)).for_each(|(_, each)| narrow(each));
        plan.clusters.iter_mut().for_each(|cluster| narrow(&mut cluster.body));
        Ok(())
    }
}

/// An error in a written variable would be carried into every later step, and grow.
fn refuse_writes(plan: &Plan) -> Result<()> {
    let functions = [plan.bodies(), vec![&plan.host.entry]].concat();
    let mut nodes = nodes_within(&plan.host.library, &functions).into_iter();
    let Some(writer) = nodes.find(|node| node.is(Fact::WritesVariable)) else { return Ok(()) };
    Err(error!(BadRequest, "bfloat16 is for inference, but this node writes a variable")
        .at(writer)
        .help(help![
            "leave out ",
            Setting::Bfloat16,
            ", and train with Keras's `mixed_bfloat16` policy"
        ]))
}

fn is_float32_product(node: &Node) -> bool {
    node.is(Fact::MatrixProduct)
        && TYPE_ATTRS.iter().filter_map(|name| node.attr::<DataType>(name).ok()).all(is_float32)
}

/// The products, and the movers that can join them with no further rounding: those that move a
/// product's result, and those that only products read.
fn chosen(function: &Function) -> Vec<NodeId> {
    // A graph with no order is refused when it is lowered.
    let (graph, order) = (&function.graph, function.order().unwrap_or_default());
    let is_mover = |id: NodeId| graph[id].is(Fact::Rearranges) && !graph[id].inputs.is_empty();
    let mut is_chosen = vec![false; graph.nodes.len()];
    for &id in &order {
        is_chosen[id.index()] = is_float32_product(&graph[id])
            || is_mover(id) && is_chosen[graph[id].inputs[0].node.index()];
    }
    // For each node that is read: whether every reader so far would round it.
    let mut is_rounded: Vec<Option<bool>> = vec![None; graph.nodes.len()];
    function.results.iter().for_each(|result| is_rounded[result.node.index()] = Some(false));
    for &id in order.iter().rev() {
        is_chosen[id.index()] |= is_mover(id) && is_rounded[id.index()] == Some(true);
        for (position, input) in graph[id].inputs.iter().enumerate() {
            let rounds = is_chosen[id.index()] && float_inputs(&graph[id]).contains(&position);
            *is_rounded[input.node.index()].get_or_insert(true) &= rounds;
        }
    }
    order.into_iter().filter(|id| is_chosen[id.index()]).collect()
}

/// The positions of a product's factors, or of what a mover moves.
fn float_inputs(node: &Node) -> Range<usize> {
    match node.op.as_str() {
        "Conv2DBackpropInput" | "Conv3DBackpropInputV2" => 1..node.inputs.len(),
        _ if node.is(Fact::Rearranges) => 0..1,
        _ => 0..node.inputs.len().min(2),
    }
}

fn is_float32(dtype: DataType) -> bool {
    dtype == DataType::DtFloat
}

fn cast(graph: &mut Graph, tensor: Output, [from, to]: [DataType; 2]) -> Output {
    let suffix = if is_float32(to) { "float32" } else { "bfloat16" };
    let name = format!("{}/{suffix}_{}", graph[tensor.node].name, tensor.index);
    graph.add(Node::new(name, "Cast", vec![tensor]).typed("SrcT", from).typed("DstT", to)).output(0)
}

fn narrow(function: &mut Function) {
    unfuse::unfuse(&mut function.graph);
    let chosen = chosen(function);
    let graph = &mut function.graph;
    let originals = graph.nodes.len();

    // Each is read through a cast. Where one reads another, XLA drops the pair of casts.
    let widened: FxHashMap<Output, Output> =
        chosen.iter().map(|id| (id.output(0), cast(graph, id.output(0), UP))).collect();
    let edges = graph.nodes[..originals].iter_mut().flat_map(|node| &mut node.inputs);
    for edge in edges.chain(&mut function.results) {
        *edge = widened.get(edge).copied().unwrap_or(*edge);
    }

    let mut rounded: FxHashMap<Output, Output> = FxHashMap::default();
    for &id in &chosen {
        for position in float_inputs(&graph[id]) {
            let operand = graph[id].inputs[position];
            graph[id].inputs[position] =
                *rounded.entry(operand).or_insert_with(|| cast(graph, operand, DOWN));
        }
        for name in TYPE_ATTRS {
            if graph[id].attrs.get(name).is_some() {
                graph[id].attrs.set_type(name, DataType::DtBfloat16);
            }
        }
    }
}
