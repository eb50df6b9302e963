//! The gRPC methods: messages in, the service, messages out.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use bytesize::ByteSize;
use futures::stream::{self, BoxStream, StreamExt};
use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};
use prost::{DecodeError, Message};
use tokio::sync::mpsc::unbounded_channel;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tokio_util::task::AbortOnDropHandle;
use tonic::{Request, Response, Status, Streaming};
use tpubridge_diagnostic::{Diagnostics, Result, ensure, error};
use tpubridge_grpc::bridge_service_server::BridgeService;
use tpubridge_grpc::{Handler, chunks, status};
use tpubridge_proto::v1::{self, stream_response::Event};
use tracing::Instrument;

use super::admit::Reservation;
use crate::Service;

/// The size of a unary request or a chunk. tonic refuses a larger one by its header.
pub const MAX_MESSAGE_BYTES: usize = 4 << 20;
const MAX_UNARY_RESPONSE: ByteSize = ByteSize::mib(64);
/// The size of a request apart from its model. Decoding can make that part 70 times as large.
const MAX_STRUCTURE: ByteSize = ByteSize::mib(16);
/// An upload that stalls for this long gives up the bytes reserved for it.
const MAX_STALL: Duration = Duration::from_secs(60);

type Answer<T> = Result<Response<T>, Status>;

pub struct Rpc {
    pub service: Arc<Service>,
    pub max_request_size: ByteSize,
}

#[tonic::async_trait]
impl BridgeService for Rpc {
    async fn compile(&self, request: Request<v1::CompileRequest>) -> Answer<v1::CompileResponse> {
        unary(request, |request| self.service.compile(request, unbounded_channel().0)).await
    }

    async fn lower(&self, request: Request<v1::LowerRequest>) -> Answer<v1::LowerResponse> {
        unary(request, |request| self.service.lower(request)).await
    }

    async fn check(&self, request: Request<v1::CheckRequest>) -> Answer<v1::CheckResponse> {
        unary(request, |request| self.service.check(request)).await
    }

    async fn list_targets(
        &self,
        _: Request<v1::ListTargetsRequest>,
    ) -> Answer<v1::ListTargetsResponse> {
        Ok(Response::new(self.service.list_targets()))
    }

    async fn fetch_executable(
        &self,
        request: Request<v1::FetchExecutableRequest>,
    ) -> Answer<v1::FetchExecutableResponse> {
        unary(
            request,
            |request| async move { Ok(self.service.fetch_executable(&request.key).await?) },
        )
        .await
    }

    type StreamStream = BoxStream<'static, Result<v1::StreamResponse, Status>>;

    async fn stream(
        &self,
        request: Request<Streaming<v1::StreamRequest>>,
    ) -> Answer<Self::StreamStream> {
        let reservation = reservation(&request);
        let call = self.receive(request.into_inner(), &reservation).await?;
        let call = decode_call(call).map_err(status::encode)?;

        // The work is a task, so that it does not wait for a client that is slow to read. It stops
        // when the response is dropped.
        let (sender, progress) = unbounded_channel();
        let work = tokio::spawn(self.service.clone().handle(call, sender).in_current_span());
        let ending = stream::once(AbortOnDropHandle::new(work)).flat_map(|outcome| {
            let panicked = |cause| Err(error!(Internal, "the server failed: {cause}").into());
            stream::iter(last_events(outcome.unwrap_or_else(panicked)))
        });
        let progress = UnboundedReceiverStream::new(progress).map(Event::Progress).map(Ok);
        let wrap = |event| v1::StreamResponse { event: Some(event) };
        Ok(Response::new(progress.chain(ending).map(move |event| event.map(wrap)).boxed()))
    }
}

impl Rpc {
    /// Gathers a serialized `Call`. Its size is judged by what the first chunk announces.
    async fn receive(
        &self,
        mut upload: Streaming<v1::StreamRequest>,
        reservation: &Reservation,
    ) -> Result<Bytes, Status> {
        let mut assembler = chunks::Assembler::default();
        loop {
            let stalled = |_| status::encode(error!(TimedOut, "the upload stalled"));
            let message =
                tokio::time::timeout(MAX_STALL, upload.message()).await.map_err(stalled)??;
            let chunk = message.and_then(|message| message.chunk).ok_or_else(|| {
                status::encode(error!(BadRequest, "the chunks end before the call does"))
            })?;
            let (size, limit) = (ByteSize(chunk.total_bytes), self.max_request_size);
            if size > limit {
                let large =
                    error!(LimitExceeded, "the request is {size}, and the limit is {limit}");
                let help = "keep weights in variables, or raise the server's --max-request-size";
                return Err(status::encode(large.help(help)));
            }
            reservation.cover(size.as_u64() as usize).map_err(status::encode)?;
            if let Some(call) = assembler.push(&chunk).map_err(status::encode)? {
                return Ok(call);
            }
        }
    }
}

async fn unary<T, R: Message, F: Future<Output = Result<R, Diagnostics>>>(
    request: Request<T>,
    answer: impl FnOnce(T) -> F,
) -> Answer<R> {
    let reservation = reservation(&request);
    let response = answer(request.into_inner()).await.map_err(status::encode)?;
    let size = ByteSize(response.encoded_len() as u64);
    if size > MAX_UNARY_RESPONSE {
        let large = error!(LimitExceeded, "the response is {size}, too large for a unary call");
        return Err(status::encode(large.help("make the same call through `Stream`")));
    }
    // Unlike chunks, a unary response is a copy of the executable.
    reservation.cover(size.as_u64() as usize).map_err(status::encode)?;
    Ok(Response::new(response))
}

fn reservation<T>(request: &Request<T>) -> Arc<Reservation> {
    request.extensions().get().cloned().expect("every call has passed the admission layer")
}

fn last_events(outcome: Result<v1::Reply, Diagnostics>) -> Vec<Result<Event, Status>> {
    match outcome {
        Ok(reply) => chunks::split_reply(reply).into_iter().map(Event::Chunk).map(Ok).collect(),
        Err(problems) => {
            vec![Ok(Event::Diagnostics(problems.clone().into())), Err(status::encode(problems))]
        }
    }
}

fn decode_call(call: Bytes) -> Result<v1::Call> {
    let malformed = |cause| error!(BadRequest, "the chunks do not make a `Call`: {cause}");
    // In every request that has one, the model is field 1 of the program, which is field 1.
    let model = bytes_at(&call, &[None, Some(1), Some(1)]).map_err(malformed)?;
    let rest = ByteSize((call.len() - model) as u64);
    ensure!(
        rest <= MAX_STRUCTURE,
        LimitExceeded,
        "apart from its model the request is {rest}, and the limit is {MAX_STRUCTURE}"
    );
    v1::Call::decode(call).map_err(malformed)
}

/// The size of the fields of `message` at `path`, in which `None` stands for any number.
fn bytes_at(mut message: &[u8], path: &[Option<u32>]) -> Result<usize, DecodeError> {
    let Some((wanted, deeper)) = path.split_first() else { return Ok(message.len()) };
    let mut found = 0;
    while !message.is_empty() {
        let (field, wire_type) = decode_key(&mut message)?;
        let mut value = message;
        skip_field(wire_type, field, &mut message, DecodeContext::default())?;
        if wire_type == WireType::LengthDelimited && wanted.is_none_or(|wanted| wanted == field) {
            let length = decode_varint(&mut value)? as usize;
            // What is not a message here is not a model either.
            found += bytes_at(&value[..length], deeper).unwrap_or(0);
        }
    }
    Ok(found)
}
