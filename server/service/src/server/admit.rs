//! Bounds on the calls in progress, in number and in bytes. Past one, a call is refused at once.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use axum::body::Body;
use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::Response;
use futures::StreamExt;
use http_body_util::BodyExt;
use prometheus_client::metrics::gauge::Gauge;
use tpubridge_diagnostic::{Result, error};
use tpubridge_grpc::status;

use crate::ServerSettings;
use crate::metrics::Metrics;

pub struct Limits {
    calls: Budget,
    bytes: Budget,
}

/// The gauge that Prometheus reads is also the account.
struct Budget {
    used: Gauge,
    limit: i64,
    flag: &'static str,
}

impl Limits {
    pub fn new(settings: &ServerSettings, metrics: &Metrics) -> Limits {
        let calls = Budget {
            used: metrics.requests_in_flight.clone(),
            limit: settings.max_requests.get().into(),
            flag: "--max-requests",
        };
        let bytes = Budget {
            used: metrics.bytes_in_flight.clone(),
            limit: settings.max_in_flight.as_u64().try_into().unwrap_or(i64::MAX),
            flag: "--max-in-flight",
        };
        Limits { calls, bytes }
    }
}

impl Budget {
    fn take(&self, amount: i64) -> Result<()> {
        let within = |used: i64| used.checked_add(amount).filter(|&sum| sum <= self.limit);
        self.used.inner().fetch_update(Relaxed, Relaxed, within).map(drop).map_err(|_| {
            error!(Overloaded, "the server is full")
                .help(format!("try again later, add servers, or raise the server's {}", self.flag))
        })
    }
}

/// One call's share of the limits, given back when its response has been sent.
pub struct Reservation {
    limits: Arc<Limits>,
    bytes: AtomicI64,
}

impl Reservation {
    /// Raises the share to `bytes`, if it is less.
    pub fn cover(&self, bytes: usize) -> Result<()> {
        let more = bytes as i64 - self.bytes.load(Relaxed);
        if more > 0 {
            self.limits.bytes.take(more)?;
            self.bytes.fetch_add(more, Relaxed);
        }
        Ok(())
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.limits.calls.used.dec();
        self.limits.bytes.used.dec_by(*self.bytes.get_mut());
    }
}

pub async fn admit(State(limits): State<Arc<Limits>>, request: Request, next: Next) -> Response {
    if let Err(full) = limits.calls.take(1) {
        return super::refusal(full);
    }
    let reservation = Arc::new(Reservation { limits, bytes: AtomicI64::new(0) });

    // Bytes count as they arrive, unless the handler has covered them in advance.
    let (charged, mut received) = (reservation.clone(), 0);
    let mut request = request.map(|body| {
        Body::from_stream(body.into_data_stream().map(move |data| {
            let data = data.map_err(|cause| tonic::Status::from_error(cause.into()))?;
            received += data.len();
            charged.cover(received).map(|()| data).map_err(status::encode)
        }))
    });
    request.extensions_mut().insert(reservation.clone());
    next.run(request).await.map(|body| {
        Body::new(body.map_frame(move |frame| {
            let _held = &reservation;
            frame
        }))
    })
}
