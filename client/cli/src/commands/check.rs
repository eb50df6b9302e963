//! `tpubridge check`

use tpubridge_client::bundle::to_json;
use tpubridge_proto::v1;

use crate::{
    Outcome, connection::Connection, model::ModelArgs, session::Session, summary,
    terminal::Terminal,
};

#[derive(clap::Args)]
pub struct Args {
    /// Also check that this target has the devices that each cluster needs; repeatable
    #[arg(long = "target", value_name = "TARGET", value_delimiter = ',')]
    targets: Vec<String>,
    /// Neither read nor write the cache
    #[arg(long)]
    no_cache: bool,
    #[command(flatten)]
    model: ModelArgs,
    #[command(flatten)]
    connection: Connection,
}

pub fn run(args: Args, terminal: Terminal) -> Outcome {
    let mut model = args.model.open()?;
    let program = Session::with(&args.connection, |session| {
        session.check(&mut model, &args.targets, args.no_cache)
    })?;
    let headings: String =
        program.clusters.iter().map(|each| summary::heading(each) + "\n").collect();
    let response = v1::CheckResponse { diagnostics: Vec::new(), program: Some(program) };
    terminal.result(|| to_json(&response), || headings + "No problems found.");
    Ok(())
}
