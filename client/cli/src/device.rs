//! The PJRT plugins, as the devices that `run` hands clusters to.

use std::{
    collections::{HashMap, hash_map::Entry},
    path::PathBuf,
};

use bytes::Bytes;
use tpubridge_diagnostic::Result;
use tpubridge_driver::Device;
use tpubridge_pjrt::{PluginFile, Program, Runtime, Target};
use tpubridge_proto::v1;
use tpubridge_tensor::Literal;

use crate::terminal::say;

/// The plugin at `path`, or else the pinned one.
pub fn start(target: &Target, path: Option<&PathBuf>, version: Option<&str>) -> Result<Runtime> {
    let file = match path {
        Some(path) => PluginFile::at(target.platform(), path)?,
        None => PluginFile::fetch(target.platform(), version, &mut |line| say(line))?,
    };
    Runtime::new(&file, target)
}

/// Compiles each cluster for the CPU when it is first run. The plugin is loaded then too, so a
/// model that is refused fetches nothing.
pub struct Cpu {
    plugin: Option<PathBuf>,
    runtime: Option<Runtime>,
    /// By HLO, replicas and cores: a cluster in a host loop comes again and again.
    compiled: HashMap<(Bytes, i32, i32), Program>,
}

impl Cpu {
    pub fn new(plugin: Option<PathBuf>) -> Cpu {
        Cpu { plugin, runtime: None, compiled: HashMap::new() }
    }
}

impl Device for Cpu {
    fn execute(
        &mut self,
        cluster: &v1::Cluster,
        args: Vec<Vec<Literal>>,
    ) -> Result<Vec<Vec<Literal>>> {
        let runtime = match &mut self.runtime {
            Some(runtime) => runtime,
            none => none.insert(start(&Target::CPU, self.plugin.as_ref(), None)?),
        };
        let key = (cluster.hlo.clone(), cluster.num_replicas, cluster.num_cores_per_replica);
        let program = match self.compiled.entry(key) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(runtime.compile(cluster, &Default::default())?),
        };
        program.execute(&args)
    }
}
