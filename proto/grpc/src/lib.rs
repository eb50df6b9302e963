//! What both ends of `tpubridge.v1` share: the gRPC stubs, chunking and error statuses.

pub mod chunks;
pub mod status;

use std::sync::Arc;

use tokio::sync::mpsc::UnboundedSender;
use tpubridge_diagnostic::Diagnostics;
use tpubridge_proto::v1;

include!(concat!(env!("OUT_DIR"), "/tpubridge.v1.rs"));

/// The service without a transport. The gRPC server and the in-process client both call this.
#[tonic::async_trait]
pub trait Handler: Send + Sync {
    /// Answers one call. Dropping the future cancels it.
    async fn handle(
        self: Arc<Self>,
        call: v1::Call,
        progress: UnboundedSender<v1::Progress>,
    ) -> Result<v1::Reply, Diagnostics>;
}
