//! `tpubridge serve`

use std::{path::Path, sync::Arc};

use tpubridge_diagnostic::Result;
use tpubridge_pjrt::{Platform, PluginFile};
use tpubridge_service::{CacheSettings, ServerSettings, Service, WorkSettings, cache::Store};
use tpubridge_worker::Bridge;

use crate::{Outcome, connection::block_on};

#[derive(clap::Args)]
pub struct Args {
    /// A version of libtpu that requests may name; repeatable, and the first is the default
    #[arg(long, env = "TPUBRIDGE_LIBTPU", value_name = "VERSION", value_delimiter = ',')]
    libtpu: Vec<String>,
    /// A PJRT library to use in place of the default one, for tpu unless named; repeatable
    #[arg(long, env = "TPUBRIDGE_PLUGIN", value_name = "[cpu=|cuda=]PATH", value_delimiter = ',')]
    plugin: Vec<String>,
    #[command(flatten)]
    server: ServerSettings,
    #[command(flatten)]
    work: WorkSettings,
    #[command(flatten)]
    cache: CacheSettings,
}

pub fn run(args: Args) -> Outcome {
    let supplied = args.plugin.iter().map(|typed| supplied(typed)).collect::<Result<_>>()?;
    let bridge = Bridge::for_server(supplied, args.libtpu)?;
    let service = Service::new(Arc::new(bridge), Some(Store::open(&args.cache)?), args.work);
    block_on(async { Ok(tpubridge_service::serve(service, args.server).await?) })
}

fn supplied(typed: &str) -> Result<PluginFile> {
    let named = |platform: Platform| Some((platform, typed.strip_prefix(&format!("{platform}="))?));
    let (platform, path) =
        Platform::ALL.into_iter().find_map(named).unwrap_or((Platform::Tpu, typed));
    PluginFile::at(platform, Path::new(path))
}
