//! `tpubridge export`

use std::path::PathBuf;

use serde_json::{Value, json};
use tpubridge_local::{export::Exported, tensor_type};
use tpubridge_proto::v1;

use crate::Outcome;
use crate::model::ModelArgs;
use crate::terminal::{Terminal, table};

#[derive(clap::Args)]
pub struct Args {
    /// What to write
    #[arg(long)]
    format: Format,
    /// The file to write
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// The version of the artifact, from 0.9.0 on [default: the oldest that holds the model as it is]
    #[arg(long, value_name = "X.Y.Z")]
    stablehlo_version: Option<String>,
    #[command(flatten)]
    model: ModelArgs,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// Text if FILE ends in `.mlir`, and otherwise a portable artifact
    Stablehlo,
}

pub fn run(args: Args, terminal: Terminal) -> Outcome {
    let model = args.model.open()?;
    let exported = match args.format {
        Format::Stablehlo => model.export_stablehlo(&args.output, args.stablehlo_version)?,
    };
    let path = args.output.display().to_string();
    terminal.result(|| as_json(&exported, &path), || as_text(&exported, &path));
    Ok(())
}

fn as_json(exported: &Exported, path: &str) -> Value {
    let entry = |(name, tensor): &(String, v1::TensorType)| json!({"name": name, "dtype": tensor.dtype, "shape": tensor.shape});
    json!({
        "file": path,
        "stablehlo_version": exported.document.version().map(|version| version.to_string()),
        "num_replicas": exported.replicas,
        "num_cores_per_replica": exported.cores_per_replica,
        "inputs": Vec::from_iter(exported.arguments.iter().map(entry)),
        "outputs": Vec::from_iter(exported.results.iter().map(entry)),
        "built_in": exported.built_in,
    })
}

fn as_text(exported: &Exported, path: &str) -> String {
    let Exported { document, arguments, results, built_in, replicas, cores_per_replica } = exported;
    let sides = [("input", arguments), ("output", results)];
    let rows = sides.into_iter().flat_map(|(side, all)| {
        all.iter().map(move |(name, tensor)| {
            vec![side.to_owned(), name.clone(), tensor_type::show(tensor)]
        })
    });
    let mut lines = vec![table(&[], rows).to_string()];
    lines.extend(
        built_in
            .iter()
            .map(|name| format!("`{name}` is built in, as its value was needed at compile time")),
    );
    if replicas * cores_per_replica > 1 {
        lines.push(format!("Replicas: {replicas}. Cores in each: {cores_per_replica}"));
    }
    lines.push(match document.version() {
        Some(version) => format!("Wrote {path}, for StableHLO {version} and later"),
        None => format!("Wrote {path}"),
    });
    lines.join("\n")
}
