//! `tpubridge variables`

use std::path::PathBuf;

use serde_json::json;
use tpubridge_diagnostic::Diagnostics;
use tpubridge_graph::Checkpoint;

use crate::{Outcome, model::ModelArgs, npz, terminal::Terminal};

#[derive(clap::Args)]
pub struct Args {
    /// Where to save them, under the names that a bundle gives them
    #[arg(long, value_name = "FILE.npz")]
    outputs: PathBuf,
    #[command(flatten)]
    model: ModelArgs,
}

pub fn run(args: Args, terminal: Terminal) -> Outcome {
    let saved = args.model.open()?.resolve(|program, _| {
        let (mut checkpoint, mut saved) = (Checkpoint::of(program), Vec::new());
        // Faults of nodes, such as an open batch size, don't touch the variables.
        for input in tpubridge_graph::load(program)?.inputs {
            saved.extend(checkpoint.read(&input)?.map(|value| (input.name, value)));
        }
        Ok::<_, Diagnostics>(saved)
    })?;
    npz::write(&args.outputs, &saved)?;
    terminal.result(
        || json!({"variables": saved.iter().map(|(name, _)| name).collect::<Vec<_>>()}),
        || format!("Wrote {} variables to {}", saved.len(), args.outputs.display()),
    );
    Ok(())
}
