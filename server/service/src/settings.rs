//! Every setting, as a flag and an environment variable.

use std::net::SocketAddr;
use std::num::{NonZeroU16, NonZeroU32};
use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use clap::builder::BoolishValueParser;
use clap::{Args, FromArgMatches};

// Where answers are kept.
#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Cache")]
pub struct CacheSettings {
    /// A folder, s3://BUCKET/PREFIX or gs://BUCKET/PREFIX [default: in the user's cache folder]
    #[arg(long, env = "TPUBRIDGE_CACHE", value_name = "PLACE")]
    pub cache: Option<String>,

    /// The most that a cache folder holds; the least recently used entries go first
    #[arg(long, env = "TPUBRIDGE_CACHE_SIZE", value_name = "SIZE", default_value = "10GiB")]
    pub cache_size: ByteSize,

    /// How long a read or a write of the cache may make no progress
    #[arg(long, env = "TPUBRIDGE_CACHE_TIMEOUT", value_name = "TIME", default_value = "20s")]
    #[arg(value_parser = duration)]
    pub cache_timeout: Duration,
}

// How much is lowered and compiled at once, and within which limits.
#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Work")]
pub struct WorkSettings {
    /// Compiles at once, and lowerings at once [default: one for each core, up to 4]
    #[arg(long, env = "TPUBRIDGE_WORKERS", value_name = "COUNT")]
    pub workers: Option<NonZeroU16>,

    /// The memory that one worker may use
    #[arg(long, env = "TPUBRIDGE_WORKER_MEMORY", value_name = "SIZE", default_value = "16GiB")]
    pub worker_memory: ByteSize,

    /// The time limit of one lowering or one compile
    #[arg(long, env = "TPUBRIDGE_WORKER_TIMEOUT", value_name = "TIME", default_value = "1h")]
    #[arg(value_parser = duration)]
    pub worker_timeout: Duration,

    /// Requests that may be compiling or waiting to; cache hits take no place
    #[arg(long, env = "TPUBRIDGE_QUEUE", value_name = "COUNT", default_value = "64")]
    pub queue: NonZeroU16,

    /// The size of the HLO and executables that answer one request
    #[arg(long, env = "TPUBRIDGE_MAX_ANSWER_SIZE", value_name = "SIZE", default_value = "2GiB")]
    pub max_answer_size: ByteSize,

    /// The memory for recent answers, in front of the cache
    #[arg(long, env = "TPUBRIDGE_CACHE_MEMORY", value_name = "SIZE", default_value = "512MiB")]
    pub cache_memory: ByteSize,

    /// How soon after a server dies another takes over its compiles
    #[arg(long, env = "TPUBRIDGE_LEASE", value_name = "TIME", default_value = "15s")]
    #[arg(value_parser = duration)]
    pub lease: Duration,

    /// A compiler flag that requests may set, besides the built-in list; repeatable
    #[arg(long, env = "TPUBRIDGE_ALLOW_FLAG", value_name = "NAME", value_delimiter = ',')]
    pub allow_flag: Vec<String>,
}

impl WorkSettings {
    /// For one user's command, which has the machine to itself and is often interrupted.
    pub fn for_one_command() -> Result<Self, clap::Error> {
        let arguments = [
            "",
            "--worker-memory=1PiB",
            "--max-answer-size=1PiB",
            "--worker-timeout=1year",
            "--lease=3s",
        ];
        let matches = Self::augment_args(clap::Command::new("")).try_get_matches_from(arguments)?;
        Self::from_arg_matches(&matches)
    }
}

// How the service meets the network.
#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Server")]
pub struct ServerSettings {
    /// Where to serve gRPC; port 0 picks a free one
    #[arg(long, env = "TPUBRIDGE_LISTEN", value_name = "ADDRESS", value_parser = address)]
    #[arg(default_value = "127.0.0.1:50051")]
    pub listen: SocketAddr,

    /// Where to serve /metrics and gRPC health checks, with no TLS or authentication
    #[arg(long, env = "TPUBRIDGE_METRICS", value_name = "ADDRESS", value_parser = address)]
    pub metrics: Option<SocketAddr>,

