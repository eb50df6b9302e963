//! `tpubridge serve-model`

use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio::runtime::Handle;
use tpubridge_client::{Client, bundle::Bundle};
use tpubridge_diagnostic::{Diagnostics, ensure, error};
use tpubridge_local::{Plugins, Weights, serve_bundle};
use tpubridge_pjrt::Target;
use tpubridge_predict::PredictSettings;
use tpubridge_proto::v1;
use tpubridge_runtime::{Compiler, Devices};
use tpubridge_service::{CacheSettings, ServerSettings};

use crate::Outcome;
use crate::connection::{Connection, block_on};
use crate::model::ModelArgs;
use crate::session::CompileArgs;
use crate::terminal::{in_our_words, say};

/// Stands for a MODEL that is left out, as TensorFlow Serving's flags can name it too.
const NO_MODEL: &str = "-";

#[derive(clap::Args)]
#[command(mut_arg("model", |own| own.required(false).default_value(NO_MODEL).hide_default_value(true)
    .help("A model, a bundle, or a folder of numbered versions of either")))]
#[command(mut_arg("targets", |own| own.help("The devices of this machine to run on [default: cpu]")))]
#[command(mut_arg("warm", |own| own.hide(true)))]
pub struct Args {
    /// For a bundle: the model whose checkpoint holds the variables that --inputs lacks
    #[arg(long, value_name = "MODEL")]
    variables: Option<PathBuf>,
    /// The sets of input shapes whose executables stay loaded, for each signature
    #[arg(long, env = "TPUBRIDGE_MAX_SHAPES", value_name = "COUNT", default_value = "32")]
    max_shapes: std::num::NonZeroU16,
    /// A PJRT library to use in place of the one that would be fetched
    #[arg(long, value_name = "PATH")]
    plugin: Option<PathBuf>,
    #[command(flatten)]
    predict: PredictSettings,
    #[command(flatten)]
    model: ModelArgs,
    #[command(flatten)]
    compile: CompileArgs,
    #[command(flatten)]
    upstream: Upstream,
    #[command(flatten)]
    listener: ServerSettings,
    #[command(flatten)]
    cache: CacheSettings,
}

// The usual names of these flags guard the listener here.
#[derive(clap::Args)]
#[command(next_help_heading = "Compile service")]
struct Upstream {
    /// A server to compile each new shape: HOST:PORT, or https://HOST:PORT for TLS
    #[arg(long, env = "TPUBRIDGE_SERVER", value_name = "URL")]
    server: Option<String>,
    /// A file whose first line is that server's bearer token
    #[arg(long, env = "TPUBRIDGE_SERVER_TOKEN_FILE", value_name = "FILE")]
    server_token_file: Option<PathBuf>,
    /// The authority that signed that server's certificate, in PEM [default: the system's]
    #[arg(long, env = "TPUBRIDGE_SERVER_TLS_CA", value_name = "FILE")]
    server_tls_ca: Option<PathBuf>,
    /// The certificate to show that server, in PEM
    #[arg(
        long,
        env = "TPUBRIDGE_SERVER_TLS_CERT",
        value_name = "FILE",
        requires = "server_tls_key"
    )]
    server_tls_cert: Option<PathBuf>,
    /// Its private key, in PEM
    #[arg(
        long,
        env = "TPUBRIDGE_SERVER_TLS_KEY",
        value_name = "FILE",
        requires = "server_tls_cert"
    )]
    server_tls_key: Option<PathBuf>,
}

pub fn run(args: Args) -> Outcome {
    let Args { variables, max_shapes, plugin, predict, model, compile, upstream, listener, cache } =
        args;
    tpubridge_runtime::keep_memory_small();
    let request = compile.request_or("cpu");
    ensure!(request.targets.len() == 1, BadRequest, "a model is served on one --target");
    if model.quantize.is_given() {
        crate::quantize::warn_of_targets(&request.targets);
    }
    let target = Target::parse(&request.targets[0])?;
    let connection = Connection {
        server: upstream.server,
        token_file: upstream.server_token_file,
        tls_ca: upstream.server_tls_ca,
        tls_cert: upstream.server_tls_cert,
        tls_key: upstream.server_tls_key,
        plugin: plugin.clone(),
        cache,
    };
    let path = Some(model.model.clone()).filter(|path| path != Path::new(NO_MODEL));
    let plugins = Plugins { path: plugin, say: |line| say(line) };
    block_on(async {
        let devices =
            Devices::new(plugins.clone(), target, Some(compiler(connection.connect()?, request)))?;
        let load = move |path: &Path| -> Result<_, Diagnostics> {
            let mut flags = model.clone();
            flags.model = path.to_owned();
            if Bundle::is_at(path) {
                flags.expect_no_flags()?;
                let weights =
                    Weights { arrays: flags.inputs.as_deref(), model: variables.as_deref() };
                return Ok((serve_bundle(path, weights, plugins.clone())?, Vec::new()));
            }
            let mut opened = flags.open()?;
            opened.program.soft_placement = true;
            opened.load(&devices, max_shapes.get().into())
        };
        let load = Arc::new(move |path: &Path| load(path).map_err(in_our_words));
        tpubridge_predict::serve(path.as_deref(), predict, listener, load).await
    })
}

/// Compiles in a worker process, here or on a server, and through the cache.
fn compiler(client: Client, request: v1::CompileRequest) -> Compiler {
    let runtime = Handle::current();
    Arc::new(move |cluster| {
        let lowered = v1::LoweredProgram { clusters: vec![cluster.clone()], ..Default::default() };
        let program =
            v1::Program { model: Some(tpubridge_driver::as_model(&lowered)), ..Default::default() };
        let request = v1::CompileRequest { program: Some(program), ..request.clone() };
        let compilations = runtime.block_on(client.compile(request, drop))?.compilations;
        let executable = compilations.into_iter().flat_map(|own| own.executables).next();
        Ok(executable.ok_or_else(|| error!(Internal, "the compile has returned no executable"))?)
    })
}
