//! A backlog of large events, and a worker with little memory.

use std::collections::HashMap;
use std::sync::Arc;

use axum::extract::DefaultBodyLimit;
use axum::{Json, Router, routing::post};
use parking_lot::Mutex;
use serde::Deserialize;

use crate::api::memory_cap::MemoryCap;
use crate::local::*;

const WORKFLOWS: usize = 25;

#[derive(Deserialize)]
struct Received {
    workflow: String,
    subject: String,
    sequence: String,
}

/// SQL that gives each workflow this many runs in the outbox and as many in holds, each with four
/// events of 10 KB. They compress well, so their stored size is no guide.
fn fill(runs: usize) -> String {
    format!(
        "SET search_path = hostpool;
         CREATE TEMP TABLE line AS
           SELECT workflow, format('workflow.completed 0 %s {{\"output\":\"%s\"}}', id, repeat('x', 10000)) AS text
           FROM definition;
         INSERT INTO outbox (workflow, size, run_ids, sequences, events)
           SELECT workflow, 4, ARRAY[gen_random_uuid()], '{{4}}', ARRAY[concat_ws(E'\\n', text, text, text, text)]
           FROM line, generate_series(1, {runs}) ORDER BY workflow;
         INSERT INTO event_hold (run_id, workflow, failures, retry_at, oldest_at)
           SELECT gen_random_uuid(), workflow, 1, clock(), clock() FROM line, generate_series(1, {runs});
         INSERT INTO held_event (run_id, sequence, event)
           SELECT run_id, n, text FROM event_hold JOIN line USING (workflow), generate_series(1, 4) n"
    )
}

/// Set `BACKLOG_EVENTS` for a longer backlog.
#[tokio::test(flavor = "multi_thread")]
async fn a_backlog_of_large_events_is_delivered_within_256_mib_and_no_workflow_starves() {
    let total = std::env::var("BACKLOG_EVENTS").map_or(16_000, |count| count.parse().unwrap());
    let local = Local::new().await;
    let files: Vec<_> = (0..WORKFLOWS)
        .map(|n| format!("{{id: w{n}, stages: [{{id: a, exec: [cat]}}]}}"))
        .collect();
    local.write("workflows.yaml", files.join("\n---\n"));
    let received = Arc::new(Mutex::new(vec![]));
    let taken = received.clone();
    let receive = async move |Json(events): Json<Vec<Received>>| taken.lock().extend(events);
    let router = Router::new().route("/", post(receive));
    let url = serve(router.layer(DefaultBodyLimit::disable())).await;
    local.worker(&["--event-sink", &url]).await.stop().await;
    local.psql(&[&fill(total / WORKFLOWS / 8)]).ok().await;

    let cap = MemoryCap::new(256);
    let words = format!("worker -w workflows.yaml --event-sink {url}");
    let worker = Daemon::spawn(&mut cap.wrap(&local.hostpool(&words)));
    for tenth in 1..=10 {
        until("more events", async || {
            assert!(!cap.was_killed());
            received.lock().len() >= total * tenth / 10
        })
        .await;
    }
    cap.assert_kept();
    worker.stop().await;

    let received = received.lock();
    assert_eq!(received.len(), total);
    let mut last = HashMap::new();
    for event in received.iter() {
        let sequence: u32 = event.sequence.parse().unwrap();
        assert_eq!(
            last.insert(&event.subject, sequence).unwrap_or(0) + 1,
            sequence
        );
    }
    for n in 0..WORKFLOWS {
        let early = &received[..total / 4];
        assert!(early.iter().any(|event| event.workflow == format!("w{n}")));
    }
}
