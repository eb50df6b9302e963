//! Holds the bridge against TensorFlow's recorded results, and its evaluator against XLA.

mod digest;
mod evaluator;
mod fixtures;
mod round_trip;

use tpubridge_diagnostic::Result;
use tpubridge_driver::Device;
use tpubridge_hlo::Literal;
use tpubridge_pjrt::{Platform, PluginFile, Runtime, Target};
use tpubridge_proto::v1;

struct Cpu(Runtime);

impl Cpu {
    fn new() -> Cpu {
        let plugin = PluginFile::fetch(Platform::Cpu, None, &mut |_| {}).unwrap();
        Cpu(Runtime::new(&plugin, &Target::CPU).unwrap())
    }
}

impl Device for Cpu {
    fn execute(
        &mut self,
        cluster: &v1::Cluster,
        args: Vec<Vec<Literal>>,
    ) -> Result<Vec<Vec<Literal>>> {
        self.0.compile(cluster, &Default::default())?.execute(&args)
    }
}
