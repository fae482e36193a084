//! Traces, as a collector receives them.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use axum::body::Bytes;
use axum::http::HeaderMap;
use axum::routing::post;
use axum::{Json, Router};
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::trace::v1::{Span, status::StatusCode};
use parking_lot::Mutex;
use prost::Message;
use serde_json::{Value, json};

use crate::local::*;

const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";
const PARENT: &str = "b7ad6b7169203331";

/// Adds the spans that it is sent to `spans`.
fn collector(spans: &Arc<Mutex<Vec<Span>>>) -> Router {
    let received = spans.clone();
    let collect = async move |body: Bytes| {
        let resources = ExportTraceServiceRequest::decode(body)
            .unwrap()
            .resource_spans;
        received.lock().extend(
            resources
                .into_iter()
                .flat_map(|resource| resource.scope_spans)
                .flat_map(|scope| scope.spans),
        );
    };
    Router::new().route("/v1/traces", post(collect))
}

#[tokio::test]
async fn every_stage_continues_the_creators_trace_and_passes_it_on() {
    let (local, spans) = (Local::new().await, Arc::new(Mutex::new(Vec::<Span>::new())));
    let reflect =
        async |headers: HeaderMap| Json(headers["traceparent"].to_str().unwrap().to_owned());
    let url = serve(collector(&spans).route("/reflect", post(reflect))).await;
    let calls = json!([{"id": "exec", "exec": ["jq", "env.TRACEPARENT"]}, {"id": "http", "http": {"url": format!("{url}/reflect")}}]);
    local.write(
        "traced.yaml",
        json!({"id": "traced", "stages": [{"id": "nap", "sleep": "200ms"}, {"parallel": calls}]})
            .to_string(),
    );
    let mut dev = local.hostpool("dev -w traced.yaml -w workflows.yaml --listen 127.0.0.1:0");
    let dev = Daemon::start(dev.env("OTEL_EXPORTER_OTLP_ENDPOINT", &url)).await;

    let create = http()
        .post(format!("{}/v1/runs", dev.url))
        .header("traceparent", format!("00-{TRACE}-{PARENT}-01"));
    let created: Value = create
        .json(&json!({"workflow": "traced"}))
        .send()
        .await
        .unwrap()
        .json()
        .await
        .unwrap();
    let output = local
        .hostpool("run wait")
        .arg(created["runId"].as_str().unwrap())
        .json()
        .await["output"]
        .take();
    local.failed_run("boom").await;
    local
        .hostpool("run create echo --wait")
        .env("TRACEPARENT", format!("00-{TRACE}-{PARENT}-00"))
        .ok()
        .await;
    dev.stop().await;

    let spans = spans.lock();
    let (traced, others): (Vec<_>, Vec<_>) = spans
        .iter()
        .partition(|span| hex::encode(&span.trace_id) == TRACE);
    assert_eq!(
        traced
            .iter()
            .map(|span| &*span.name)
            .collect::<HashSet<_>>(),
        ["traced/nap", "traced/exec", "traced/http"].into()
    );
    assert!(
        traced
            .iter()
            .all(|span| hex::encode(&span.parent_span_id) == PARENT
                && span.attributes.iter().any(|pair| pair.key == "run"))
    );
    for stage in ["exec", "http"] {
        let span = traced
            .iter()
            .find(|span| span.name.ends_with(stage))
            .unwrap();
        assert_eq!(
            output[stage],
            format!("00-{TRACE}-{}-01", hex::encode(&span.span_id))
        );
    }

    // A run with no creator's trace has one of its own, and one whose creator's was not sampled has
    // none.
    let [first, second] = others[..] else {
        panic!("{others:?}")
    };
    assert_eq!(first.trace_id, second.trace_id);
    let status = second.status.as_ref().unwrap();
    assert!(
        status.code() == StatusCode::Error && status.message.contains("boom"),
        "{second:?}"
    );
}

