//! The subcommands, a file each.

mod completions;
mod lower;
mod run;

use crate::{Outcome, terminal::Terminal};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Write a model's HLO and manifest, without compiling it
    Lower(lower::Args),
    /// Run a model on the CPU, or a bundle on the devices that it was compiled for
    Run(run::Args),
    /// Print a completion script for a shell
    Completions(completions::Args),
}

impl Command {
    pub fn run(self, terminal: Terminal) -> Outcome {
        match self {
            Command::Lower(args) => lower::run(args, terminal),
            Command::Run(args) => run::run(args, terminal),
            Command::Completions(args) => completions::run(args),
        }
    }
}
