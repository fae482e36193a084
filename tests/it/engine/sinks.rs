//! The built-in sinks, against real receivers.

use std::sync::{Arc, Mutex};

use axum::http::{HeaderMap, StatusCode};
use axum::{Router, body::Body, body::Bytes, routing::post};
use base64::{Engine, prelude::BASE64_STANDARD};
use futures::stream::{self, StreamExt};
use hmac::{KeyInit, Mac};
use hostpool::SinkStatus;
use serde_json::{Value, json};

use super::support::*;

#[tokio::test]
async fn a_webhook_gets_signed_cloud_events_and_its_errors_hold_no_credential() {
    let (world, requests, calls) = (
        World::new().await,
        Arc::new(Mutex::new(vec![])),
        Calls::default(),
    );
    let (received, healed) = (requests.clone(), calls.clone());
    let receive = async move |headers: HeaderMap, body: Bytes| {
        if healed.get() == 0 {
            return (StatusCode::FOUND, [("location", "/elsewhere")]);
        }
        received.lock().unwrap().push((headers, body));
        (StatusCode::NO_CONTENT, [("server", "test")])
    };
    let url = serve(Router::new().route("/in/hunter2", post(receive))).await + "/in/hunter2";
    let secret = format!("whsec_{}\r\n", BASE64_STANDARD.encode("the key"));
    let host = start(
        world
            .builder(&[&labelled("1", [pass("a")])], brisk())
            .event_sink_url(&url, Some(&secret)),
    )
    .await;
    let id = world.create(json!({"n": 1})).await;
    until("a failure", async || {
        host.stats().event_sink.last_error.as_deref() == Some("HTTP 302")
    })
    .await;
    calls.add();

    let events = || {
        requests
            .lock()
            .unwrap()
            .iter()
            .flat_map(|(_, body)| serde_json::from_slice::<Vec<Value>>(body).unwrap())
            .collect::<Vec<_>>()
    };
    until("five events", async || events().len() == 5).await;
    let last = events().pop().unwrap();
    assert_eq!(
        (&last["specversion"], &last["type"], &last["subject"]),
        (
            &json!("1.0"),
            &json!("dev.hostpool.workflow.completed"),
            &json!(id)
        )
    );
    assert_eq!(
        (&last["sequence"], &last["version"], &last["data"]["output"]),
        (&json!("0000000005"), &json!("1"), &json!({"n": 1}))
    );
    let (headers, body) = requests.lock().unwrap().remove(0);
    let header = |name| headers[name].to_str().unwrap();
    let mac = hmac::Hmac::<sha2::Sha256>::new_from_slice(b"the key").unwrap();
    let signed = mac
        .chain_update(format!(
            "{}.{}.",
            header("webhook-id"),
            header("webhook-timestamp")
        ))
        .chain_update(&body);
    signed
        .verify_slice(
            &BASE64_STANDARD
                .decode(header("webhook-signature").strip_prefix("v1,").unwrap())
                .unwrap(),
        )
        .unwrap();
    assert!(header("content-type").starts_with("application/cloudevents-batch+json"));

    let dead = format!(
        "http://user:hunter2@127.0.0.1:{}/hunter2?token=hunter2",
        free_port()
    );
    let host = start(
        world
            .builder(&[&labelled("1", [pass("a")])], brisk())
            .event_sink_url(&dead, None),
    )
    .await;
    world.create(0).await;
    until("a failure", async || {
        host.stats().event_sink.status == SinkStatus::Degraded
    })
    .await;
    assert_eq!(
        world
            .count("host WHERE stats::text LIKE '%refused%' AND host::text LIKE '%hunter2%'")
            .await,
        0
    );
    assert!(
        !host
            .stats()
            .event_sink
            .last_error
            .unwrap()
            .contains("hunter2")
    );
}

#[tokio::test]
async fn a_webhooks_reply_is_not_read_to_its_end() {
    let unending = async |_: Bytes| {
        Body::from_stream(
            stream::iter([std::io::Result::Ok(vec![0; 1 << 20])]).chain(stream::pending()),
        )
    };
    let (world, url) = (
        World::new().await,
        serve(Router::new().route("/", post(unending))).await,
    );
    let host = start(
        world
            .builder(&[&chain([pass("a")])], brisk())
            .event_sink_url(&url, None),
    )
    .await;
    world.output(world.create(0).await).await;
    until("delivery", async || world.count("outbox").await == 0).await;
    assert_eq!(host.stats().event_sink.last_error, None);
}

#[cfg(feature = "nats")]
#[tokio::test]
async fn jetstream_stores_each_event_once_and_in_order_when_a_stream_takes_them() {
    use async_nats::jetstream::stream::{Config, DiscardPolicy};

    let (world, folder, port) = (
        World::new().await,
        tempfile::tempdir().unwrap(),
        free_port(),
    );
    let url = format!("nats://worker:p%40ss@127.0.0.1:{port}/runs");
    let host = start(
        world
            .builder(&[&chain([pass("a")])], brisk())
            .event_sink_url(&url, None),
    )
    .await;
    let ids = world.create_many(20).await;
    let fails_with = async |part| {
        until(part, async || {
            host.stats()
                .event_sink
                .last_error
                .is_some_and(|error| error.contains(part))
        })
        .await
    };
    fails_with("NATS").await;
    let (port_text, store) = (port.to_string(), folder.path().to_str().unwrap());
    let _server = listening(
        "nats-server",
        &[
            "-js",
            "-sd",
            store,
            "-a",
            "127.0.0.1",
            "-p",
            &port_text,
            "--user",
            "worker",
            "--pass",
            "p@ss",
        ],
        port,
    )
    .await;
    fails_with("no JetStream stream takes runs.>").await;

    let client = async_nats::ConnectOptions::with_user_and_password("worker".into(), "p@ss".into())
        .connect(format!("127.0.0.1:{port}"))
        .await;
    let mut config = Config {
        name: "runs".into(),
        subjects: vec!["runs.>".into()],
        ..Default::default()
    };
    (config.max_messages, config.discard) = (30, DiscardPolicy::New);
    let jetstream = async_nats::jetstream::new(client.unwrap());
    let mut stream = jetstream.create_stream(&config).await.unwrap();
    fails_with("the stream cannot take events").await;
    jetstream
        .update_stream(Config {
            max_messages: -1,
            ..config
        })
        .await
        .unwrap();
    until("every event", async || {
        stream.info().await.unwrap().state.messages == 100
    })
    .await;

    let mut of_first = vec![];
    for sequence in 1..=100 {
        let message = stream.get_raw_message(sequence).await.unwrap();
        if serde_json::from_slice::<Value>(&message.payload).unwrap()["subject"] == json!(ids[0]) {
            of_first.push(message.subject.to_string());
        }
    }
    let names = [
        "workflow.created",
        "workflow.started",
        "stage.started",
        "stage.completed",
        "workflow.completed",
    ];
    assert_eq!(of_first, names.map(|name| format!("runs.w.{name}")));
}
