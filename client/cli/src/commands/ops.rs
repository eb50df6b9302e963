//! `tpubridge ops`

use serde_json::json;
use tpubridge_driver::OpInfo;

use crate::Outcome;
use crate::terminal::{Terminal, table};

#[derive(clap::Args)]
pub struct Args {
    /// Print the manual's page of ops
    #[arg(long, conflicts_with = "json")]
    markdown: bool,
}

pub fn run(args: Args, terminal: Terminal) -> Outcome {
    let ops = tpubridge_driver::ops();
    let entry = |op: &OpInfo| json!({"name": op.name, "limits": op.limits});
    let row = |op: &OpInfo| vec![op.name.to_owned(), op.limits.to_owned()];
    terminal.result(
        || json!({"ops": ops.iter().map(entry).collect::<Vec<_>>()}),
        || if args.markdown { page(&ops) } else { table(&["op", "limits"], ops.iter().map(row)) },
    );
    Ok(())
}

fn page(ops: &[OpInfo]) -> String {
    let mut page = format!(
        "<!-- Written by `tpubridge ops --markdown > docs/ops.md`. -->\n# Ops\n\n\
         These {} TensorFlow ops have a lowering. `tpubridge check` lists those of a model that \
         have none.\n\n## With limits\n\n| Ops | Limits |\n|---|---|\n",
        ops.len()
    );
    let names = |ops: &[&OpInfo]| Vec::from_iter(ops.iter().map(|op| format!("`{}`", op.name)));
    let (mut limited, others): (Vec<&OpInfo>, Vec<_>) =
        ops.iter().partition(|op| !op.limits.is_empty());
    // Ops with the same limits share a row, which stands where the first of them would.
    limited.sort_by_key(|op| ops.iter().position(|first| first.limits == op.limits));
    for alike in limited.chunk_by(|a, b| a.limits == b.limits) {
        let limits = alike[0].limits.replace('|', "\\|");
        page += &format!("| {} | {limits} |\n", names(alike).join(", "));
    }
    page += "\n## The others\n";
    for alike in others.chunk_by(|a, b| a.name.chars().next() == b.name.chars().next()) {
        page += &format!("\n{}\n", names(alike).join(", "));
    }
    page
}
