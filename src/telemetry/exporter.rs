//! Sends traces over OTLP, as the standard `OTEL_*` variables say.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use opentelemetry::trace::TracerProvider;
use opentelemetry_otlp::{
    OTEL_EXPORTER_OTLP_ENDPOINT, OTEL_EXPORTER_OTLP_PROTOCOL, OTEL_EXPORTER_OTLP_TRACES_ENDPOINT,
    OTEL_EXPORTER_OTLP_TRACES_PROTOCOL,
};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::{OTelSdkError, OTelSdkResult};
use opentelemetry_sdk::trace::{SdkTracerProvider, SpanData, SpanExporter};
use tracing::Subscriber;
use tracing_subscriber::Layer;
use tracing_subscriber::registry::LookupSpan;

use crate::{Error, Reason, Result};

/// Short, because a collector that is down must not hold up a pod's exit.
const LAST_EXPORT: Duration = Duration::from_secs(2);

static IS_ON: AtomicBool = AtomicBool::new(false);

/// Spares each stage the work of making a context that nothing would use.
pub(super) fn is_on() -> bool {
    IS_ON.load(Relaxed)
}

fn setting(name: &str) -> Option<String> {
    let value = std::env::var(name).ok()?;
    Some(value.trim().to_owned()).filter(|value| !value.is_empty())
}

/// The list in `OTEL_TRACES_EXPORTER`.
fn exporters() -> Vec<String> {
    if setting("OTEL_SDK_DISABLED").is_some_and(|value| value.eq_ignore_ascii_case("true")) {
        return vec![];
    }
    let list = setting("OTEL_TRACES_EXPORTER").unwrap_or("otlp".into());
    list.split(',')
        .map(|name| name.trim().to_lowercase())
        .collect()
}

/// For when there is a log to warn in, which is only after the exporter has been made.
pub(super) fn warn_of_ignored_settings() {
    for name in exporters() {
        if name != "otlp" && name != "none" {
            tracing::warn!("OTEL_TRACES_EXPORTER has {name:?}, but hostpool has only otlp");
        }
    }
    let protocol = [
        OTEL_EXPORTER_OTLP_TRACES_PROTOCOL,
        OTEL_EXPORTER_OTLP_PROTOCOL,
    ]
    .into_iter()
    .find_map(|variable| Some((variable, setting(variable)?)));
    if let Some((variable, protocol)) = protocol
        && is_on()
        && !protocol.eq_ignore_ascii_case("http/protobuf")
    {
        tracing::warn!(
            "{variable} is {protocol:?}, but hostpool sends traces only as http/protobuf: \
             the endpoint must be the collector's HTTP port, which is usually 4318"
        );
    }
}

pub(super) struct Exporter(SdkTracerProvider);

impl Exporter {
    /// There is one only if an endpoint is set.
    pub fn from_env() -> Result<Option<Self>> {
        let endpoint = setting(OTEL_EXPORTER_OTLP_TRACES_ENDPOINT)
            .or_else(|| setting(OTEL_EXPORTER_OTLP_ENDPOINT));
        let is_wanted = exporters().iter().any(|name| name == "otlp");
        let Some(endpoint) = endpoint.filter(|_| is_wanted) else {
            return Ok(None);
        };
        // Left to itself, the exporter would quietly use its default endpoint instead.
        let endpoint = url::Url::parse(&endpoint)
            .ok()
            .filter(|url| ["http", "https"].contains(&url.scheme()))
            .ok_or_else(|| {
                Error::invalid_config("the OTLP endpoint must be an http:// or https:// URL")
            })?;
        let otlp = opentelemetry_otlp::SpanExporter::builder()
            .with_http()
            .build();
        let otlp = otlp.map_err(|error| {
            Error::invalid_config(Reason::caused_by(
                format!("cannot export traces: {error}"),
                error,
            ))
        })?;
        let exporter = Reporting {
            otlp,
            collector: endpoint.origin().ascii_serialization(),
            is_failing: AtomicBool::new(false),
        };
        let resource = Resource::builder()
            .with_service_name(setting("OTEL_SERVICE_NAME").unwrap_or("hostpool".into()))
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
        // An export that fails in time has been reported already.
        if let Err(OTelSdkError::Timeout(_)) = self.0.shutdown_with_timeout(LAST_EXPORT) {
            tracing::warn!("could not export the last traces");
        }
    }
}

/// Logs when exports begin to fail, and when they work again.
#[derive(Debug)]
struct Reporting {
    otlp: opentelemetry_otlp::SpanExporter,
    /// Without the rest of its URL, which may hold a credential.
    collector: String,
    is_failing: AtomicBool,
}

impl SpanExporter for Reporting {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let outcome = self.otlp.export(batch).await;
        let was_failing = self.is_failing.swap(outcome.is_err(), Relaxed);
        let collector = &self.collector;
        match &outcome {
            Err(error) if !was_failing => {
                tracing::warn!(collector, %error, "the collector does not take traces");
            }
            Ok(()) if was_failing => tracing::info!(collector, "the collector takes traces again"),
            _ => {}
        }
        outcome
    }

    fn shutdown_with_timeout(&self, timeout: Duration) -> OTelSdkResult {
        self.otlp.shutdown_with_timeout(timeout)
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.otlp.set_resource(resource);
    }
}
