//! The subcommands, a file each.

mod cache;
mod completions;
mod lower;
mod run;
mod serve;
mod worker;

use crate::{Outcome, terminal::Terminal};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Write a model's HLO and manifest, without compiling it
    Lower(lower::Args),
    /// Run a model on the CPU, or a bundle on the devices that it was compiled for
    Run(run::Args),
    /// Serve compiles over gRPC
    Serve(serve::Args),
    /// Show the cache, prune it, or fetch from it
    Cache(cache::Args),
    #[command(hide = true)]
    Worker(worker::Args),
    /// Print a completion script for a shell
    Completions(completions::Args),
}

impl Command {
    pub fn run(self, terminal: Terminal) -> Outcome {
        match self {
            Command::Lower(args) => lower::run(args, terminal),
            Command::Run(args) => run::run(args, terminal),
            Command::Serve(args) => serve::run(args),
            Command::Cache(args) => cache::run(args, terminal),
            Command::Worker(args) => worker::run(args),
            Command::Completions(args) => completions::run(args),
        }
    }
}
