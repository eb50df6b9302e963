//! Compiles a serialized `HloModuleProto` from any source, and prints what the compiler says of it.
//! The benchmark sets our HLO beside TensorFlow's with this.
//!
//! Usage: `compile_hlo TARGET FILE`

use std::{env, error::Error, fs, time::Instant};

use tpubridge_pjrt::{PluginFile, Target, compile, preload};
use tpubridge_proto::v1;

fn main() -> Result<(), Box<dyn Error>> {
    let [_, target, file] = &env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: compile_hlo TARGET FILE".into());
    };
    let target = Target::parse(target)?;
    let plugin = PluginFile::fetch(target.platform(), None, &mut |line| eprintln!("{line}"))?;
    let hlo = fs::read(file)?.into();
    let cluster =
        v1::Cluster { num_replicas: 1, num_cores_per_replica: 1, hlo, ..Default::default() };
    preload(&plugin)?;
    let started = Instant::now();
    let executable = compile(&plugin, &target, &cluster, &v1::CompileOptions::default())?;
    let (cost, memory) =
        (executable.cost.unwrap_or_default(), executable.memory.unwrap_or_default());
    let seconds = started.elapsed().as_secs_f64();
    println!("{} {} {} {seconds}", cost.flops(), cost.bytes_accessed(), memory.peak_bytes);
    Ok(())
}
