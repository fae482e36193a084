//! Webhooks that are busy, broken, or take no batches.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::{Json, Router, routing::post};
use hostpool::{Host, HostOptions, SinkError, SinkStatus};
use parking_lot::Mutex;
use serde_json::Value;

use crate::engine::support::*;

async fn receiver(answer: impl Fn(&str, Value) -> Response + Send + Sync + 'static) -> String {
    let answer = Arc::new(answer);
    let receive = async move |headers: HeaderMap, Json(body): Json<Value>| {
        answer(headers["content-type"].to_str().unwrap(), body)
    };
    serve(Router::new().route("/", post(receive))).await
}

async fn host_with(world: &World, url: &str, options: HostOptions) -> Host {
    let builder = world.builder(&[&chain([pass("a")])], options);
    start(builder.event_sink_url(url, None)).await
}

async fn all_are_delivered(world: &World) {
    until("every event", async || {
        world.count("job").await == 0
            && world.client().event_backlogs().await.unwrap()[0].undelivered == 0
    })
    .await;
}

#[tokio::test]
async fn every_host_obeys_retry_after_for_new_events_too() {
    for status in [
        StatusCode::TOO_MANY_REQUESTS,
        StatusCode::SERVICE_UNAVAILABLE,
    ] {
        let world = World::new().await;
        let times = Arc::new(Mutex::new(vec![]));
        let seen = times.clone();
        let url = receiver(move |_, _| {
            let mut seen = seen.lock();
            seen.push(Instant::now());
            match seen.len() {
                1 => (status, [("retry-after", "2")]).into_response(),
                _ => StatusCode::OK.into_response(),
            }
        })
        .await;
        let _one = host_with(&world, &url, brisk()).await;
        let _other = host_with(&world, &url, brisk()).await;
        world.create(0).await;
        until("the first request", async || !times.lock().is_empty()).await;
        world.create_many(5).await;
        all_are_delivered(&world).await;
        let times = times.lock();
        assert!(times[1] - times[0] >= Duration::from_secs(2));
    }
}

#[tokio::test]
async fn a_pause_outlasts_its_host_but_does_not_bind_another_sink() {
    let world = World::new().await;
    let host = async |sink: &Recorder| {
        let builder = world.builder(&[&chain([pass("a")])], brisk());
        start(builder.event_sink(sink.clone())).await
    };
    let busy = Recorder::default();
    let first = host(&busy).await;
    busy.object(|_| {
        Some(SinkError::Busy {
            reason: "later".into(),
            retry_after: HOUR,
        })
    });
    world.create(0).await;
    until("a hold", async || world.count("event_hold").await == 1).await;
    busy.recover();
    first.stop().await;

    let second = host(&busy).await;
    world.output(world.create(0).await).await;
    ticks_pass(&second).await;
    assert!(busy.events().is_empty());

    let mut other = Recorder::default();
    other.name = "other";
    let _third = host(&other).await;
    other.gets(1, "workflow.completed").await;
}

#[tokio::test]
async fn a_receiver_that_takes_no_batches_gets_one_event_a_request() {
    for (suffix, refusal) in [
        ("", StatusCode::UNSUPPORTED_MEDIA_TYPE),
        ("#single", StatusCode::BAD_REQUEST),
    ] {
        let world = World::new().await;
        let events = Arc::new(Mutex::new(vec![]));
        let taken = events.clone();
        let url = receiver(move |content_type, event| {
            if !content_type.starts_with("application/cloudevents+json") {
                return refusal.into_response();
            }
            taken.lock().push(event);
            StatusCode::ACCEPTED.into_response()
        })
        .await;
        let host = host_with(&world, &(url + suffix), brisk()).await;
        let healthy_since = host.stats().event_sink.since;
        let ids = world.create_many(60).await;
        all_are_delivered(&world).await;

        for id in ids {
            let events = events.lock();
            let sequences: Vec<u32> = events
                .iter()
                .filter(|event| event["subject"] == id.to_string())
                .map(|event| event["sequence"].as_str().unwrap().parse().unwrap())
                .collect();
            assert_eq!(sequences, [1, 2, 3, 4, 5]);
        }
        let health = host.stats().event_sink;
        assert_eq!(health.status, SinkStatus::Healthy);
        assert_eq!(health.since, healthy_since);
    }
}

#[tokio::test]
async fn a_webhook_that_answers_500_gets_fewer_requests_than_a_healthy_one() {
    let mut counts = vec![];
    for status in [StatusCode::OK, StatusCode::INTERNAL_SERVER_ERROR] {
        let world = World::new().await;
        let requests = Calls::default();
        let counter = requests.clone();
        let url = receiver(move |_, _| {
            counter.add();
            status.into_response()
        })
        .await;
        let host = host_with(&world, &url, HostOptions::default()).await;
        world.create_many(2000).await;
        if status.is_success() {
            all_are_delivered(&world).await;
        } else {
            until("the runs' end and some retries", async || {
                world.count("job").await == 0 && host.stats().event_sink.consecutive_failures >= 4
            })
            .await;
        }
        counts.push(requests.get());
    }
    println!("healthy, failing: {counts:?}");
    assert!(counts[1] < counts[0], "{counts:?}");
}
