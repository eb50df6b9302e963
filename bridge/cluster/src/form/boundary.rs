//! The ops at a cluster's edge: replicated and partitioned inputs and outputs.

use tpubridge_diagnostic::{Result, ensure, error};
use tpubridge_graph::{Fact, Graph, Node, Output};

use crate::marks::REPLICATED_INPUT;
use crate::{Annotation, Arg, Cluster, Sharding};

/// The argument that `input` is to `cluster`, and the host tensors behind it, by replica and then
/// by core. The two kinds of input op may nest either way.
pub fn argument(graph: &Graph, input: Output, cluster: &Cluster) -> Result<(Arg, Vec<Output>)> {
    let outer = &graph[input.node];
    let mut arg = Arg { same_across_replicas: true, ..Arg::default() };
    let mut gatherers = Vec::new();
    if outer.is(Fact::GathersInputs) {
        gatherers.push(outer);
        let inner = outer.inputs.iter().map(|input| &graph[input.node]);
        gatherers.extend(inner.clone().filter(|node| node.is(Fact::GathersInputs)));
        let other_kind = |node: &Node| {
            node.is(Fact::GathersInputs)
                && node.is(Fact::PartitionedInput) != outer.is(Fact::PartitionedInput)
        };
        if gatherers.len() > 1 && !inner.clone().all(other_kind) {
            let (op, name) = (&outer.op, &cluster.name);
            return Err(error!(InvalidCluster, "the operands of this {op} differ in kind")
                .at(outer)
                .note(format!("it feeds the cluster `{name}`"))
                .help("partition the input on every replica, or on none"));
        }
    }
    for node in gatherers {
        describe(node, cluster, &mut arg).map_err(|problem| {
            problem.at(node).note(format!("it feeds the cluster `{}`", cluster.name))
        })?;
    }

    let cores = if arg.partitioned { cluster.num_cores_per_replica } else { 1 };
    let source = |position: usize| {
        // Two steps, as each kind of op appears once at most.
        (0..2).fold(input, |at, _| match &graph[at.node] {
            node if !node.is(Fact::GathersInputs) => at,
            node if node.inputs.len() == 1 => node.inputs[0],
            node if node.op == REPLICATED_INPUT => node.inputs[position / cores],
            node => node.inputs[position % cores],
        })
    };
    let operands: Vec<Output> = (0..cluster.operand_count(&arg)).map(source).collect();
    let named = if operands.iter().all(|&each| each == operands[0]) { operands[0] } else { input };
    arg.name = match &graph[named.node] {
        node if node.op == "_Arg" || node.is(Fact::GathersInputs) => node.name.clone(),
        _ => graph.tensor_name(named),
    };
    Ok((arg, operands))
}

/// Checks one input op, and notes in `arg` what it says.
fn describe(node: &Node, cluster: &Cluster, arg: &mut Arg) -> Result<()> {
    let packed = node.optional_attr("is_packed")?.unwrap_or(false);
    let (unit, count) = match node.is(Fact::PartitionedInput) {
        true => ("num_cores_per_replica", cluster.num_cores_per_replica),
        false => ("num_replicas", cluster.num_replicas),
    };
    let (op, operands) = (&node.op, node.inputs.len());
    if operands != if packed { 1 } else { count } {
        let rule =
            if packed { "`is_packed` means one".into() } else { format!("`{unit}` is {count}") };
        return Err(error!(InvalidCluster, "this {op} has {operands} operands, but {rule}")
            .help("give it one operand for each, or a single one together with `is_packed`"));
    }
    if node.is(Fact::PartitionedInput) {
        let sharding = partition_sharding(node, count)?;
        if let Some(other) = arg.sharding.as_ref().filter(|other| other.sharding != sharding) {
            return Err(error!(InvalidCluster, "replicas partition one input in different ways")
                .note(format!("this one has {sharding}"))
                .because(other.site.clone(), format!("this one has {}", other.sharding)));
        }
        arg.partitioned = true;
        arg.sharding = Some(Annotation::new(sharding, node));
    } else {
        arg.per_replica |= !packed;
        arg.same_across_replicas &= node.attr::<bool>("is_mirrored_variable")?;
    }
    Ok(())
}

/// Checks that a `TPUReplicatedOutput` has an output for each replica.
pub fn check_fan_out(node: &Node, cluster: &Cluster) -> Result<()> {
    let (outputs, replicas) = (node.attr::<usize>("num_replicas")?, cluster.num_replicas);
    if outputs != replicas {
        return Err(error!(InvalidCluster, "this {} has {outputs} outputs", node.op)
            .note(format!("`num_replicas` of the cluster `{}` is {replicas}", cluster.name))
            .help("give it one output for each replica"));
    }
    Ok(())
}

/// The sharding of a result that a partitioned output hands out core by core.
pub fn output_sharding(node: &Node, cluster: &Cluster) -> Result<Annotation> {
    let (splits, cores) = (node.attr::<usize>("num_splits")?, cluster.num_cores_per_replica);
    ensure!(
        splits == cores,
        InvalidCluster,
        "this {} has {splits} outputs, but `num_cores_per_replica` of the cluster `{}` is {cores}",
        node.op,
        cluster.name
    );
    Ok(Annotation::new(partition_sharding(node, cores)?, node))
}

/// The sharding of a partitioned input or output, whose operand or output i is core i's shard.
pub fn partition_sharding(node: &Node, cores: usize) -> Result<Sharding> {
    let given = Sharding::of_outputs(node, cores)?.into_iter().next();
    let grid = match node.optional_attr::<&[i64]>("partition_dims")? {
        Some(grid) => grid.to_vec(),
        // Version 1 names one dimension, or -1 for copies, and so does not know the rank.
        None => {
            let Ok(axis) = usize::try_from(node.attr::<i64>("partition_dim")?) else {
                return Ok(Sharding::Replicated);
            };
            let rank = given.as_ref().map(|given| given.tiles().len()).ok_or_else(|| {
                error!(InvalidCluster, "this {} has no `_XlaSharding`", node.op)
                    .help("apply a sharding to it, or use version 2 of the op")
            })?;
            (0..rank).map(|each| if each == axis { cores as i64 } else { 1 }).collect()
        }
    };
    let split = grid.iter().any(|&tiles| tiles != 1);
    match given {
        None if split => Sharding::in_order(&grid, cores),
        None => Ok(Sharding::Replicated),
        Some(given) if given.tiles() == if split { &grid[..] } else { &[] } => Ok(given),
        Some(given) => Err(error!(
            InvalidCluster,
            "this {} is partitioned as {grid:?}, but its `_XlaSharding` is {given}", node.op
        )),
    }
}
