//! A graph with no cluster marks, or one that compile metadata describes, is one cluster.

use tpubridge_diagnostic::{Diagnostic, Result, Setting, bail, error, help};
use tpubridge_graph::{
    BoundGraph, DataType, Fact, Function, InputKind, Node, NodeId, module_devices,
};
use tpubridge_proto::tensorflow::tpu::tpu_compile_metadata_proto::arg::Kind;
use tpubridge_proto::tensorflow::tpu::{PaddingMap, TpuCompileMetadataProto};
use tpubridge_proto::xla::OpSharding;

use crate::calls::nodes_within;
use crate::devices::checked_counts;
use crate::launch::ClusterDraft;
use crate::marks::{METADATA, REPLICATED_OUTPUT};
use crate::outline::int32_constant;
use crate::{Annotation, Arg, Cluster, Devices, Planner, Sharding};

impl Planner<'_> {
    pub(crate) fn one_cluster(&mut self, program: &mut BoundGraph) {
        let body = std::mem::take(&mut program.entry);
        let mut host = Function { name: body.name.clone(), ..Function::default() };
        host.params =
            body.params.iter().map(|&id| host.graph.add(body.graph[id].clone())).collect();

        let arg = |name: &String| Arg {
            name: name.clone(),
            same_across_replicas: true,
            ..Arg::default()
        };
        let mut cluster = Cluster {
            args: program.inputs.iter().map(|input| arg(&input.name)).collect(),
            result_names: program.output_names.clone(),
            result_shardings: vec![None; body.results.len()],
            body,
            ..Cluster::single("cluster")
        };
        if self.options.one_cluster && program.metadata.is_none() {
            let refusal =
                error!(BadRequest, "the graph has clusters of its own, so it can't be one");
            self.refuse_replication_ops(
                &cluster.body,
                refusal.help(help!["leave out ", Setting::OneCluster]),
            );
        }
        let modules =
            nodes_within(&self.library, &[&cluster.body]).into_iter().filter_map(module_devices);
        if let Some((replicas, cores)) = modules.max() {
            let Some(counts) = self.report(checked_counts(replicas, cores)) else { return };
            (cluster.num_replicas, cluster.num_cores_per_replica) = counts;
        }
        if let Some(metadata) = &program.metadata {
            let refusal = error!(
                InvalidMetadata,
                "the graph has clusters of its own, so it takes no metadata"
            )
            .help(help![
                "leave out ",
                Setting::Metadata,
                ", or pass only the body of one cluster"
            ]);
            self.refuse_replication_ops(&cluster.body, refusal);
            self.problems.extend(refused_fields(metadata));
            let applied = self.apply(metadata, program, &mut cluster);
            if self.report(applied).is_none() {
                return;
            }
        }

        let operands = host.params.iter().map(|param| vec![param.output(0)]).collect();
        let draft = ClusterDraft { cluster, operands, waits: Vec::new(), soft_placement: false };
        let Some(launched) = self.launch(draft, &mut host.graph) else { return };
        host.results = launched.results.iter().map(|by_replica| by_replica[0]).collect();
        host.effects = launched.nodes;
        self.finish(&mut host, "");
        program.entry = host;
    }

    /// The body is one replica's computation, in which these ops have no meaning.
    fn refuse_replication_ops(&mut self, body: &Function, refusal: Diagnostic) {
        let replicates = |node: &&Node| {
            node.is(Fact::GathersInputs) || [METADATA, REPLICATED_OUTPUT].contains(&&*node.op)
        };
        let found = nodes_within(&self.library, &[body]).into_iter().find(replicates);
        self.problems.extend(found.map(|node| refusal.at(node)));
    }

    fn apply(
        &mut self,
        metadata: &TpuCompileMetadataProto,
        program: &BoundGraph,
        cluster: &mut Cluster,
    ) -> Result<()> {
        // In proto3, a count that is left out reads as 0.
        let count = |count: i32| if count == 0 { 1 } else { count.into() };
        let (replicas, cores) =
            checked_counts(count(metadata.num_replicas), count(metadata.num_cores_per_replica))?;
        (cluster.num_replicas, cluster.num_cores_per_replica) = (replicas, cores);
        cluster.fixed_boundary = true;
        if !metadata.use_spmd_for_xla_partitioning {
            cluster.default_sharding = Sharding::OnCore(0);
        }
        if let Some(assignment) = &metadata.device_assignment {
            let devices = Devices::from_ids(assignment, replicas, cores);
            cluster.devices = self.report(devices).unwrap_or_default();
        }

        let Cluster { body, args, result_names, result_shardings, .. } = cluster;
        let mut annotation = |proto: &Option<OpSharding>, name: &str, node: NodeId| {
            let sharding = Sharding::from_proto(proto.as_ref()?, cores).map_err(|problem| {
                problem.at(&body.graph[node]).note(format!("the metadata gives it to `{name}`"))
            });
            Some(Annotation::new(self.report(sharding)?, &body.graph[node]))
        };
        for ((arg, given), &param) in args.iter_mut().zip(&metadata.args).zip(&body.params) {
            arg.guaranteed_constant = given.kind() == Kind::GuaranteedConstant;
            arg.same_across_replicas = given.is_same_data_across_replicas;
            arg.sharding = annotation(&given.sharding, &arg.name, param);
        }
        for (index, given) in metadata.retvals.iter().enumerate() {
            let node = body.results[index].node;
            result_shardings[index] = annotation(&given.sharding, &result_names[index], node);
        }
        cluster.options = metadata.clone();
        pad(&mut cluster.body, &metadata.padding_maps, program)
    }
}

