//! The subcommands, a file each.

mod cache;
mod call;
mod check;
mod compile;
mod completions;
mod diff;
mod export;
mod fit;
mod inspect;
mod lower;
mod ops;
mod report;
mod run;
mod serve;
mod serve_model;
mod targets;
mod variables;
mod worker;

use crate::{Outcome, terminal::Terminal};

// Only the chosen command's flags are built. A doc comment on a struct of flags would then replace
// the command's own description, so those have plain comments.
#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Compile a model, and write a bundle
    Compile(compile::Args),
    /// List every problem that can be found without compiling
    Check(check::Args),
    /// Show the inputs, outputs, variables, clusters and ops of a model, or a bundle's manifest
    Inspect(inspect::Args),
    /// Write a model's HLO and manifest, without compiling it
    Lower(lower::Args),
    /// Run a model on the CPU, or a bundle on the devices that it was compiled for
    Run(run::Args),
    /// Write a model as StableHLO or TensorFlow Lite, for other runtimes
    Export(export::Args),
    /// Save the variables that a model reads from its checkpoint
    Variables(variables::Args),
    /// Show where the memory and work of a model or a bundle go, and write it as a page
    Report(report::Args),
    /// Compare two bundles; a difference exits with 1
    Diff(diff::Args),
    /// Find the largest batch that fits each target
    Fit(fit::Args),
    /// List the hardware that can be compiled for
    Targets(targets::Args),
    /// List the TensorFlow ops that can be lowered
    Ops(ops::Args),
    /// Serve compiles over gRPC
    Serve(serve::Args),
    /// Serve a model's predictions over gRPC and REST, with TensorFlow Serving's API
    ServeModel(Box<serve_model::Args>),
    /// Show the cache, prune it, or fetch from it
    Cache(cache::Args),
    #[command(hide = true)]
    Worker(worker::Args),
    #[command(hide = true)]
    Call(call::Args),
    /// Print a completion script for a shell
    Completions(completions::Args),
}

impl Command {
    pub fn run(self, terminal: Terminal) -> Outcome {
        match self {
            Command::Compile(args) => compile::run(args, terminal),
            Command::Check(args) => check::run(args, terminal),
            Command::Inspect(args) => inspect::run(args, terminal),
            Command::Lower(args) => lower::run(args, terminal),
            Command::Run(args) => run::run(args, terminal),
            Command::Export(args) => export::run(args, terminal),
            Command::Variables(args) => variables::run(args, terminal),
            Command::Report(args) => report::run(args, terminal),
            Command::Diff(args) => diff::run(args, terminal),
            Command::Fit(args) => fit::run(args, terminal),
            Command::Targets(args) => targets::run(args, terminal),
            Command::Ops(args) => ops::run(args, terminal),
            Command::Serve(args) => serve::run(args),
            Command::ServeModel(args) => serve_model::run(*args),
            Command::Cache(args) => cache::run(args, terminal),
            Command::Call(args) => call::run(args),
            Command::Worker(args) => worker::run(args),
            Command::Completions(args) => completions::run(args),
        }
    }
}
