//! Traces, as a collector receives them.

use std::collections::HashSet;
use std::sync::Arc;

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

#[tokio::test]
async fn every_stage_continues_the_creators_trace_and_passes_it_on() {
    let (local, spans) = (Local::new().await, Arc::new(Mutex::new(Vec::<Span>::new())));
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
    let reflect =
        async |headers: HeaderMap| Json(headers["traceparent"].to_str().unwrap().to_owned());
    let url = serve(
        Router::new()
            .route("/v1/traces", post(collect))
            .route("/reflect", post(reflect)),
    )
    .await;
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

    // A run with no creator's trace has one of its own, and one whose creator's was not sampled has none.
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
