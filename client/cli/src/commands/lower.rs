//! `tpubridge lower`

use std::{path::PathBuf, time::Instant};

use tpubridge_client::bundle::Bundle;
use tpubridge_proto::v1;

use crate::{Outcome, model::ModelArgs, summary, terminal::Terminal};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    model: ModelArgs,
    /// The bundle to write
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,
    /// Neither read nor write a server's cache
    #[arg(long)]
    no_cache: bool,
}

pub fn run(args: Args, terminal: Terminal) -> Outcome {
    let mut model = args.model.open()?;
    let started = Instant::now();
    let program = model.resolve(|program, _| tpubridge_driver::lower(program))?;
    let timings =
        v1::Timings { lower_seconds: started.elapsed().as_secs_f64(), compile_seconds: 0.0 };
    let bundle = Bundle {
        model: model.path.display().to_string(),
        compilation: v1::Compilation {
            program: Some(program),
            timings: Some(timings),
            ..Default::default()
        },
        bridge_version: env!("CARGO_PKG_VERSION").to_owned(),
        ..Default::default()
    };
    let manifest = bundle.save(&args.output)?;
    terminal
        .result(|| manifest, || format!("{}Wrote {}", summary::of(&bundle), args.output.display()));
    Ok(())
}
