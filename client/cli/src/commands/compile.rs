//! `tpubridge compile`

use std::path::PathBuf;

use tpubridge_client::bundle::Bundle;
use tpubridge_diagnostic::ensure;
use tpubridge_local::{profile::budget, tensor_type};
use tpubridge_proto::v1;

use crate::connection::Connection;
use crate::model::ModelArgs;
use crate::session::{CompileArgs, Session, parse_budget};
use crate::terminal::Terminal;
use crate::{Outcome, comparison, quantize, summary};

#[derive(clap::Args)]
pub struct Args {
    /// The bundle to write; for several targets or buckets, a folder of bundles
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,
    /// One set of input shapes, as in `ids=s32[8,128],mask=s32[8,128]`; repeatable
    #[arg(long = "bucket", value_name = "FEEDS", value_parser = parse_bucket)]
    buckets: Vec<v1::Bucket>,
    /// Refuse a cluster whose peak memory on a core is above this
    #[arg(long, value_name = "SIZE", value_parser = parse_budget)]
    memory_budget: Option<i64>,
    #[command(flatten)]
    model: ModelArgs,
    #[command(flatten)]
    compile: CompileArgs,
    #[command(flatten)]
    connection: Connection,
}

pub fn parse_bucket(text: &str) -> Result<v1::Bucket, String> {
    let feeds =
        text.trim().split_inclusive(']').map(|feed| feed.trim_start_matches([',', ';', ' ']));
    Ok(v1::Bucket { feeds: feeds.map(tensor_type::parse_feed).collect::<Result<_, _>>()? })
}

pub fn run(args: Args, terminal: Terminal) -> Outcome {
    if args.model.quantize.is_given() {
        ensure!(
            args.buckets.is_empty(),
            BadRequest,
            "a quantized model has one set of shapes: give them with --feed, not --bucket"
        );
        quantize::warn_of_targets(&args.compile.request().targets);
    }
    let mut model = args.model.open()?;
    Bundle::check_destination(&args.output)?;
    let request = v1::CompileRequest { buckets: args.buckets, ..args.compile.request() };
    let bundles = Session::with(&args.connection, |session| session.compile(&mut model, &request))?;
    args.memory_budget.map_or(Ok(()), |limit| budget::check_compiled(&bundles, limit))?;
    let (written, table) = match bundles.as_slice() {
        [bundle] => (terminal.save(bundle, &args.output)?, String::new()),
        several => {
            let mut index = Bundle::save_all(several, &args.output)?;
            let rows: Vec<_> = several.iter().map(comparison::of).collect();
            index["comparison"] = serde_json::json!(rows);
            (index, format!("\n{}\n", comparison::text(&rows)))
        }
    };
    let text = || {
        let summaries: Vec<String> = bundles.iter().map(summary::of).collect();
        format!("{}{table}Wrote {}", summaries.join("\n"), args.output.display())
    };
    terminal.result(|| written, text);
    Ok(())
}
