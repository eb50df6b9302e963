//! `tpubridge variables`

use std::path::PathBuf;

use serde_json::json;
use tpubridge_local::npz;

use crate::{Outcome, model::ModelArgs, terminal::Terminal};

#[derive(clap::Args)]
pub struct Args {
    /// Where to save them, under the names that a bundle gives them
    #[arg(long, value_name = "FILE.npz")]
    outputs: PathBuf,
    #[command(flatten)]
    model: ModelArgs,
}

pub fn run(args: Args, terminal: Terminal) -> Outcome {
    let saved = args.model.open()?.variables()?;
    npz::write(&args.outputs, &saved)?;
    terminal.result(
        || json!({"variables": saved.iter().map(|(name, _)| name).collect::<Vec<_>>()}),
        || format!("Wrote {} variables to {}", saved.len(), args.outputs.display()),
    );
    Ok(())
}
