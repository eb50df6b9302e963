//! Gives each argument and result of a cluster the sharding of the nearest annotation.
//!
//! An argument looks downstream and a result upstream, through ops that keep a tensor's layout.
//! Each function is summarized once, in one pass each way, so the time is linear.

use rustc_hash::FxHashMap;
use tpubridge_diagnostic::{Diagnostic, Result, error};
use tpubridge_graph::{Fact, Function, FunctionRef, Library, Node, Output};

use super::{Annotation, Sharding, pinned_core};
use crate::Cluster;
use crate::calls::{callees, reachable};

/// Checks every annotation in `cluster`, and fills in the shardings that its boundary lacks.
pub fn identify(cluster: &mut Cluster, library: &Library) -> Vec<Diagnostic> {
    let Cluster { body, args, result_shardings, .. } = cluster;
    let cores = cluster.num_cores_per_replica;
    let mut search = Search { cores, summaries: FxHashMap::default(), problems: Vec::new() };
    for name in reachable(library, &body.graph.nodes, |_| true) {
        let summary = search.summarize(&library.functions[name]);
        search.summaries.insert(name, summary);
    }
    let summary = search.summarize(body);

    for ((arg, read), written) in args.iter_mut().zip(summary.read).zip(summary.written) {
        let (read, written) = (read.and_then(Trail::found), written.and_then(Trail::found));
        if let (None, Some(read), Some(written)) = (&arg.sharding, &read, &written) {
            search.problems.extend(disagreement(&arg.name, read, written));
        }
        arg.sharding = arg.sharding.take().or(read).or(written);
    }
    for (sharding, trail) in result_shardings.iter_mut().zip(summary.results) {
        *sharding = sharding.take().or(trail.and_then(Trail::found));
    }

    // As in TensorFlow, one argument or result that is pinned to a core turns SPMD off.
    let mut boundary = args.iter().map(|arg| &arg.sharding).chain(&*result_shardings).flatten();
    if boundary.any(|found| matches!(found.sharding, Sharding::OnCore(_))) {
        cluster.default_sharding = Sharding::OnCore(0);
    }
    search.problems
}

fn disagreement(name: &str, read: &Annotation, written: &Annotation) -> Option<Diagnostic> {
    let certain = !read.if_same_shape && !written.if_same_shape;
    (certain && read.sharding != written.sharding).then(|| {
        error!(InvalidCluster, "the variable `{name}` has two different shardings")
            .because(read.site.clone(), format!("it is read as {}", read.sharding))
            .because(written.site.clone(), format!("it is written as {}", written.sharding))
            .help("annotate its value and its update alike: they share one buffer")
    })
}

/// The way from a tensor to what decides its sharding.
#[derive(Clone, Copy)]
struct Trail<'a> {
    end: End<'a>,
    steps: u32,
    can_broadcast: bool,
}

#[derive(Clone, Copy)]
enum End<'a> {
    /// The annotation on this output of this node, in a cluster of so many cores.
    Annotation(&'a Node, usize, usize),
    /// A parameter of the function, so the caller has to go on.
    Param(usize),
}

impl<'a> Trail<'a> {
    fn to(end: End<'a>) -> Self {
        Trail { end, steps: 0, can_broadcast: false }
    }

    fn longer(self, steps: u32, can_broadcast: bool) -> Self {
        let (steps, can_broadcast) =
            (self.steps.saturating_add(steps), self.can_broadcast || can_broadcast);
        Trail { end: self.end, steps, can_broadcast }
    }

    /// An annotation beats a parameter, and then the nearer one wins.
    fn rank(&self) -> (bool, u32) {
        (matches!(self.end, End::Param(_)), self.steps)
    }

    fn found(self) -> Option<Annotation> {
        let End::Annotation(node, index, cores) = self.end else { return None };
        let sharding = annotated(node, cores).ok()?.into_iter().nth(index)?;
        Some(Annotation { if_same_shape: self.can_broadcast, ..Annotation::new(sharding, node) })
    }
}

/// The sharding of each leading output of `node`, from its attributes or else its device.
fn annotated(node: &Node, cores: usize) -> Result<Vec<Sharding>> {
    match (Sharding::of_outputs(node, cores)?, pinned_core(node)) {
        (none, Some(core)) if none.is_empty() => Ok(vec![Sharding::on_core(core as i64, cores)?]),
        (shardings, _) => Ok(shardings),
    }
}

#[derive(Default)]
struct Trails<'a>(FxHashMap<Output, Trail<'a>>);

impl<'a> Trails<'a> {
    fn get(&self, output: Output) -> Option<Trail<'a>> {
        self.0.get(&output).copied()
    }

    fn offer(&mut self, output: Output, trail: Option<Trail<'a>>) {
        if let Some(trail) = trail
            && self.get(output).is_none_or(|known| trail.rank() <= known.rank())
        {
            self.0.insert(output, trail);
        }
    }
}

/// What a caller needs to know of a function.
#[derive(Default)]
struct BoundaryTrails<'a> {
    /// For each parameter, the way to the nearest annotation of its value.
    read: Vec<Option<Trail<'a>>>,
    /// For each parameter that is a variable, the way to the annotation of what it is assigned.
    written: Vec<Option<Trail<'a>>>,
    results: Vec<Option<Trail<'a>>>,
}

