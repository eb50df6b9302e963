//! What clustering hands to lowering.

use tpubridge_graph::{BoundGraph, Function};
use tpubridge_proto::tensorflow::tpu::TpuCompileMetadataProto;
use tpubridge_proto::v1;

use crate::{Annotation, Devices, Sharding};

/// The op of a host node that runs a cluster; its attribute `cluster` indexes [`Plan::clusters`].
///
/// Its inputs go argument by argument, as many as [`Cluster::operand_count`] says. Its outputs go
/// result by result, one for each replica.
pub const LAUNCH: &str = "_TPULaunch";

/// The op of a node in a cluster that has the host call the function `f` while the device waits.
pub const HOST_CALL: &str = "_TPUHostCall";

#[derive(Clone, Debug)]
pub struct Plan {
    /// The program with a [`LAUNCH`] node in place of each cluster. Clusters share its library.
    pub host: BoundGraph,
    pub clusters: Vec<Cluster>,
}

impl Plan {
    pub fn bodies(&self) -> Vec<&Function> {
        self.clusters.iter().map(|cluster| &cluster.body).collect()
    }
}

#[derive(Clone, Debug, Default)]
pub struct Cluster {
    pub name: String,
    /// What one replica computes.
    pub body: Function,
    pub num_replicas: usize,
    pub num_cores_per_replica: usize,
    /// One for each of `body.params`.
    pub args: Vec<Arg>,
    /// One for each of `body.results`.
    pub result_names: Vec<String>,
    /// One for each of `body.results`.
    pub result_shardings: Vec<Option<Annotation>>,
    /// For an argument or result with no sharding of its own.
    pub default_sharding: Sharding,
    pub devices: Devices,
    /// The fields of the cluster's compile metadata that lowering only passes on.
    pub options: TpuCompileMetadataProto,
    /// Compile metadata fixes the arguments and results: none is dropped, added or moved.
    pub fixed_boundary: bool,
    pub host_ops: Vec<v1::HostOp>,
    pub launch: LaunchSite,
}

impl Cluster {
    /// One replica on one core, with no body yet.
    pub(crate) fn single(name: &str) -> Cluster {
        let name = name.to_owned();
        Cluster { name, num_replicas: 1, num_cores_per_replica: 1, ..Cluster::default() }
    }

    /// How many inputs of the [`LAUNCH`] node belong to `arg`: by replica, then by core.
    pub fn operand_count(&self, arg: &Arg) -> usize {
        let replicas = if arg.per_replica { self.num_replicas } else { 1 };
        replicas * if arg.partitioned { self.num_cores_per_replica } else { 1 }
    }

    /// Deals the inputs of the [`LAUNCH`] node out to the arguments.
    pub fn operands_by_arg<'a, T>(&self, mut operands: &'a [T]) -> Vec<&'a [T]> {
        let take = |arg| operands.split_off(..self.operand_count(arg)).unwrap_or_default();
        self.args.iter().map(take).collect()
    }
}

/// A tensor or a variable's handle that enters a cluster.
#[derive(Clone, Debug, Default)]
pub struct Arg {
    pub name: String,
    /// Each replica has its own operand; otherwise all share one.
    pub per_replica: bool,
    /// Each core has its own operand, which is its shard.
    pub partitioned: bool,
    pub guaranteed_constant: bool,
    /// The graph promises that every replica gets the same value.
    pub same_across_replicas: bool,
    pub sharding: Option<Annotation>,
}

/// A cluster's [`LAUNCH`] node, by the names that the exported host graph uses.
#[derive(Clone, Debug, Default)]
pub struct LaunchSite {
    /// Empty for the main graph.
    pub function: String,
    pub node: String,
    pub operands: Vec<String>,
}
