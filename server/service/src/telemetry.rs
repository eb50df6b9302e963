//! JSON logs on standard error, and OpenTelemetry traces.

use opentelemetry::propagation::{Extractor, TextMapPropagator};
use opentelemetry::trace::TracerProvider;
use opentelemetry_otlp::{SpanExporter, WithExportConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::SdkTracerProvider;
use tpubridge_diagnostic::{Result, error};
use tracing::{Level, Span};
use tracing_opentelemetry::OpenTelemetrySpanExt;
use tracing_subscriber::filter::{Targets, filter_fn};
use tracing_subscriber::prelude::*;

use crate::ServerSettings;

/// Sets up the process's logs and traces. Shut the result down to send the last spans.
pub fn start(settings: &ServerSettings) -> Result<Option<SdkTracerProvider>> {
    // Libraries are kept to warnings: below that they print headers, and so tokens. Our own spans
    // pass at any level, as they hold the request's id.
    let level = settings.log_level;
    let logged = filter_fn(move |item| match item.target().starts_with("tpubridge") {
        true => item.is_span() || *item.level() <= level,
        false => *item.level() <= level.min(Level::WARN),
    });
    let logs = tracing_subscriber::fmt::layer().json().flatten_event(true).with_current_span(false);
    let provider = settings.otlp_endpoint.as_deref().map(tracer_provider).transpose()?;
    let traces = provider.as_ref().map(|provider| {
        let traced = Targets::new().with_target("tpubridge", Level::INFO);
        tracing_opentelemetry::layer().with_tracer(provider.tracer("tpubridge")).with_filter(traced)
    });
    tracing_subscriber::registry()
        .with(logs.with_writer(std::io::stderr).with_filter(logged))
        .with(traces)
        .try_init()
        .map_err(|cause| error!(Internal, "logging can't be set up: {cause}"))?;
    Ok(provider)
}

fn tracer_provider(endpoint: &str) -> Result<SdkTracerProvider> {
    let exporter = SpanExporter::builder().with_tonic().with_endpoint(endpoint).build();
    let exporter =
        exporter.map_err(|cause| error!(BadRequest, "--otlp-endpoint can't be used: {cause}"))?;
    let resource = Resource::builder().with_service_name("tpubridge").build();
    Ok(SdkTracerProvider::builder().with_batch_exporter(exporter).with_resource(resource).build())
}

/// Puts `span` in the caller's trace, if its `traceparent` header names one.
pub fn join_trace(span: &Span, headers: &http::HeaderMap) {
    struct Headers<'a>(&'a http::HeaderMap);

    impl Extractor for Headers<'_> {
        fn get(&self, name: &str) -> Option<&str> {
            self.0.get(name)?.to_str().ok()
        }

        fn keys(&self) -> Vec<&str> {
            self.0.keys().map(http::HeaderName::as_str).collect()
        }
    }

    // This fails only when traces are off.
    _ = span.set_parent(TraceContextPropagator::new().extract(&Headers(headers)));
}
