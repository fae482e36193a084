//! Puts each stage's span in its run's trace.

use std::collections::HashMap;
use std::fmt::Display;

use opentelemetry::Context;
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{Status, TraceContextExt};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use sha2::{Digest, Sha256};
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;

use super::exporter;
use crate::model::{Failure, RunId};

const TRACEPARENT: &str = "traceparent";

/// Names `span`, and puts it in its creator's trace. A run that has none gets one of its own, made
/// from its id.
pub(super) fn join(span: &Span, run_id: RunId, traceparent: Option<&str>, name: impl Display) {
    if !exporter::is_on() {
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

#[cfg(feature = "yaml")]
pub(super) fn traceparent() -> Option<String> {
    let mut headers = HashMap::new();
    TraceContextPropagator::new().inject_context(&Span::current().context(), &mut headers);
    headers.remove(TRACEPARENT)
}
