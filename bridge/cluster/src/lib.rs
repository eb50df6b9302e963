//! From a graph to a plan: functional control flow, clusters and host work.

mod plan;
mod whole;

pub use plan::{Arg, Cluster, LAUNCH, Plan};
use tpubridge_diagnostic::Diagnostics;
use tpubridge_graph::Program;

/// Splits `program` into clusters and the host graph that launches them.
pub fn plan(program: Program) -> Result<Plan, Diagnostics> {
    Ok(whole::one_cluster(program))
}
