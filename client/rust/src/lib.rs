//! The Rust client of tpubridge.
//!
//! A [`Client`] talks to a server or to a service in its own process. Either way, a refusal is a
//! list of [`Diagnostics`], and dropping a call's future cancels the call.

pub mod bundle;
mod remote;

use std::sync::Arc;

pub use remote::Options;
use remote::Remote;
use tokio::sync::mpsc;
use tpubridge_diagnostic::error;
pub use tpubridge_diagnostic::{Code, Diagnostic, Diagnostics};
use tpubridge_grpc::Handler;
pub use tpubridge_proto::v1;
use v1::{call::Request, reply::Response};

/// A connection to the service. Clones share it.
#[derive(Clone)]
pub struct Client(Arc<dyn Handler>);

impl Client {
    /// A client of the server at `address`: `host:port`, `http://host:port` or `https://host:port`.
    /// It connects at the first call.
    pub fn remote(address: &str, options: Options) -> Result<Client, Diagnostics> {
        Ok(Client(Arc::new(Remote::new(address, options)?)))
    }

    /// A client of a service in this process.
    pub fn in_process(service: Arc<dyn Handler>) -> Client {
        Client(service)
    }

    /// Lowers and compiles a program. A stage may be reported again after a retry.
    pub async fn compile(
        &self,
        request: v1::CompileRequest,
        on_progress: impl FnMut(v1::Progress),
    ) -> Result<v1::CompileResponse, Diagnostics> {
        match self.call(Request::Compile(request), on_progress).await? {
            Some(Response::Compile(response)) => Ok(response),
            _ => Err(mismatched()),
        }
    }

    /// Lowers a program to HLO.
    pub async fn lower(&self, request: v1::LowerRequest) -> Result<v1::LowerResponse, Diagnostics> {
        match self.call(Request::Lower(request), drop).await? {
            Some(Response::Lower(response)) => Ok(response),
            _ => Err(mismatched()),
        }
    }

    /// Lists a program's problems. An error means that the check itself could not be done.
    pub async fn check(&self, request: v1::CheckRequest) -> Result<v1::CheckResponse, Diagnostics> {
        match self.call(Request::Check(request), drop).await? {
            Some(Response::Check(response)) => Ok(response),
            _ => Err(mismatched()),
        }
    }

    /// Lists the hardware and compilers that requests can name.
    pub async fn list_targets(&self) -> Result<v1::ListTargetsResponse, Diagnostics> {
        match self.call(Request::ListTargets(v1::ListTargetsRequest {}), drop).await? {
            Some(Response::ListTargets(response)) => Ok(response),
            _ => Err(mismatched()),
        }
    }

    /// Fetches an executable from the cache by its `key`.
    pub async fn fetch_executable(&self, key: &str) -> Result<v1::Executable, Diagnostics> {
        let request = v1::FetchExecutableRequest { key: key.to_owned() };
        match self.call(Request::FetchExecutable(request), drop).await? {
            Some(Response::FetchExecutable(response)) => response.executable.ok_or_else(mismatched),
            _ => Err(mismatched()),
        }
    }

    async fn call(
        &self,
        request: Request,
        mut on_progress: impl FnMut(v1::Progress),
    ) -> Result<Option<Response>, Diagnostics> {
        let (sender, mut receiver) = mpsc::unbounded_channel();
        let reply = self.0.clone().handle(v1::Call { request: Some(request) }, sender);
        let report = async {
            while let Some(progress) = receiver.recv().await {
                on_progress(progress);
            }
        };
        Ok(tokio::join!(reply, report).0?.response)
    }
}

fn mismatched() -> Diagnostics {
    error!(Internal, "the server's reply does not match the call").into()
}
