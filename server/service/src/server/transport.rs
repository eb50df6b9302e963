//! Sockets, HTTP/2 and TLS.

use std::error::Error;
use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use tonic::transport::server::TcpIncoming;
use tonic::transport::{Certificate, Identity, Server, ServerTlsConfig};
use tpubridge_diagnostic::{Diagnostic, Result, error};

use crate::ServerSettings;

pub const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Pems {
    pub certificate: String,
    pub key: String,
    pub client_authorities: Option<String>,
}

impl Pems {
    /// `None` with no TLS.
    pub fn read(settings: &ServerSettings) -> Result<Option<Pems>> {
        let (Some(certificate), Some(key)) = (&settings.tls_cert, &settings.tls_key) else {
            return Ok(None);
        };
        let client_authorities = settings.tls_client_ca.as_deref().map(read_text).transpose()?;
        Ok(Some(Pems {
            certificate: read_text(certificate)?,
            key: read_text(key)?,
            client_authorities,
        }))
    }
}

pub fn server(settings: &ServerSettings, pems: Option<&Pems>) -> Result<Server> {
    let server = Server::builder()
        .max_connection_age(settings.max_connection_age)
        // Finds clients that have vanished, whose work can then stop.
        .http2_keepalive_interval(Some(Duration::from_secs(60)))
        .http2_keepalive_timeout(Some(Duration::from_secs(60)))
        .initial_stream_window_size(4 << 20)
        .initial_connection_window_size(4 << 20)
        // A frame is read whole, and then copied. Small ones share a buffer that needs no new pages.
        .max_frame_size(64 << 10);
    let Some(pems) = pems else { return Ok(server) };
    let identity = Identity::from_pem(&pems.certificate, &pems.key);
    let mut tls = ServerTlsConfig::new().identity(identity).timeout(HANDSHAKE_TIMEOUT);
    if let Some(authorities) = &pems.client_authorities {
        tls = tls.client_ca_root(Certificate::from_pem(authorities));
    }
    server.tls_config(tls).map_err(|cause| unusable_tls(&cause))
}

pub fn unusable_tls(cause: &dyn Error) -> Diagnostic {
    error!(BadFile, "TLS can't be set up: {}", cause.source().unwrap_or(cause))
        .help("give --tls-cert, its --tls-key, and any --tls-client-ca in PEM")
}

pub fn bind(address: SocketAddr, flag: &str) -> Result<(TcpIncoming, SocketAddr)> {
    let taken = |cause| {
        error!(BadRequest, "the server can't listen on {address}: {cause}")
            .help(format!("give {flag} another address"))
    };
    let incoming = TcpIncoming::bind(address).map_err(taken)?.with_nodelay(Some(true));
    let address = incoming.local_addr().map_err(taken)?;
    Ok((incoming, address))
}

/// Reads a certificate, a key or a list of tokens.
pub fn read_text(path: &Path) -> Result<String> {
    std::fs::read_to_string(path).map_err(|cause| {
        error!(BadFile, "the file can't be read as text: {cause}")
            .in_file(path.display().to_string())
    })
}
