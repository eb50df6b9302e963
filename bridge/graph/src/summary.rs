//! What a model holds, for people who have yet to choose its feeds and fetches.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};
use tpubridge_diagnostic::Result;
use tpubridge_proto::names::split_tensor_name;
use tpubridge_proto::tensorflow::{FunctionDef, NodeDef, SignatureDef, TensorInfo};
use tpubridge_proto::v1::File;

use crate::bind::{declared, forget_old_shapes};
use crate::import::Importer;
use crate::read::{Format, Model};
use crate::{Attrs, DataType, Fact, Function, Graph, InputKind, Node, NodeId, PartialShape, marks};

#[derive(Debug, Default)]
pub struct Summary {
    pub format: &'static str,
    /// The signatures, or the functions that nothing calls. For a bare graph there is one, with no
    /// key, that has the likely feeds and fetches.
    pub signatures: Vec<SignatureSummary>,
    /// The function behind each alias.
    pub aliases: Vec<(String, String)>,
    pub variables: Vec<TensorSummary>,
    pub clusters: Vec<ClusterSummary>,
    /// Nodes by op, most first. With signatures it leaves out the nodes that none of them needs.
    pub ops: Vec<(String, usize)>,
}

#[derive(Debug, Default)]
pub struct SignatureSummary {
    pub key: Option<String>,
    pub inputs: Vec<TensorSummary>,
    pub outputs: Vec<TensorSummary>,
    /// Nodes that nothing waits for and that only have an effect, such as a training step.
    pub controls: Vec<String>,
}

#[derive(Debug)]
pub struct TensorSummary {
    pub name: String,
    /// `None` if the model does not say.
    pub dtype: Option<DataType>,
    pub shape: PartialShape,
}

#[derive(Debug, Default)]
pub struct ClusterSummary {
    pub name: String,
    pub num_replicas: i64,
    pub num_cores_per_replica: i64,
    pub nodes: usize,
}

impl Summary {
    /// Describes a model without judging it: faulty nodes and unknown ops are counted like others.
    pub fn of(file: &File, tags: &[String]) -> Result<Summary> {
        let mut model = Model::read(file, tags)?;
        let library = model.graph.library.take().unwrap_or_default().function;
        let mut main = Importer::default().draft_graph(model.graph.node)?.function;
        forget_old_shapes(&mut main.graph, model.graph.versions.as_ref());
        let mut summary =
            Summary { format: Format::of(&file.content).name(), ..Summary::default() };
        summary.aliases =
            model.aliases.into_iter().map(|(function, alias)| (alias, function)).collect();
        let mut seen = FxHashSet::default();
        let variables = main
            .graph
            .nodes
            .iter()
            .filter(|node| !node.is(Fact::Variable) || seen.insert(node.variable_name()));
        summary.variables = sources(variables, InputKind::Variable);

        model.signatures.retain(|key, _| !key.starts_with("__"));
        let mut roots = Vec::new();
        if main.graph.nodes.is_empty() {
            let called: FxHashSet<String> = library
                .iter()
                .flat_map(|f| &f.node_def)
                .flat_map(|node| callees(&body_node(node)))
                .collect();
            summary.signatures =
                library.iter().filter(|f| !called.contains(name_of(f))).map(of_function).collect();
            roots.extend(library.iter().map(|function| name_of(function).to_owned()));
        } else if model.signatures.is_empty() {
            summary.signatures.push(of_bare_graph(&main.graph));
        } else {
            keep_needed(&mut main, model.signatures.values());
            summary.signatures = model.signatures.into_iter().map(of_signature).collect();
        }
        summary.count(main.graph.nodes, roots, &library);
        Ok(summary)
    }

    /// Counts `nodes`, and those of the functions that they or `functions` lead to.
    fn count(&mut self, mut nodes: Vec<Node>, mut functions: Vec<String>, library: &[FunctionDef]) {
        let mut unseen: FxHashMap<&str, &FunctionDef> =
            library.iter().map(|f| (name_of(f), f)).collect();
        let (mut ops, mut clusters) = (BTreeMap::new(), BTreeMap::new());
        loop {
            for function in functions.drain(..).filter_map(|name| unseen.remove(name.as_str())) {
                nodes.extend(function.node_def.iter().map(body_node));
            }
            let Some(node) = nodes.pop() else { break };
            functions = callees(&node);
            if let Some(name) = marks::CLUSTER.iter().find_map(|mark| node.attr::<&str>(mark).ok())
            {
                let cluster: &mut ClusterSummary = clusters.entry(name.to_owned()).or_default();
                cluster.nodes += 1;
                if node.op == "TPUReplicateMetadata" {
                    cluster.num_replicas = node.attr("num_replicas").unwrap_or_default();
                    cluster.num_cores_per_replica =
                        node.attr("num_cores_per_replica").unwrap_or_default();
                }
            }
            *ops.entry(node.op).or_insert(0) += 1;
        }
        self.clusters = clusters
            .into_iter()
            .map(|(name, cluster)| ClusterSummary { name, ..cluster })
            .collect();
        self.ops = ops.into_iter().collect();
        self.ops.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
    }
}

fn name_of(function: &FunctionDef) -> &str {
    function.signature.as_ref().map_or("", |signature| &signature.name)
}

fn body_node(node: &NodeDef) -> Node {
    Node { attrs: Attrs(node.attr.clone()), ..Node::new(&node.name, &node.op, Vec::new()) }
}

