//! `tpubridge cache`

use std::{io::Write, path::PathBuf, time::Duration};

use bytesize::ByteSize;
use serde_json::{Value, json};
use tpubridge_client::bundle::to_json;
use tpubridge_local::file;
use tpubridge_pjrt::{Platform, PluginFile, Target};
use tpubridge_service::CacheSettings;
use tpubridge_service::cache::{Kind, Listed, Store};

use crate::Outcome;
use crate::connection::{Connection, block_on};
use crate::terminal::{Terminal, bytes, counted, say, table};

/// How many executables `show` lists as text.
const SHOWN: usize = 20;

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    cache: CacheSettings,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Remove entries; with no limit given, down to --cache-size
    Prune {
        /// Remove the least recently used until at most this is left; 0 removes all
        #[arg(long, value_name = "SIZE")]
        max_size: Option<ByteSize>,
        /// Remove those not used for this long, such as 30d
        #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
        older_than: Option<Duration>,
        #[command(flatten)]
        cache: CacheSettings,
    },
    /// Write an executable to a file, by the key that its manifest gives
    Fetch {
        key: String,
        /// The file to write
        #[arg(short, long, value_name = "FILE")]
        output: PathBuf,
        #[command(flatten)]
        connection: Connection,
    },
    /// Download the plugins of some targets now, as for an image or a machine that goes offline
    FetchPlugins {
        #[arg(value_name = "TARGET", default_values = ["v5e:2x2", "cpu"])]
        targets: Vec<String>,
        /// The version of libtpu
        #[arg(long, value_name = "VERSION")]
        libtpu: Option<String>,
    },
}

pub fn run(args: Args, terminal: Terminal) -> Outcome {
    match args.action {
        None => block_on(show(&args.cache, terminal)),
        Some(Action::Prune { max_size, older_than, cache }) => {
            let unasked = if older_than.is_some() { ByteSize(u64::MAX) } else { cache.cache_size };
            let max_age = older_than.unwrap_or(Duration::MAX);
            block_on(prune(&cache, max_size.unwrap_or(unasked), max_age, terminal))
        }
        Some(Action::Fetch { key, output, connection }) => {
            let mut executable =
                block_on(async { connection.connect()?.fetch_executable(&key).await })?;
            let content = std::mem::take(&mut executable.content);
            file::replace(&output, |file| file.write_all(&content))?;
            terminal.result(|| to_json(&executable), || format!("Wrote {}", output.display()));
            Ok(())
        }
        Some(Action::FetchPlugins { targets, libtpu }) => {
            let mut paths = Vec::new();
            for target in targets {
                let platform = Target::parse(&target)?.platform();
                let version = libtpu.as_deref().filter(|_| platform == Platform::Tpu);
                let plugin = PluginFile::fetch(platform, version, &mut |line| say(line))?;
                paths.push(plugin.path.display().to_string());
            }
            terminal.result(|| json!({"plugins": paths}), || paths.join("\n"));
            Ok(())
        }
    }
}

async fn show(settings: &CacheSettings, terminal: Terminal) -> Outcome {
    let store = Store::open(settings)?;
    let entries = store.list().await?;
    let used = |entry: &Listed| humantime::format_rfc3339_seconds(entry.used).to_string();
    let executables = || entries.iter().rev().filter(|entry| entry.kind == Kind::Executable);
    let as_json = || {
        let row = |entry: &Listed| json!({"key": entry.key.to_string(), "bytes": entry.bytes, "used": used(entry)});
        let executables: Vec<Value> = executables().map(row).collect();
        json!({"cache": store.place(), "total": totals(&entries), "executables": executables})
    };
    terminal.result(as_json, || {
        let row =
            |entry: &Listed| vec![entry.key.to_string(), bytes(entry.bytes as i64), used(entry)];
        let header: &[&str] = if executables().next().is_some() {
            &["Latest executables", "Size", "Used"]
        } else {
            &[]
        };
        let latest = table(header, executables().take(SHOWN).map(row));
        format!("{} holds {}\n{latest}", store.place(), in_words(&entries))
    });
    Ok(())
}

async fn prune(
    settings: &CacheSettings,
    max_size: ByteSize,
    max_age: Duration,
    terminal: Terminal,
) -> Outcome {
    let [removed, kept] = Store::open(settings)?.prune(max_size.as_u64(), max_age).await?;
    terminal.result(
        || json!({"removed": totals(&removed), "kept": totals(&kept)}),
        || format!("Removed {}\nKept {}", in_words(&removed), in_words(&kept)),
    );
    Ok(())
}

fn totals(entries: &[Listed]) -> Value {
    let (executables, programs, bytes) = tally(entries);
    json!({"executables": executables, "programs": programs, "bytes": bytes})
}

fn in_words(entries: &[Listed]) -> String {
    let (executables, programs, size) = tally(entries);
    let (executables, programs) =
        (counted(executables, "executable"), counted(programs, "lowered program"));
    format!("{executables} and {programs}, {}", bytes(size as i64))
}

fn tally(entries: &[Listed]) -> (usize, usize, u64) {
    let executables = entries.iter().filter(|entry| entry.kind == Kind::Executable).count();
    (executables, entries.len() - executables, entries.iter().map(|entry| entry.bytes).sum())
}
