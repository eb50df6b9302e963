//! Calls to a server: connections, chunks and retries.

use std::error::Error;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use prost::Message;
use tokio::sync::mpsc::UnboundedSender;
use tokio::time::{Instant, sleep, timeout};
use tonic::metadata::AsciiMetadataValue;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity};
use tonic::{Status, Streaming};
use tpubridge_diagnostic::{Code, Diagnostic, Diagnostics, Result, ensure, error};
use tpubridge_grpc::bridge_service_client::BridgeServiceClient;
use tpubridge_grpc::{Handler, chunks, status};
use tpubridge_proto::v1::{self, stream_response::Event};

const FIRST_BACKOFF: Duration = Duration::from_millis(100);
const MAX_BACKOFF: Duration = Duration::from_secs(10);
/// Enough to outlast a pod's restart, and few enough that a mistyped address fails in seconds.
const MAX_RECONNECTS: u32 = 5;
const MAX_IDLE_CONNECTIONS: usize = 64;

/// How to reach a server. Start from `Options::default()`.
#[derive(Clone)]
#[non_exhaustive]
pub struct Options {
    /// A bearer token.
    pub token: Option<String>,
    /// The certificates to trust, in PEM, in place of the system's.
    pub ca: Option<String>,
    /// This client's certificate and private key, in PEM, for mutual TLS.
    pub identity: Option<(String, String)>,
    /// The time limit of one call, its retries included.
    pub timeout: Option<Duration>,
    /// How long to keep trying a server that is full. Zero turns retries off.
    pub retry_for: Duration,
}

impl Default for Options {
    fn default() -> Self {
        let retry_for = Duration::from_secs(600);
        Options { token: None, ca: None, identity: None, timeout: None, retry_for }
    }
}

pub struct Remote {
    address: String,
    endpoint: Endpoint,
    authorization: Option<AsciiMetadataValue>,
    timeout: Option<Duration>,
    retry_for: Duration,
    /// Each call in progress has a connection to itself, so that a balancer of connections, such
    /// as a Kubernetes Service, spreads the calls over its servers.
    idle: Mutex<Vec<Channel>>,
}

/// Why one attempt failed, and how long the server asks us to wait.
struct Failure(Diagnostics, Option<Duration>);

impl From<Status> for Failure {
    fn from(status: Status) -> Self {
        Failure(status::decode(&status), status::retry_hint(&status))
    }
}

impl From<Diagnostic> for Failure {
    fn from(diagnostic: Diagnostic) -> Self {
        Failure(diagnostic.into(), None)
    }
}

impl Remote {
    pub fn new(address: &str, options: Options) -> Result<Remote> {
        Ok(Remote {
            address: address.to_owned(),
            endpoint: endpoint(address, &options)?,
            authorization: options.token.as_deref().map(authorization).transpose()?,
            timeout: options.timeout,
            retry_for: options.retry_for,
            idle: Mutex::default(),
        })
    }

    async fn retrying(
        &self,
        call: &[v1::Chunk],
        progress: &UnboundedSender<v1::Progress>,
    ) -> Result<v1::Reply, Diagnostics> {
        let (started, mut backoff, mut reconnects) = (Instant::now(), FIRST_BACKOFF, 0);
        loop {
            let Failure(diagnostics, hint) = match self.attempt(call, progress).await {
                Ok(reply) => return Ok(reply),
                Err(failure) => failure,
            };
            let code = diagnostics.0.first().map(Diagnostic::code);
            if code == Some(Code::Unavailable) {
                reconnects += 1;
                // They may all lead to the server that has gone.
                self.idle.lock().unwrap().clear();
            }
            // Jitter keeps a fleet that was refused together from coming back together.
            let pause = hint.unwrap_or_default() + backoff.mul_f64(rand::random_range(0.5..1.0));
            let transient = matches!(code, Some(Code::Overloaded | Code::Unavailable));
            let patient =
                reconnects <= MAX_RECONNECTS && started.elapsed() + pause < self.retry_for;
            if !(transient && patient) {
                return Err(Diagnostics(
                    diagnostics.0.into_iter().map(|d| self.placed(d)).collect(),
                ));
            }
            sleep(pause).await;
            backoff = (backoff * 2).min(MAX_BACKOFF);
        }
    }

