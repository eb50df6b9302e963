//! Calls to the service, in this process or another, from commands that are otherwise synchronous.

use std::{collections::BTreeMap, time::Duration};

use indicatif::{ProgressBar, ProgressStyle};
use tokio::{runtime::Handle, task::block_in_place};
use tpubridge_client::{Client, bundle::Bundle};
use tpubridge_diagnostic::{Diagnostic, Diagnostics};
use tpubridge_local::Model;
use tpubridge_proto::v1;

use crate::connection::{Connection, block_on};
use crate::terminal::{PROGRESS, printable, say};

const DEFAULT_TARGET: &str = "v5e:2x2";

// The flags of every command that compiles.
#[derive(clap::Args, Default, PartialEq)]
#[group(skip)]
pub struct CompileArgs {
    /// A topology (`v5e:2x2`), a Cloud name (`v6e-8`), `cpu`, or `cuda` (untried); repeatable
    /// [default: v5e:2x2]
    #[arg(long = "target", value_name = "TARGET", value_delimiter = ',')]
    #[arg(help_heading = "Compiler")]
    targets: Vec<String>,
    /// The version of libtpu that will load the executable
    #[arg(long, value_name = "VERSION", conflicts_with = "plugin", help_heading = "Compiler")]
    libtpu: Option<String>,
    /// How the matrix units multiply float32
    #[arg(long, help_heading = "Compiler")]
    precision: Option<Precision>,
    /// 0 answers "does it compile?" quickly, but its memory figures are not the final ones
    #[arg(long, value_name = "0..3", value_parser = clap::value_parser!(i32).range(0..=3))]
    #[arg(help_heading = "Compiler")]
    opt_level: Option<i32>,
    /// One of XLA's flags; repeatable
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse_flag, help_heading = "Compiler")]
    xla_flag: Vec<(String, String)>,
    /// Neither read nor write the cache
    #[arg(long, help_heading = "Compiler")]
    no_cache: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Precision {
    /// One pass in bfloat16
    Default,
    /// Three passes
    High,
    /// Six passes, which is close to float32
    Highest,
}

/// Reads `--memory-budget`.
pub fn parse_budget(text: &str) -> Result<i64, &'static str> {
    let size =
        text.parse::<bytesize::ByteSize>().ok().and_then(|size| size.as_u64().try_into().ok());
    size.filter(|&bytes| bytes > 0).ok_or("write a size above zero, such as 12GiB or 500MB")
}

fn parse_flag(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write NAME=VALUE")?;
    Ok((name.trim_start_matches('-').to_owned(), value.to_owned()))
}

impl CompileArgs {
    pub fn is_given(&self) -> bool {
        *self != CompileArgs::default()
    }

    /// Whether a flag is given that means nothing without a compile.
    pub fn tunes_the_compiler(&self) -> bool {
        let (targets, no_cache) = (self.targets.clone(), self.no_cache);
        *self != CompileArgs { targets, no_cache, ..Default::default() }
    }

    /// A request for all of the targets, which lacks only its program.
    pub fn request(&self) -> v1::CompileRequest {
        self.request_or(DEFAULT_TARGET)
    }

    /// The same, for `target` if none is named.
    pub fn request_or(&self, target: &str) -> v1::CompileRequest {
        let precision = match self.precision {
            None => v1::Precision::Unspecified,
            Some(Precision::Default) => v1::Precision::Default,
            Some(Precision::High) => v1::Precision::High,
            Some(Precision::Highest) => v1::Precision::Highest,
        };
        let options = v1::CompileOptions {
            flags: BTreeMap::from_iter(self.xla_flag.iter().cloned()),
            libtpu_version: self.libtpu.clone().unwrap_or_default(),
            precision: precision.into(),
            optimization_level: self.opt_level,
        };
        v1::CompileRequest {
            targets: match self.targets.as_slice() {
                [] => vec![target.to_owned()],
                named => named.to_vec(),
            },
            options: Some(options),
            no_cache: self.no_cache,
            ..Default::default()
        }
    }
}

pub struct Session {
    client: Client,
    runtime: Handle,
}

/// Prints what lowering found to be a likely mistake.
pub fn say_warnings(program: Option<&v1::LoweredProgram>) {
    let clusters = program.iter().flat_map(|program| &program.clusters);
    for warning in clusters.flat_map(|cluster| &cluster.warnings) {
        say(Diagnostic::from(warning.clone()).as_warning());
    }
}

