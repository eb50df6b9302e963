//! `tpubridge report`

use std::{io::Write, path::PathBuf};

use serde_json::json;
use tpubridge_client::bundle::Bundle;
use tpubridge_diagnostic::bail;

use crate::{
    Outcome,
    connection::Connection,
    file,
    model::ModelArgs,
    report::{self, Report},
    session::{CompileArgs, Session},
    terminal::Terminal,
};

#[derive(clap::Args)]
pub struct Args {
    /// The page to write
    #[arg(short, long, value_name = "FILE.html", default_value = "report.html")]
    output: PathBuf,
    #[command(flatten)]
    model: ModelArgs,
    #[command(flatten)]
    compile: CompileArgs,
    #[command(flatten)]
    connection: Connection,
}

pub fn run(args: Args, terminal: Terminal) -> Outcome {
    let bundles = if Bundle::is_at(&args.model.model) {
        args.model.expect_no_flags()?;
        if args.compile.is_given() {
            bail!(BadRequest, "a bundle is compiled already: give the model to use compiler flags");
        }
        Bundle::load_all(&args.model.model)?
    } else {
        let (mut model, request) = (args.model.open()?, args.compile.request());
        Session::with(&args.connection, |session| session.compile(&mut model, &request))?
    };
    let reports = bundles.iter().map(Report::of).collect::<Result<Vec<_>, _>>()?;
    file::replace(&args.output, |file| file.write_all(report::page(&reports).as_bytes()))?;
    terminal.result(
        || json!({"reports": reports}),
        || format!("{}Wrote {}", report::text(&reports), args.output.display()),
    );
    Ok(())
}
