//! `tpubridge targets`

use tpubridge_client::bundle::to_json;
use tpubridge_proto::v1;

use crate::Outcome;
use crate::connection::Connection;
use crate::session::Session;
use crate::terminal::{Terminal, bytes, table};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    connection: Connection,
}

pub fn run(args: Args, terminal: Terminal) -> Outcome {
    let listed = Session::with(&args.connection, |session| session.list_targets())?;
    let row = |target: &v1::Target| match target.platform.as_str() {
        "cpu" => vec![target.name.clone(), String::new(), "as many as needed".to_owned()],
        "cuda" => vec![target.name.clone(), String::new(), "those attached (untried)".to_owned()],
        _ => {
            let (devices, memory) = (target.devices.to_string(), bytes(target.device_memory_bytes));
            vec![target.name.clone(), target.aliases.join(", "), devices, memory]
        }
    };
    let text = || {
        format!(
            "{}\nOther topologies of these generations work too, and `+wrap` names a torus. \
             Versions of libtpu: {}.",
            table(&["target", "also", "devices", "HBM each"], listed.targets.iter().map(row)),
            listed.libtpu_versions.join(", ")
        )
    };
    terminal.result(|| to_json(&listed), text);
    Ok(())
}
