//! `tpubridge lower`

use std::path::PathBuf;

use tpubridge_client::bundle::Bundle;
use tpubridge_diagnostic::Diagnostics;
use tpubridge_local::Model;
use tpubridge_proto::v1;

use crate::connection::Connection;
use crate::model::ModelArgs;
use crate::session::{Session, say_warnings};
use crate::terminal::Terminal;
use crate::{Outcome, summary};

#[derive(clap::Args)]
pub struct Args {
    /// The bundle to write
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,
    /// Neither read nor write a server's cache; without --server there is none
    #[arg(long)]
    no_cache: bool,
    #[command(flatten)]
    model: ModelArgs,
    #[command(flatten)]
    connection: Connection,
}

pub fn run(args: Args, terminal: Terminal) -> Outcome {
    let bundle = lower(args.model.open()?, &args.connection, args.no_cache)?;
    let manifest = terminal.save(&bundle, &args.output)?;
    let text = || format!("{}Wrote {}", summary::of(&bundle), args.output.display());
    terminal.result(|| manifest, text);
    Ok(())
}

pub fn lower(
    mut model: Model,
    connection: &Connection,
    no_cache: bool,
) -> Result<Bundle, Diagnostics> {
    let v1::LowerResponse { program, timings, bridge_version, .. } = if connection.is_remote() {
        Session::with(connection, |session| session.lower(&mut model, no_cache))?
    } else {
        model.lower()?
    };
    say_warnings(program.as_ref());
    let compilation = v1::Compilation { program, timings, ..Default::default() };
    Ok(model.bundle(compilation, bridge_version)?)
}
