//! What the user sees. Results go to standard output; messages and progress to standard error.

use std::fmt::Display;
use std::io::{self, Write};
use std::path::Path;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bytesize::ByteSize;
use comfy_table::{Table, presets};
use indicatif::MultiProgress;
use serde_json::Value;
use tpubridge_client::bundle::{Bundle, to_json};
use tpubridge_diagnostic::{Diagnostic, Diagnostics, Setting, error};
use tpubridge_proto::v1;

/// What is drawn in place on standard error. Messages go above it.
pub static PROGRESS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

static HAS_FAILED: AtomicBool = AtomicBool::new(false);

/// Makes the command exit with 1, though it has a result to print.
pub fn fail() {
    HAS_FAILED.store(true, Relaxed);
}

pub fn has_failed() -> bool {
    HAS_FAILED.load(Relaxed)
}

#[derive(Clone, Copy)]
pub struct Terminal {
    /// `--json` was given.
    pub json: bool,
}

impl Terminal {
    /// Prints a command's result, in the form that was asked for.
    pub fn result(self, json: impl FnOnce() -> Value, text: impl FnOnce() -> String) {
        print(&if self.json { format!("{:#}", json()) } else { printable(text().trim_end()) });
    }

    /// Writes `bundle`, and returns its manifest if that is to be printed.
    pub fn save(self, bundle: &Bundle, dir: &Path) -> Result<Value, Diagnostic> {
        if self.json { bundle.save(dir) } else { bundle.write(dir).map(|()| Value::Null) }
    }

    pub fn refusal(self, diagnostics: Diagnostics) {
        let diagnostics = in_our_words(diagnostics);
        say(&diagnostics);
        if self.json {
            print(&format!("{:#}", to_json(&v1::Diagnostics::from(diagnostics))));
        }
    }
}

/// With a flag or a command for each setting that the help names.
pub fn in_our_words(diagnostics: Diagnostics) -> Diagnostics {
    let wording = |setting| match setting {
        Setting::Feeds => "--feed",
        Setting::Examples | Setting::Values => "--inputs",
        Setting::Fetches => "--fetch",
        Setting::Controls => "--control",
        Setting::Signature => "--signature",
        Setting::Tags => "--tags",
        Setting::Metadata => "--metadata",
        Setting::LoopBounds => "--loop-bound",
        Setting::SoftPlacement => "--soft-placement",
        Setting::Definitions => "--define",
        Setting::Bfloat16 => "--bfloat16",
        Setting::OneCluster => "--one-cluster",
        Setting::Lifting => "--lift-constants",
        Setting::Calibration => "--calibration",
        Setting::Variables => "--variables",
        Setting::Batch => "--batch",
        Setting::Target => "--target",
        Setting::Plugin => "--plugin",
        Setting::Server => "--server",
        Setting::Inspect => "`tpubridge inspect`",
        Setting::ListOps => "`tpubridge ops`",
        Setting::ListTargets => "`tpubridge targets`",
        Setting::Check => "`tpubridge check`",
        Setting::Lower => "`tpubridge lower`",
        Setting::Run => "`tpubridge run`",
        Setting::Fit => "`tpubridge fit`",
    };
    Diagnostics(diagnostics.0.into_iter().map(|each| each.reworded(wording)).collect())
}

/// A closed pipe, as after `| head`, is not an error.
pub fn print(text: &str) {
    let written = writeln!(io::stdout(), "{text}").and_then(|()| io::stdout().flush());
    if let Some(cause) = written.err().filter(|cause| cause.kind() != io::ErrorKind::BrokenPipe) {
        say(error!(BadFile, "standard output can't be written: {cause}")
            .help("send it to a disk with room"));
        fail();
    }
}

/// Prints a line on standard error.
pub fn say(message: impl Display) {
    let _ = PROGRESS.suspend(|| writeln!(io::stderr(), "{}", printable(&message.to_string())));
}

/// Names come from files, and must not be able to steer the terminal.
pub fn printable(text: &str) -> String {
    text.replace(|c: char| c.is_control() && c != '\n' && c != '\t', "\u{fffd}")
}

/// Aligned columns, indented by one space. An empty header is left out.
pub fn table(header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).add_rows(rows);
    if !header.is_empty() {
        table.set_header(header);
    }
    table.trim_fmt()
}

pub fn bytes(count: i64) -> String {
    ByteSize(count.max(0) as u64).to_string()
}

/// A count with an SI prefix, such as `1.5 G`.
pub fn quantity(count: f64) -> String {
    let prefixes = [(1e15, "P"), (1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")];
    match prefixes.into_iter().find(|&(size, _)| count >= size) {
        Some((size, prefix)) => format!("{:.1} {prefix}", count / size),
        None => format!("{count:.0} "),
    }
}

pub fn seconds(time: f64) -> String {
    match time {
        1.0.. => format!("{time:.1} s"),
        1e-3.. => format!("{:.1} ms", time * 1e3),
        _ => format!("{:.1} µs", time * 1e6),
    }
}

/// `1 replica`, `2 replicas`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
