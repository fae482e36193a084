//! A pool's pods at work: their sink, their shutdown, their Secret and their image.

use std::time::{Duration, Instant};

use kube::ResourceExt;
use serde_json::json;

use super::harness::*;

#[tokio::test]
async fn runs_complete_while_the_sink_is_down_and_its_events_arrive_in_order_afterwards() {
    let test = Test::start().await;
    let receiver = Receiver::start().await;
    test.workflows(&[ECHO]).await;
    let pool = test
        .pool(
            "sink",
            json!({"replicas": 2, "eventSink": {"url": receiver.url()}}),
        )
        .await;
    pool.ready().await;
    pool.until("the sink is Healthy", |status| {
        status["eventSink"]["status"] == "Healthy"
    })
    .await;

    receiver.set(Mode::Down);
    let went_down = Instant::now();
    let stream = Stream::start(&test.database, "echo", json!({}), Duration::from_millis(50));
    let status = pool
        .until("the sink is Degraded", |status| {
            status["eventSink"]["status"] == "Degraded"
        })
        .await;
    let noticed = went_down.elapsed();
    println!("the status showed Degraded after {noticed:?}");
    // A host that only reported on its 10 s schedule would often miss this.
    assert!(noticed < Duration::from_secs(8), "{noticed:?}");
    assert!(
        status.is("Ready") && !status.is("EventSinkHealthy"),
        "{status:?}"
    );
    let worst = &status["hosts"][0]["eventSink"];
    assert!(
        worst["status"] == "Degraded" && worst["lastError"].as_str().unwrap().contains("503"),
        "{status:?}"
    );

    until("many runs have completed", async || {
        test.database.count("result").await >= 50
    })
    .await;
    let runs = stream.stop().await;
    test.database.completed(&runs).await;
    assert!(receiver.events().is_empty());

    receiver.set(Mode::Up);
    pool.until("the sink is Healthy again", |status| {
        status["eventSink"]["status"] == "Healthy"
    })
    .await;
    until("each run's last event has arrived", async || {
        receiver.saw_complete(&runs)
    })
    .await;
    for (run, events) in receiver.events().iter() {
        let kinds: Vec<_> = events
            .iter()
            .map(|event| event.kind.trim_start_matches("dev.hostpool."))
            .collect();
        let expected = [
            "workflow.created",
            "workflow.started",
            "stage.started",
            "stage.completed",
            "workflow.completed",
        ];
        assert_eq!(kinds, expected, "run {run}");
        assert!(
            events.iter().map(|event| event.sequence).eq(1..=5),
            "run {run}: {events:?}"
        );
    }
}

#[tokio::test]
async fn a_pod_deleted_during_a_stage_finishes_it_and_exits_0() {
    let test = Test::start().await;
    let waits = r#"{id: waits, stages: [{id: wait, exec: [sh, -c, "until [ -e /tmp/go ]; do sleep 0.1; done"]}]}"#;
    test.workflows(&[waits]).await;
    let pool = test
        .pool("drain", json!({"host": {"shutdownTimeout": "60s"}}))
        .await;
    pool.ready().await;
    let pod = pool.pods.settled(1).await[0].name_any();
    let run = test.database.create_run("waits", &json!({})).await;
    until("the stage runs", async || {
        test.database.count("job WHERE state = 'running'").await == 1
    })
    .await;

    let let_it_finish = async {
        until("the pod is draining", async || {
            test.database.count("host WHERE stopped").await == 1
        })
        .await;
        test.kubectl(&["exec", &pod, "--", "touch", "/tmp/go"])
            .ok()
            .await;
    };
    let (exit_code, ()) = tokio::join!(pool.pods.delete_and_wait(&pod), let_it_finish);

    assert_eq!(exit_code, 0);
    let run = test
        .hostpool(&["run", "get", &run.to_string(), "-o", "json"])
        .json()
        .await;
    assert_eq!(run["status"], "COMPLETED");
    assert_eq!(
        (&run["stages"][0]["workerId"], &run["stages"][0]["attempts"]),
        (&json!(pod), &json!(1))
    );
}

#[tokio::test]
async fn a_pool_names_its_missing_secret_and_starts_once_it_is_there() {
    let test = Test::without_operator().await;
    test.operator().install(&["secretPollInterval=1s"]).await;
    test.workflows(&[ECHO]).await;
    let pool = test
        .pool(
            "early",
            json!({"database": {"secretKeyRef": {"name": "made-later", "key": "uri"}}}),
        )
        .await;

    let status = pool
        .until("the pool is Stalled", |status| status.is("Stalled"))
        .await;
    assert_eq!(status.condition("Ready")["reason"], "SecretMissing");
    assert!(
        status.condition("Ready")["message"]
            .as_str()
            .unwrap()
            .contains("made-later"),
        "{status:?}"
    );
    assert_eq!(
        test.kubectl(&[
            "get",
            "deployments,whr",
            "-l",
            "hostpool.dev/pool",
            "-o",
            "name"
        ])
        .ok()
        .await,
        ""
    );

    test.secret("made-later", &[("uri", &test.database.pod_url())])
        .await;
    assert!(!pool.ready().await.is("Stalled"));
}

#[tokio::test]
async fn a_worker_written_in_rust_is_the_image_of_a_pool() {
    let test = Test::start().await;
    let pool = test
        .pool(
            "expenses",
            json!({"image": example_image("expenses").await, "workflows": null}),
        )
        .await;
    let status = pool.ready().await;
    assert_eq!(
        status.revision(status.current())["serves"][0]["workflow"],
        "expense"
    );

    let input = r#"{"employee": "E-1", "items": [{"what": "train", "cents": 4800}]}"#;
    let run = test
        .hostpool(&[
            "run", "create", "expense", "--input", input, "--wait", "-o", "json",
        ])
        .json()
        .await;
    assert_eq!(run["status"], "COMPLETED");
    assert_eq!(
        run["stages"][0]["workerId"],
        pool.pods.settled(1).await[0].name_any()
    );
}
