//! `tpubridge worker`, which only the service starts.

use std::path::PathBuf;

use tpubridge_pjrt::{Platform, PluginFile};

use crate::Outcome;

// The plugin of a worker that compiles. One that lowers has none.
#[derive(clap::Args)]
pub struct Args {
    platform: Option<String>,
    path: Option<PathBuf>,
    plugin_version: Option<String>,
}

pub fn run(args: Args) -> Outcome {
    let named = |platform: &Platform| Some(platform.name()) == args.platform.as_deref();
    let plugin = Platform::ALL.into_iter().find(named).zip(args.path);
    let version = args.plugin_version;
    Ok(tpubridge_worker::work(plugin.map(|(platform, path)| PluginFile {
        platform,
        path,
        version,
    }))?)
}
