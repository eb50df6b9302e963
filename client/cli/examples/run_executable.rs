//! For the benchmark: `run_executable BUNDLE` runs a `cpu` bundle's bare executable, on arguments that
//! are on the device already. For each count on standard input, it prints the median seconds of so many runs.

use std::error::Error;
use std::time::Instant;

use tpubridge_client::bundle::Bundle;
use tpubridge_local::tensor_type;
use tpubridge_pjrt::{Platform, PluginFile, Runtime, Target};
use tpubridge_tensor::Literal;

fn main() -> Result<(), Box<dyn Error>> {
    let folder = std::env::args().nth(1).ok_or("give BUNDLE")?;
    let bundle = Bundle::load(folder.as_ref())?;
    let Some((cluster, Some(built))) = bundle.clusters().next() else {
        return Err("it has no executable".into());
    };
    let plugin = PluginFile::fetch(Platform::Cpu, None, &mut |_| {})?;
    let loaded = Runtime::new(&plugin, &Target::CPU)?.load(cluster, &built.content)?;
    let mut buffers = Vec::new();
    for stated in cluster.args.iter().flat_map(|arg| &arg.r#type) {
        let dtype = tensor_type::dtype(stated).ok_or("an argument has no type")?;
        let element = Literal::scalar(dtype, 0.001);
        let bytes = element.bytes().repeat(stated.shape.iter().product::<i64>() as usize);
        buffers.push(loaded.upload(
            0,
            &Literal::from_bytes(dtype, &stated.shape, bytes).ok_or("a shape is invalid")?,
        )?);
    }
    let args = [Vec::from_iter(&buffers)];
    for runs in std::io::stdin().lines() {
        let mut times = Vec::new();
        for _ in 0..runs?.parse()? {
            let started = Instant::now();
            loaded.run(&args, &[])?;
            times.push(started.elapsed().as_secs_f64());
        }
        times.sort_by(f64::total_cmp);
        println!("{}", times[times.len() / 2]);
    }
    Ok(())
}