    /// A target whose plugin is fetched and loaded at start; repeatable
    #[arg(long, env = "TPUBRIDGE_WARM", value_name = "TARGET", value_delimiter = ',')]
    pub warm: Vec<String>,

    /// The bearer tokens to accept, one on each line
    #[arg(long, env = "TPUBRIDGE_TOKEN_FILE", value_name = "FILE")]
    pub token_file: Option<PathBuf>,

    /// The server's certificate chain, in PEM
    #[arg(long, env = "TPUBRIDGE_TLS_CERT", value_name = "FILE", requires = "tls_key")]
    pub tls_cert: Option<PathBuf>,

    /// The server's private key, in PEM
    #[arg(long, env = "TPUBRIDGE_TLS_KEY", value_name = "FILE", requires = "tls_cert")]
    pub tls_key: Option<PathBuf>,

    /// Accept only clients with a certificate from these authorities, in PEM
    #[arg(long, env = "TPUBRIDGE_TLS_CLIENT_CA", value_name = "FILE", requires = "tls_cert")]
    pub tls_client_ca: Option<PathBuf>,

    /// Listen beyond loopback with no authentication
    #[arg(long, env = "TPUBRIDGE_INSECURE", value_parser = BoolishValueParser::new())]
    pub insecure: bool,

    /// Calls in progress at once
    #[arg(long, env = "TPUBRIDGE_MAX_REQUESTS", value_name = "COUNT", default_value = "4096")]
    pub max_requests: NonZeroU32,

    /// The size of one streamed request
    #[arg(long, env = "TPUBRIDGE_MAX_REQUEST_SIZE", value_name = "SIZE", default_value = "1GiB")]
    pub max_request_size: ByteSize,

    /// The size of all requests in progress together
    #[arg(long, env = "TPUBRIDGE_MAX_IN_FLIGHT", value_name = "SIZE", default_value = "2GiB")]
    pub max_in_flight: ByteSize,

    /// The time limit of a call whose client sets no shorter one
    #[arg(long, env = "TPUBRIDGE_REQUEST_TIMEOUT", value_name = "TIME", default_value = "2h")]
    #[arg(value_parser = duration)]
    pub request_timeout: Duration,

    /// The age at which a client is asked to reconnect for further calls, which spreads the load
    #[arg(long, env = "TPUBRIDGE_MAX_CONNECTION_AGE", value_name = "TIME", default_value = "1m")]
    #[arg(value_parser = duration)]
    pub max_connection_age: Duration,

    /// How long calls in progress get to finish after SIGTERM
    #[arg(long, env = "TPUBRIDGE_DRAIN_TIMEOUT", value_name = "TIME", default_value = "10m")]
    #[arg(value_parser = duration)]
    pub drain_timeout: Duration,

    /// error, warn, or info for a line on each call
    #[arg(long, env = "TPUBRIDGE_LOG_LEVEL", value_name = "LEVEL", default_value = "info")]
    pub log_level: tracing::Level,

    /// An OpenTelemetry collector to send traces to over gRPC, as http://HOST:PORT
    #[arg(long, env = "TPUBRIDGE_OTLP_ENDPOINT", value_name = "URL")]
    pub otlp_endpoint: Option<String>,
}

fn duration(text: &str) -> Result<Duration, String> {
    let usable = Duration::from_millis(1)..Duration::from_secs(1 << 30);
    match humantime::parse_duration(text) {
        Ok(duration) if usable.contains(&duration) => Ok(duration),
        _ => Err("write a time above zero with its unit, such as 500ms, 30s or 2h".to_owned()),
    }
}

/// Reads a flag's `HOST:PORT`.
pub fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let mut found = std::net::ToSocketAddrs::to_socket_addrs(text).into_iter().flatten();
    found.next().ok_or("write HOST:PORT, such as 127.0.0.1:50051")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_setting_has_an_environment_variable_named_after_its_flag() {
        let command = CacheSettings::augment_args(clap::Command::new(""));
        let command = ServerSettings::augment_args(WorkSettings::augment_args(command));
        for setting in command.get_arguments() {
            let flag = setting.get_long().unwrap().to_uppercase().replace('-', "_");
            assert_eq!(setting.get_env(), Some(format!("TPUBRIDGE_{flag}").as_ref()));
        }
    }
}
