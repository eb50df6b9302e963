//! `tpubridge completions`

use clap::CommandFactory;
use clap_complete::Shell;

use crate::{Cli, Outcome, terminal};

#[derive(clap::Args)]
pub struct Args {
    shell: Shell,
}

pub fn run(args: Args) -> Outcome {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "tpubridge", &mut script);
    terminal::print(&String::from_utf8_lossy(&script));
    Ok(())
}