/// The names that could be functions that `node` runs.
fn callees(node: &Node) -> Vec<String> {
    node.attrs.functions().map(|callee| &callee.name).chain([&node.op]).cloned().collect()
}

fn keep_needed<'a>(main: &mut Function, signatures: impl Iterator<Item = &'a SignatureDef>) {
    let names = main.graph.names();
    let outputs = signatures.flat_map(|signature| signature.outputs.values());
    main.effects =
        outputs.filter_map(|info| names.get(split_tensor_name(&info.name).0).copied()).collect();
    main.prune();
}

fn sources<'a>(nodes: impl Iterator<Item = &'a Node>, wanted: InputKind) -> Vec<TensorSummary> {
    let describe = |node: &Node| {
        let (_, dtype, shape) = declared(node).ok().filter(|(kind, ..)| *kind == wanted)?;
        Some(TensorSummary { name: node.name.clone(), dtype, shape })
    };
    let is_input = |node: &&Node| node.is_source() || node.op == "PlaceholderWithDefault";
    nodes.filter(is_input).filter_map(describe).collect()
}

fn of_signature((key, signature): (String, SignatureDef)) -> SignatureSummary {
    let describe = |(name, info): (String, TensorInfo)| TensorSummary {
        name,
        dtype: Some(info.dtype()).filter(|&dtype| dtype != DataType::DtInvalid),
        shape: info.tensor_shape.as_ref().map(PartialShape::from).unwrap_or_default(),
    };
    let (inputs, outputs) = (signature.inputs.into_iter(), signature.outputs.into_iter());
    let (inputs, outputs) = (inputs.map(describe).collect(), outputs.map(describe).collect());
    SignatureSummary { key: Some(key), inputs, outputs, controls: Vec::new() }
}

fn of_function(function: &FunctionDef) -> SignatureSummary {
    let signature = function.signature.clone().unwrap_or_default();
    let describe = |arg: &crate::signature::ArgDef, shape| {
        let dtype = Some(arg.r#type()).filter(|&dtype| dtype != DataType::DtInvalid);
        TensorSummary { name: arg.name.clone(), dtype, shape }
    };
    let shape = |position| {
        let attrs = Attrs(function.arg_attr.get(&position)?.attr.clone());
        Some(Node { attrs, ..Node::default() }.first_shape("_output_shapes"))
    };
    SignatureSummary {
        inputs: (0..)
            .zip(&signature.input_arg)
            .map(|(at, arg)| describe(arg, shape(at).unwrap_or_default()))
            .collect(),
        outputs: signature.output_arg.iter().map(|arg| describe(arg, PartialShape(None))).collect(),
        key: Some(signature.name),
        controls: Vec::new(),
    }
}

fn of_bare_graph(graph: &Graph) -> SignatureSummary {
    let (fetches, controls) = likely_targets(graph);
    let describe = |id: NodeId| TensorSummary {
        name: graph.tensor_name(id.output(0)),
        dtype: graph.output_type(id.output(0)).ok().flatten().or(graph[id].attr("T").ok()),
        shape: graph[id].first_shape("_output_shapes"),
    };
    SignatureSummary {
        key: None,
        inputs: sources(
            graph.nodes.iter().filter(|node| !is_bookkeeping_scope(node)),
            InputKind::Tensor,
        ),
        outputs: fetches.into_iter().map(describe).collect(),
        controls: controls.into_iter().map(|id| graph[id].name.clone()).collect(),
    }
}

/// What savers, initializers and gradients leave in a graph is rarely what anyone wants from it.
fn is_bookkeeping_scope(node: &Node) -> bool {
    let scope = node.name.split('/').next().unwrap_or_default();
    let scope = scope.trim_end_matches(|c: char| c.is_ascii_digit() || c == '_');
    matches!(scope, "save" | "init" | "gradients" | "report_uninitialized_variables")
        || node.name.contains("/Initializer/")
}

/// Among the nodes that nothing waits for: those that compute a value, and those that only run.
pub(crate) fn likely_targets(graph: &Graph) -> (Vec<NodeId>, Vec<NodeId>) {
    let mut is_read = vec![false; graph.nodes.len()];
    for node in graph.nodes.iter().filter(|node| !is_bookkeeping_scope(node)) {
        // A value that a training step merely waits for, such as its loss, is still worth fetching.
        let waits = node.controls.iter().copied().filter(|&id| {
            graph[id].has_side_effect()
                || graph.output_type(id.output(0)).is_err()
                || graph[id].is(Fact::OptimizerStep)
        });
        node.inputs
            .iter()
            .map(|input| input.node)
            .chain(waits)
            .for_each(|id| is_read[id.index()] = true);
    }
    let is_likely = |&id: &NodeId| {
        let node = &graph[id];
        let is_snapshot = node.op == "Identity"
            && node.inputs.iter().all(|input| graph[input.node].is(Fact::Variable));
        let is_idle = node.op == "NoOp" && node.controls.is_empty();
        !(is_read[id.index()]
            || node.is_source()
            || is_snapshot
            || is_idle
            || is_bookkeeping_scope(node)
            || node.is(Fact::Bookkeeping))
    };
    graph
        .ids()
        .filter(is_likely)
        .partition(|&id| graph[id].op == "_Retval" || graph.output_type(id.output(0)).is_ok())
}
