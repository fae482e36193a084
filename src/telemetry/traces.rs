//! OpenTelemetry traces over OTLP, set up by the standard `OTEL_*` variables.

use std::collections::HashMap;
use std::fmt::Display;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use opentelemetry::Context;
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{Status, TraceContextExt, TracerProvider};
use opentelemetry_otlp::{
    OTEL_EXPORTER_OTLP_ENDPOINT, OTEL_EXPORTER_OTLP_TRACES_ENDPOINT, SpanExporter,
};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::SdkTracerProvider;
use sha2::{Digest, Sha256};
use tracing::{Span, Subscriber};
use tracing_opentelemetry::OpenTelemetrySpanExt;
use tracing_subscriber::Layer;
use tracing_subscriber::registry::LookupSpan;

use crate::model::{Failure, RunId};
use crate::{Error, Result};

const TRACEPARENT: &str = "traceparent";
/// Short, because a collector that is down must not hold up a pod's exit.
const LAST_EXPORT: Duration = Duration::from_secs(2);

/// Spares each stage the work of making a context that nothing would use.
static IS_ON: AtomicBool = AtomicBool::new(false);

pub(super) struct Exporter(SdkTracerProvider);

impl Exporter {
    /// There is one only if an endpoint is set.
    pub fn from_env() -> Result<Option<Self>> {
        let given = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        let is_disabled =
            given("OTEL_SDK_DISABLED").is_some_and(|value| value.eq_ignore_ascii_case("true"));
        let endpoint = given(OTEL_EXPORTER_OTLP_TRACES_ENDPOINT)
            .or_else(|| given(OTEL_EXPORTER_OTLP_ENDPOINT));
        let Some(endpoint) = endpoint.filter(|_| !is_disabled) else {
            return Ok(None);
        };
        // Left to itself, the exporter would quietly use its default endpoint instead.
        if !url::Url::parse(&endpoint).is_ok_and(|url| ["http", "https"].contains(&url.scheme())) {
            return Err(Error::invalid_config(
                "the OTLP endpoint must be an http:// or https:// URL",
            ));
        }
        let exporter = SpanExporter::builder().with_http().build();
        let exporter = exporter
            .map_err(|error| Error::invalid_config(format!("cannot export traces: {error}")))?;
        let resource = Resource::builder()
            .with_service_name(given("OTEL_SERVICE_NAME").unwrap_or("hostpool".into()))
            .build();
        IS_ON.store(true, Relaxed);
        Ok(Some(Self(
            SdkTracerProvider::builder()
                .with_resource(resource)
                .with_batch_exporter(exporter)
                .build(),
        )))
    }

    pub fn layer<S: Subscriber + for<'a> LookupSpan<'a>>(&self) -> impl Layer<S> + use<S> {
        let layer = tracing_opentelemetry::layer().with_tracer(self.0.tracer("hostpool"));
        layer
            .with_location(false)
            .with_threads(false)
            .with_target(false)
            .with_tracked_inactivity(false)
    }
}

impl Drop for Exporter {
    fn drop(&mut self) {
        if self.0.shutdown_with_timeout(LAST_EXPORT).is_err() {
            tracing::warn!("could not export the last traces");
        }
    }
}

/// Names `span`, and puts it in its creator's trace. A run that has none gets one of its own, made from its id.
pub(super) fn join(span: &Span, run_id: RunId, traceparent: Option<&str>, name: impl Display) {
    if !IS_ON.load(Relaxed) {
        return;
    }
    let parse = |text: &str| {
        let headers = HashMap::from([(TRACEPARENT.to_owned(), text.to_owned())]);
        Some(TraceContextPropagator::new().extract_with_context(&Context::new(), &headers))
            .filter(Context::has_active_span)
    };
    let of_the_run = || {
        // Hashed, because samplers take a trace's id to be random.
        let hash = hex::encode(Sha256::digest(run_id.0));
        parse(&format!("00-{}-{}-01", &hash[..32], &hash[32..48]))
    };
    if span
        .set_parent(
            traceparent
                .and_then(parse)
                .or_else(of_the_run)
                .unwrap_or_default(),
        )
        .is_ok()
    {
        span.context().span().update_name(name.to_string());
    }
}

pub(super) fn fail(failure: &Failure) {
    Span::current().set_status(Status::error(failure.to_string()));
}

pub(super) fn traceparent() -> Option<String> {
    let mut headers = HashMap::new();
    TraceContextPropagator::new().inject_context(&Span::current().context(), &mut headers);
    headers.remove(TRACEPARENT)
}
