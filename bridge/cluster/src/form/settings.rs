//! Reads a cluster's `TPUReplicateMetadata`.

use prost::Message;
use tpubridge_diagnostic::{Result, error};
use tpubridge_graph::Node;
use tpubridge_proto::tensorflow::tpu::TpuCompileOptions;
use tpubridge_proto::tensorflow::tpu::tpu_compile_metadata_proto::StepMarkerLocation;

use crate::devices::checked_counts;
use crate::marks::METADATA;
use crate::{Cluster, Devices, Sharding};

pub struct Settings {
    /// The cluster, still without a body.
    pub cluster: Cluster,
    pub soft_placement: bool,
}

impl Settings {
    /// From the metadata nodes of the cluster `name`, to which `member` belongs.
    pub fn read(name: &str, metadata: &[&Node], member: &Node) -> Result<Settings> {
        match *metadata {
            [node] => Settings::from_node(name, node).map_err(|problem| {
                problem.at(node).note(format!("it describes the cluster `{name}`"))
            }),
            [] => Err(error!(InvalidCluster, "the cluster `{name}` has no {METADATA} node")
                .at(member)
                .help(
                    "build it with `strategy.run` or `tpu.replicate`, and prune none of it away",
                )),
            [first, second, ..] => {
                Err(error!(InvalidCluster, "the cluster `{name}` has two {METADATA} nodes")
                    .at(second)
                    .because(first, "this is the other")
                    .help("give each cluster a name of its own in `_tpu_replicate`"))
            }
        }
    }

    fn from_node(name: &str, node: &Node) -> Result<Settings> {
        let mut cluster = Cluster::single(name);
        // Old graphs give the block of cores that one replica takes.
        let block: &[i64] = node.attr("computation_shape")?;
        let cores = match block {
            [] => node.attr("num_cores_per_replica")?,
            _ => tpubridge_tensor::element_count(block).unwrap_or(-1),
        };
        let (replicas, cores) = checked_counts(node.attr("num_replicas")?, cores)?;
        (cluster.num_replicas, cluster.num_cores_per_replica) = (replicas, cores);
        let (topology, assignment) = (node.attr("topology")?, node.attr("device_assignment")?);
        cluster.devices = Devices::from_attrs(topology, assignment, replicas, cores)?;
        if !node.attr::<bool>("use_spmd_for_xla_partitioning")? {
            cluster.default_sharding = Sharding::OnCore(0);
        }
        if !node.attr::<Vec<&str>>("padding_map").is_ok_and(|maps| maps.is_empty()) {
            return Err(error!(Unsupported, "the attribute `padding_map` is not supported")
                .help("export the graph with TensorFlow 2.5 or later, which pads with ops"));
        }

        let marker = StepMarkerLocation::from_str_name(node.attr("step_marker_location")?);
        cluster.options.set_step_marker_location(marker.unwrap_or_default());
        let options: &[u8] = node.attr("tpu_compile_options_proto")?;
        if !options.is_empty() {
            cluster.options.compile_options =
                Some(TpuCompileOptions::decode(options).map_err(|_| {
                    error!(InvalidCluster, "`tpu_compile_options_proto` is not a TPUCompileOptions")
                })?);
        }
        Ok(Settings { cluster, soft_placement: node.attr("allow_soft_placement")? })
    }
}