#[tokio::test]
async fn traces_are_off_without_an_endpoint_and_a_wrong_one_is_refused() {
    let local = Local::new().await;
    local.write(
        "traced.yaml",
        "{id: traced, stages: [{id: exec, exec: [jq, env.TRACEPARENT]}]}",
    );
    let _worker = local.worker(&["-w", "traced.yaml"]).await;
    assert_eq!(
        local.hostpool("run create traced --wait").json().await["output"],
        json!(null)
    );
    local
        .hostpool("worker -w traced.yaml")
        .env("OTEL_EXPORTER_OTLP_ENDPOINT", "no url")
        .refuses(2, &["OTLP endpoint"])
        .await;
}

#[tokio::test]
async fn a_collector_that_refuses_traces_and_a_protocol_that_is_not_spoken_are_each_logged_once() {
    let local = Local::new().await;
    let requests = Arc::new(AtomicUsize::new(0));
    let counted = requests.clone();
    let refuse_thrice = async move || match counted.fetch_add(1, SeqCst) {
        0..3 => axum::http::StatusCode::UNAUTHORIZED,
        _ => axum::http::StatusCode::OK,
    };
    let url = serve(Router::new().fallback(refuse_thrice)).await;
    let mut worker = local.hostpool("worker -w workflows.yaml --listen 127.0.0.1:0");
    worker
        .env("OTEL_EXPORTER_OTLP_ENDPOINT", format!("{url}/hunter2"))
        .env("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")
        .env("OTEL_BSP_SCHEDULE_DELAY", "10");
    let mut worker = Daemon::start(&mut worker).await;
    until("the collector has taken a trace", async || {
        local.hostpool("run create echo --wait").given(b"").await;
        requests.load(SeqCst) > 3
    })
    .await;
    worker.prints("takes traces again").await;

    let printed = worker.stop().await;
    for text in [
        "does not take traces",
        "code: 401",
        "OTEL_EXPORTER_OTLP_PROTOCOL is",
    ] {
        assert_eq!(printed.matches(text).count(), 1, "{text}: {printed}");
    }
    assert!(!printed.contains("hunter2"), "{printed}");
}

#[tokio::test]
async fn traces_are_off_unless_otlp_is_among_the_exporters() {
    let local = Local::new().await;
    local.write(
        "traced.yaml",
        "{id: traced, stages: [{id: exec, exec: [jq, env.TRACEPARENT]}]}",
    );
    for (exporters, is_on, is_warned) in [
        ("none", false, false),
        ("zipkin", false, true),
        ("console, otlp", true, true),
    ] {
        let requests = Arc::new(AtomicUsize::new(0));
        let counted = requests.clone();
        let count = async move || _ = counted.fetch_add(1, SeqCst);
        let url = serve(Router::new().fallback(count)).await;
        let mut dev = local.hostpool("dev -w traced.yaml --listen 127.0.0.1:0");
        dev.env("OTEL_EXPORTER_OTLP_ENDPOINT", url)
            .env("OTEL_TRACES_EXPORTER", exporters);
        let dev = Daemon::start(&mut dev).await;
        let run = local.hostpool("run create traced --wait").json().await;
        let printed = dev.stop().await;

        assert_eq!(run["output"].is_string(), is_on, "{exporters}");
        assert_eq!(requests.load(SeqCst) > 0, is_on, "{exporters}");
        assert_eq!(printed.contains("has only otlp"), is_warned, "{printed}");
    }
}

#[tokio::test]
async fn a_childs_span_is_under_that_of_the_stage_that_called_it() {
    let (local, spans) = (Local::new().await, Arc::default());
    let url = serve(collector(&spans)).await;
    local.write(
        "parent.yaml",
        "{id: parent, stages: [{id: a, call: {workflow: echo}}]}",
    );
    let mut dev = local.hostpool("dev -w parent.yaml -w workflows.yaml --listen 127.0.0.1:0");
    let dev = Daemon::start(dev.env("OTEL_EXPORTER_OTLP_ENDPOINT", &url)).await;

    local.hostpool("run create parent --wait").ok().await;
    dev.stop().await;

    let spans = spans.lock();
    let child = spans
        .iter()
        .find(|span| span.name.starts_with("echo/"))
        .unwrap();
    let parent = spans
        .iter()
        .find(|span| span.span_id == child.parent_span_id)
        .unwrap();
    assert_eq!(
        (&*parent.name, &parent.trace_id),
        ("parent/a", &child.trace_id)
    );
}