struct Search<'a> {
    cores: usize,
    summaries: FxHashMap<&'a str, BoundaryTrails<'a>>,
    problems: Vec<Diagnostic>,
}

/// An output of a node that has the layout of one of its inputs.
struct Passage {
    input: Output,
    output: usize,
    can_broadcast: bool,
}

impl<'a> Search<'a> {
    fn summarize(&mut self, function: &'a Function) -> BoundaryTrails<'a> {
        let (graph, cores) = (&function.graph, self.cores);
        let mut annotated_outputs = FxHashMap::default();
        for id in graph.ids() {
            match annotated(&graph[id], cores) {
                Ok(shardings) if shardings.is_empty() => {}
                Ok(shardings) => _ = annotated_outputs.insert(id, shardings.len()),
                Err(problem) => self.problems.push(problem.at(&graph[id])),
            }
        }
        let order = if cores > 1 { function.order().unwrap_or_default() } else { Vec::new() };

        let mut up = Trails::default();
        for (index, param) in function.params.iter().enumerate() {
            up.offer(param.output(0), Some(Trail::to(End::Param(index))));
        }
        for &id in &order {
            let node = &graph[id];
            // Of two operands that are equally near, the first is offered last and wins.
            for Passage { input, output, can_broadcast } in self.passages(node).into_iter().rev() {
                up.offer(id.output(output), up.get(input).map(|t| t.longer(1, can_broadcast)));
            }
            for (summary, _) in self.bodies(node) {
                for (index, trail) in summary.results.iter().enumerate() {
                    let ends_inside = trail.filter(|t| matches!(t.end, End::Annotation(..)));
                    up.offer(id.output(index), ends_inside);
                }
            }
            for index in 0..annotated_outputs.get(&id).copied().unwrap_or(0) {
                up.offer(id.output(index), Some(Trail::to(End::Annotation(node, index, cores))));
            }
        }

        let (mut read, mut written) = (Trails::default(), Trails::default());
        for &id in order.iter().rev() {
            let node = &graph[id];
            for Passage { input, output, can_broadcast } in self.passages(node) {
                for trails in [&mut read, &mut written] {
                    let onward = trails.get(id.output(output));
                    trails.offer(input, onward.map(|trail| trail.longer(1, can_broadcast)));
                }
            }
            for (summary, inputs) in self.bodies(node) {
                for (index, &input) in inputs.iter().enumerate() {
                    read.offer(input, summary.read.get(index).copied().flatten());
                    written.offer(input, summary.written.get(index).copied().flatten());
                }
            }
            // A bare attribute describes the node's output, and says nothing of its inputs.
            let pins = pinned_core(node).is_some() && node.attrs.get("_XlaSharding").is_none();
            if node.op == "XlaSharding" || pins {
                let here = Some(Trail::to(End::Annotation(node, 0, cores)));
                node.inputs.iter().for_each(|&input| read.offer(input, here));
            }
            if let ("AssignVariableOp", &[handle, value]) = (node.op.as_str(), &node.inputs[..]) {
                written.offer(handle, up.get(value).filter(|t| !matches!(t.end, End::Param(_))));
            }
        }

        let params = || function.params.iter().map(|param| param.output(0));
        BoundaryTrails {
            read: params().map(|param| read.get(param)).collect(),
            written: params().map(|param| written.get(param)).collect(),
            results: function.results.iter().map(|&result| up.get(result)).collect(),
        }
    }

    /// Each function that does the node's work, with the inputs that are its parameters.
    fn bodies<'n>(&self, node: &'n Node) -> Vec<(&BoundaryTrails<'a>, &'n [Output])> {
        let Some(first) = node.first_argument() else { return Vec::new() };
        let inputs = node.inputs.get(first..).unwrap_or(&[]);
        let names: Vec<&str> = match node.attr::<FunctionRef>("body") {
            Ok(body) => vec![&body.name],
            Err(_) => callees(node).collect(),
        };
        names.into_iter().filter_map(|name| Some((self.summaries.get(name)?, inputs))).collect()
    }

    fn passages(&self, node: &Node) -> Vec<Passage> {
        let can_broadcast = node.is(Fact::KeepsShardingUnlessBroadcast);
        let inputs = node.inputs.iter().copied();
        if can_broadcast || node.is(Fact::KeepsSharding) {
            return inputs.map(|input| Passage { input, output: 0, can_broadcast }).collect();
        }
        if node.is(Fact::Identity) || node.is(Fact::Loop) {
            return inputs
                .enumerate()
                .map(|(output, input)| Passage { input, output, can_broadcast })
                .collect();
        }
        let mut passages = Vec::new();
        for (summary, inputs) in self.bodies(node) {
            for (output, trail) in summary.results.iter().enumerate() {
                if let Some(Trail { end: End::Param(index), can_broadcast, .. }) = *trail {
                    let input = inputs.get(index);
                    passages.extend(input.map(|&input| Passage { input, output, can_broadcast }));
                }
            }
        }
        passages
    }
}