    /// A failed attempt gives up its connection, so the next may reach another server.
    async fn attempt(
        &self,
        call: &[v1::Chunk],
        progress: &UnboundedSender<v1::Progress>,
    ) -> Result<v1::Reply, Failure> {
        let idle = self.idle.lock().unwrap().pop();
        let reused = idle.is_some();
        let mut channel = idle.unwrap_or_else(|| self.endpoint.connect_lazy());
        let mut opened = self.open(&channel, call).await;
        // Servers retire old connections, and a call that set out just then was never seen.
        if reused && opened.as_ref().is_err_and(|status| status.source().is_some()) {
            channel = self.endpoint.connect_lazy();
            opened = self.open(&channel, call).await;
        }
        let mut events = opened?;

        let (mut assembler, mut reply) = (chunks::Assembler::default(), None);
        while let Some(response) = events.message().await? {
            match response.event {
                Some(Event::Progress(reached)) => _ = progress.send(reached),
                Some(Event::Chunk(chunk)) => reply = assembler.push(&chunk)?,
                Some(Event::Diagnostics(all)) => {
                    let hint = events.message().await.err().as_ref().and_then(status::retry_hint);
                    return Err(Failure(all.into(), hint));
                }
                None => {}
            }
        }
        let reply = reply.ok_or_else(|| error!(Unavailable, "the reply was cut short"))?;
        let mut idle = self.idle.lock().unwrap();
        if idle.len() < MAX_IDLE_CONNECTIONS {
            idle.push(channel);
        }
        v1::Reply::decode(reply)
            .map_err(|cause| error!(Internal, "the reply is malformed: {cause}").into())
    }

    async fn open(
        &self,
        channel: &Channel,
        call: &[v1::Chunk],
    ) -> Result<Streaming<v1::StreamResponse>, Status> {
        let upload: Vec<_> =
            call.iter().map(|chunk| v1::StreamRequest { chunk: Some(chunk.clone()) }).collect();
        let mut request = tonic::Request::new(tokio_stream::iter(upload));
        if let Some(authorization) = &self.authorization {
            request.metadata_mut().insert("authorization", authorization.clone());
        }
        // A list of diagnostics is one message, and can be long.
        let mut stub = BridgeServiceClient::new(channel.clone()).max_decoding_message_size(1 << 30);
        Ok(stub.stream(request).await?.into_inner())
    }

    fn placed(&self, diagnostic: Diagnostic) -> Diagnostic {
        if diagnostic.code() != Code::Unavailable {
            return diagnostic;
        }
        diagnostic.note(format!("the server's address is {}", self.address)).help(
            "check the address, that `tpubridge serve` runs there, and that both ends agree on TLS \
             and certificates",
        )
    }
}

#[tonic::async_trait]
impl Handler for Remote {
    async fn handle(
        self: Arc<Self>,
        call: v1::Call,
        progress: UnboundedSender<v1::Progress>,
    ) -> Result<v1::Reply, Diagnostics> {
        let chunks = chunks::split(&call);
        drop(call);
        let limit = self.timeout.unwrap_or(Duration::MAX);
        timeout(limit, self.retrying(&chunks, &progress))
            .await
            .map_err(|_| error!(TimedOut, "{} did not answer within {limit:?}", self.address))?
    }
}

fn endpoint(address: &str, options: &Options) -> Result<Endpoint> {
    let has_certificates = options.ca.is_some() || options.identity.is_some();
    let default_scheme = if has_certificates { "https" } else { "http" };
    let (scheme, rest) =
        address.trim().split_once("://").unwrap_or((default_scheme, address.trim()));
    let malformed = || {
        error!(BadRequest, "`{address}` is not a server's address")
            .help("write HOST:PORT, http://HOST:PORT or https://HOST:PORT")
    };
    let endpoint = Endpoint::from_shared(format!("{scheme}://{rest}"))
        .map_err(|_| malformed())?
        .connect_timeout(Duration::from_secs(10))
        // A compile is silent for minutes. Pings tell that from a server that has vanished.
        .http2_keep_alive_interval(Duration::from_secs(30))
        .keep_alive_timeout(Duration::from_secs(60))
        .initial_stream_window_size(8 << 20)
        .initial_connection_window_size(8 << 20)
        .max_frame_size(1 << 20);
    match scheme {
        "http" => {
            ensure!(!has_certificates, BadRequest, "certificates need https://, not `{address}`");
            Ok(endpoint)
        }
        "https" => endpoint.tls_config(tls(options)).map_err(|cause| {
            let cause = cause.source().unwrap_or(&cause);
            error!(BadFile, "TLS can't be set up: {cause}")
                .help("give certificates and keys in PEM")
        }),
        _ => Err(malformed()),
    }
}

fn tls(options: &Options) -> ClientTlsConfig {
    let config = match &options.ca {
        Some(pem) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(pem)),
        None => ClientTlsConfig::new().with_native_roots(),
    };
    match &options.identity {
        Some((certificate, key)) => config.identity(Identity::from_pem(certificate, key)),
        None => config,
    }
}

fn authorization(token: &str) -> Result<AsciiMetadataValue> {
    let mut value: AsciiMetadataValue = format!("Bearer {token}")
        .parse()
        .map_err(|_| error!(BadRequest, "a token must be one line of printable ASCII"))?;
    value.set_sensitive(true);
    Ok(value)
}