impl Session {
    /// Lends `work` a session. Its workers and connections end with it.
    pub fn with<T>(
        connection: &Connection,
        work: impl FnOnce(&Session) -> Result<T, Diagnostics>,
    ) -> Result<T, Diagnostics> {
        block_on(async {
            let session = Session { client: connection.connect()?, runtime: Handle::current() };
            block_in_place(|| work(&session))
        })
    }

    /// A bundle for each of the request's targets and buckets. Progress goes to standard error.
    pub fn compile(
        &self,
        model: &mut Model,
        request: &v1::CompileRequest,
    ) -> Result<Vec<Bundle>, Diagnostics> {
        if request.targets.iter().any(|target| target.eq_ignore_ascii_case("cuda")) {
            say("warning: the cuda target has never been tried on a GPU");
        }
        let spinner = Spinner::start(request.buckets.len() > 1);
        let response = model.resolve_by_trial(|Model { program, .. }| {
            let request = v1::CompileRequest { program: Some(program.clone()), ..request.clone() };
            self.runtime.block_on(self.client.compile(request, |event| spinner.show(&event)))
        })?;
        say_warnings(response.compilations.first().and_then(|first| first.program.as_ref()));
        let targets = request.targets.iter();
        let targets =
            targets.flat_map(|name| std::iter::repeat_n(name, request.buckets.len().max(1)));
        let bundle = |(compilation, target): (v1::Compilation, &String)| {
            let bundle = model.bundle(compilation, response.bridge_version.clone())?;
            let options = request.options.clone().unwrap_or_default();
            Ok(Bundle { target: Some(target.clone()), options, ..bundle })
        };
        response.compilations.into_iter().zip(targets).map(bundle).collect()
    }

    pub fn lower(
        &self,
        model: &mut Model,
        no_cache: bool,
    ) -> Result<v1::LowerResponse, Diagnostics> {
        model.resolve_by_trial(|Model { program, .. }| {
            let request = v1::LowerRequest { program: Some(program.clone()), no_cache };
            self.runtime.block_on(self.client.lower(request))
        })
    }

    /// The clusters, without their HLO, and any warnings; or else every problem.
    pub fn check(
        &self,
        model: &mut Model,
        targets: &[String],
        no_cache: bool,
    ) -> Result<v1::CheckResponse, Diagnostics> {
        model.resolve_by_trial(|Model { program, .. }| {
            let (program, targets) = (Some(program.clone()), targets.to_vec());
            let request = v1::CheckRequest { program, targets, no_cache };
            let response = self.runtime.block_on(self.client.check(request))?;
            if response.diagnostics.is_empty() {
                Ok(response)
            } else {
                Err(v1::Diagnostics { diagnostics: response.diagnostics }.into())
            }
        })
    }

    pub fn list_targets(&self) -> Result<v1::ListTargetsResponse, Diagnostics> {
        self.runtime.block_on(self.client.list_targets())
    }
}

/// One line that keeps time on a terminal; a line for each stage in a log.
struct Spinner {
    bar: ProgressBar,
    names_buckets: bool,
}

impl Spinner {
    fn start(names_buckets: bool) -> Spinner {
        let style = ProgressStyle::with_template("{spinner} {elapsed} {wide_msg}");
        let bar = ProgressBar::new_spinner().with_style(style.expect("the template is valid"));
        Spinner { bar: PROGRESS.add(bar), names_buckets }
    }

    fn show(&self, event: &v1::Progress) {
        let v1::Progress { cluster, target, bucket, .. } = event;
        let mut line = match event.stage() {
            v1::Stage::Lowering => "Lowering".to_owned(),
            v1::Stage::Queued => {
                format!("Waiting for a worker to compile `{cluster}` for {target}")
            }
            v1::Stage::Waiting => {
                format!("Waiting for another server that is compiling `{cluster}`")
            }
            v1::Stage::Compiling => format!("Compiling `{cluster}` for {target}"),
            v1::Stage::Compiled | v1::Stage::Unspecified => return,
        };
        if self.names_buckets {
            line += &format!(", bucket {bucket}");
        }
        if self.bar.is_hidden() {
            return say(line);
        }
        self.bar.set_message(printable(&line));
        self.bar.enable_steady_tick(Duration::from_millis(120));
    }
}

impl Drop for Spinner {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