fn refused_fields(metadata: &TpuCompileMetadataProto) -> Vec<Diagnostic> {
    const SHARD: &str = "give each argument a `sharding`, or annotate the graph with XlaSharding";
    let any_arg = |test: fn(&_) -> bool| metadata.args.iter().any(test);
    let fields = [
        ("enable_automatic_model_parallelism", metadata.enable_automatic_model_parallelism, SHARD),
        ("use_auto_spmd_for_xla_partitioning", metadata.use_auto_spmd_for_xla_partitioning, SHARD),
        (
            "args.requires_xla_broadcast",
            any_arg(|arg| arg.requires_xla_broadcast),
            "clear it, and give every replica the argument's value",
        ),
        (
            "args.is_bounded_dynamic_dim",
            any_arg(|arg| arg.is_bounded_dynamic_dim.contains(&true)),
            "pass the real size as an argument, and name it in `padding_maps`",
        ),
    ];
    let refusal = |(name, _, help)| {
        error!(InvalidMetadata, "the metadata sets `{name}`, which is not supported").help(help)
    };
    fields.into_iter().filter(|field| field.1).map(refusal).collect()
}

/// Gives each padded dimension its real size, which another argument holds.
fn pad(body: &mut Function, maps: &[PaddingMap], program: &BoundGraph) -> Result<()> {
    let tensor = |index: i32| {
        let input = program.inputs.get(usize::try_from(index).ok()?)?;
        (input.kind == InputKind::Tensor).then_some(input)
    };
    for &PaddingMap { arg_index, shape_index, padding_arg_index } in maps {
        let padded =
            tensor(arg_index).filter(|arg| (0..arg.dims.len() as i32).contains(&shape_index));
        let size = tensor(padding_arg_index).filter(|arg| arg.dtype == DataType::DtInt32);
        let (Some(padded), Some([])) = (padded, size.map(|size| &size.dims[..])) else {
            bail!(
                InvalidMetadata,
                "`padding_maps` needs argument {arg_index} to be a tensor with a dimension \
                 {shape_index}, and argument {padding_arg_index} to be an int32 scalar"
            );
        };
        let name = format!("{}/size_{shape_index}", padded.name);
        let axis = int32_constant(format!("{name}/axis"), shape_index);

        // The parameter moves to a new node, so that its readers now read the sized tensor.
        let old = body.params[arg_index as usize];
        let param = body.graph.add(body.graph[old].clone());
        body.params[arg_index as usize] = param;
        let inputs = [param, body.graph.add(axis), body.params[padding_arg_index as usize]];
        let inputs = inputs.map(|node| node.output(0)).to_vec();
        body.graph[old] =
            Node::new(name, "XlaSetDynamicDimensionSize", inputs).typed("T", padded.dtype);
    }
    Ok(())
}
