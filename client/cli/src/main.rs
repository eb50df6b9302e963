//! The `tpubridge` command. Exit status is 0, 1 for a refusal or a difference, or 2 for wrong usage.

mod commands;
mod comparison;
mod connection;
mod expect;
mod model;
mod quantize;
mod report;
mod session;
mod summary;
mod terminal;

use std::process::ExitCode;

use clap::Parser;
use tpubridge_diagnostic::Diagnostics;

/// Lowering makes many small allocations, which this serves much faster than the system's.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// What a command returns.
type Outcome = Result<(), Diagnostics>;

/// Compiles TensorFlow graphs for TPUs, with no TensorFlow and no TPU
#[derive(Parser)]
#[command(name = "tpubridge", version)]
struct Cli {
    #[command(subcommand)]
    command: commands::Command,
    /// Print the result, or the diagnostics, as JSON on standard output
    #[arg(long, global = true, display_order = 900)]
    json: bool,
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    let terminal = terminal::Terminal { json: cli.json };
    // It loads no plugin, and is so brief that the usual way out would show in its time.
    let exits_at_once = matches!(cli.command, commands::Command::Lower(_));
    let outcome = cli.command.run(terminal).map_err(|problems| terminal.refusal(problems));
    let status = u8::from(outcome.is_err() || terminal::has_failed());
    if exits_at_once { tpubridge_pjrt::exit_at_once(status) } else { status.into() }
}
