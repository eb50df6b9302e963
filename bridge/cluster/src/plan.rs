//! What clustering hands to lowering.

use tpubridge_graph::{Function, Program};

/// The op of a host node that runs a cluster; its attribute `cluster` indexes [`Plan::clusters`].
///
/// Its inputs go argument by argument: one for each replica if [`Arg::per_replica`], else one.
/// Its outputs go result by result, one for each replica.
pub const LAUNCH: &str = "_TPULaunch";

#[derive(Clone, Debug)]
pub struct Plan {
    /// The program with a [`LAUNCH`] node in place of each cluster. Clusters share its library.
    pub host: Program,
    pub clusters: Vec<Cluster>,
}

#[derive(Clone, Debug)]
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
}

/// A tensor or a variable's handle that enters a cluster.
#[derive(Clone, Debug)]
pub struct Arg {
    pub name: String,
    /// Each replica has its own operand; otherwise all share one.
    pub per_replica: bool,
    pub guaranteed_constant: bool,
}
