//! The time limit of a call. tonic's own stops at the response's headers, which `Stream` sends
//! before the work is done, and it reports CANCELLED.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::Response;
use bytes::Bytes;
use http_body::Frame;
use tokio::time::{Sleep, sleep};
use tpubridge_diagnostic::{Diagnostic, error};
use tpubridge_grpc::status;

/// Ours must expire before tonic's, which started just before.
const HEAD_START: Duration = Duration::from_millis(10);

pub async fn deadline(State(longest): State<Duration>, request: Request, next: Next) -> Response {
    let asked = request.headers().get("grpc-timeout").and_then(|text| parse(text.to_str().ok()?));
    let limit = asked.map_or(longest, |asked| asked.min(longest));
    let mut expiry = Box::pin(sleep(limit.saturating_sub(HEAD_START)));
    tokio::select! {
        response = next.run(request) => {
            response.map(|body| Body::new(Timed { body: Some(body), expiry, limit }))
        }
        () = &mut expiry => super::refusal(late(limit)),
    }
}

fn parse(timeout: &str) -> Option<Duration> {
    let (count, unit) = timeout.split_at_checked(timeout.len().checked_sub(1)?)?;
    let unit = match unit {
        "H" => Duration::from_secs(3600),
        "M" => Duration::from_secs(60),
        "S" => Duration::from_secs(1),
        "m" => Duration::from_millis(1),
        "u" => Duration::from_micros(1),
        "n" => Duration::from_nanos(1),
        _ => return None,
    };
    unit.checked_mul(count.parse().ok()?)
}

fn late(limit: Duration) -> Diagnostic {
    error!(TimedOut, "the call did not finish within {limit:?}")
        .help("raise the call's deadline, or the server's --request-timeout")
}

/// A response that ends with DEADLINE_EXCEEDED if it has not ended by `expiry`.
struct Timed {
    /// Dropping it stops the work behind it.
    body: Option<Body>,
    expiry: Pin<Box<Sleep>>,
    limit: Duration,
}

impl http_body::Body for Timed {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        let Some(body) = &mut self.body else { return Poll::Ready(None) };
        let frame = Pin::new(body).poll_frame(cx);
        if frame.is_ready() || self.expiry.as_mut().poll(cx).is_pending() {
            return frame;
        }
        self.body = None;
        let mut trailers = http::HeaderMap::new();
        let written = status::encode(late(self.limit)).add_header(&mut trailers);
        Poll::Ready(Some(written.map(|()| Frame::trailers(trailers)).map_err(axum::Error::new)))
    }

    fn is_end_stream(&self) -> bool {
        self.body.as_ref().is_none_or(Body::is_end_stream)
    }
}
