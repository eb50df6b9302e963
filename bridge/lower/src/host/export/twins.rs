//! Each cluster as StableHLO, with the parameters and outputs of its HLO.

use std::cell::RefCell;
use std::collections::BTreeMap;

use prost::bytes::Bytes;
use rustc_hash::FxHashMap;
use tpubridge_cluster::Plan;
use tpubridge_diagnostic::{Diagnostics, Result, error};
use tpubridge_hlo::{Builder, Interface};
use tpubridge_proto::v1;
use tpubridge_stablehlo::write::{Description, Document, Format};

use crate::host::Host;
use crate::host::compile::lower_on;

pub struct Twins {
    format: Format,
    /// By the launch, and the HLO that it was lowered to.
    written: RefCell<FxHashMap<(String, String, Bytes), Bytes>>,
}

fn key(cluster: &v1::Cluster) -> (String, String, Bytes) {
    (cluster.launch_function.clone(), cluster.launch_node.clone(), cluster.hlo.clone())
}

impl Twins {
    pub fn add(&self, cluster: &v1::Cluster, hlo: &Builder, interface: &Interface) -> Result<()> {
        let module = hlo.finish(interface).map_err(|fault| error!(Internal, "{fault}"))?;
        let updated = cluster.args.iter().filter(|arg| arg.updated).map(|arg| &*arg.name);
        let description = Description {
            argument_names: cluster.args.iter().map(|arg| &*arg.name).collect(),
            result_names: cluster
                .results
                .iter()
                .map(|result| &*result.name)
                .chain(updated)
                .collect(),
            replicas: cluster.num_replicas as usize,
            cores_per_replica: cluster.num_cores_per_replica as usize,
        };
        let document = Document::new(&module, &description, self.format)?;
        self.written.borrow_mut().insert(key(cluster), document.to_bytes());
        Ok(())
    }
}

/// As [`lower`](crate::lower), with a module for each cluster.
pub fn lower_to_stablehlo(
    plan: &Plan,
    loop_bounds: &BTreeMap<String, i64>,
    format: Format,
) -> Result<(v1::LoweredProgram, Vec<Bytes>), Diagnostics> {
    let twins = Twins { format, written: RefCell::default() };
    let host = Host { twins: Some(&twins), ..Host::new(&plan.host, false) };
    let program = lower_on(host, plan, loop_bounds)?;
    let written = twins.written.take();
    let modules = program.clusters.iter().map(|cluster| written[&key(cluster)].clone()).collect();
    Ok((program, modules))
}
