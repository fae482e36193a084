//! Revisions that fail, and how they are rolled back.

use kube::ResourceExt;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, BufReader};

use super::fixtures::*;
use super::harness::*;

#[tokio::test]
async fn a_missing_image_a_crashing_worker_and_a_failing_gate_each_roll_back() {
    let test = Test::start().await;
    let good = work("work", "1", "a", 0.0);
    test.workflows(&[&good]).await;
    let pool = test
        .pool("p", json!({"rollout": {"gate": {"workflow": "work"}}}))
        .await;
    let first = pool.ready().await;
    let pod = pool.pods.settled(1).await[0].name_any();
    let stream = stream(&test);
    let rolls_back = async |reason: &str, cause: &str| {
        let is_told = |status: &Status| {
            status.condition("Stalled")["message"]
                .as_str()
                .is_some_and(|message| message.contains(cause))
        };
        let status = pool
            .until(cause, |status| {
                has_reason(status, "Stalled", reason) && is_told(status)
            })
            .await;
        assert_eq!(status.current(), first.current());
        assert_eq!(
            status.revision(status["wantedRevision"].as_str().unwrap())["phase"],
            "Failed"
        );
    };
    // The deadline is cut short once the cause is known, so that the test neither waits for it nor
    // races it.
    let runs_out_of_time = async |cause: &str| {
        pool.until(cause, |status| message(status, "Ready").contains(cause))
            .await;
        pool.edit(json!({"rollout": {"progressDeadline": "1s"}}))
            .await;
        rolls_back("ProgressDeadlineExceeded", cause).await;
        pool.edit(json!({"rollout": {"progressDeadline": "10m"}}))
            .await;
    };

    let never_pull =
        json!({"spec": {"containers": [{"name": "worker", "imagePullPolicy": "Never"}]}});
    pool.edit(json!({"image": "localhost/missing:1", "template": never_pull}))
        .await;
    runs_out_of_time("localhost/missing:1 cannot be pulled").await;

    test.workflows(&["id: [broken"]).await;
    pool.edit(json!({"image": IMAGE, "template": null})).await;
    runs_out_of_time("container worker exited with").await;

    // The same version, so only the gate keeps this code from real runs.
    test.workflows(&[&good.replace("sleep 0", "exit 65")]).await;
    rolls_back("GateFailed", "its gate run ended with").await;
    assert!(
        test.steer("why")
            .await
            .unwrap()
            .contains("is Failed, with 0 pods: its gate run ended with")
    );

    test.workflows(&[&good]).await;
    assert_eq!(pool.ready().await.current(), first.current());
    assert!(
        test.unharmed(&stream.stop().await)
            .await
            .iter()
            .all(|ran| ran.pod == pod)
    );
}

#[tokio::test]
async fn a_candidate_that_fails_real_runs_is_rolled_back_and_can_be_retried_and_aborted() {
    let test = Test::start().await;
    test.workflows(&[&work("work", "1", "a", 0.0)]).await;
    let pool = test
        .pool(
            "p",
            json!({"rollout": {"steps": [{"percent": 50}], "minSampleSize": 4}}),
        )
        .await;
    let first = pool.ready().await;
    assert!(
        test.steer("abort")
            .await
            .unwrap_err()
            .contains("no rollout under way")
    );

    test.workflows(&[&work("work", "2", "a", 0.0).replace("sleep 0", "exit 65")])
        .await;
    let stream = stream(&test);
    pool.until("it fails too many runs", |status| {
        has_reason(status, "Stalled", "FailureRateExceeded")
    })
    .await;
    stream.stop().await;
    until("no run is left behind", async || {
        test.database.count("job").await == 0
    })
    .await;
    let mut later = Vec::new();
    for _ in 0..20 {
        later.push(test.run_of("work").await);
    }
    assert!(
        test.unharmed(&later)
            .await
            .iter()
            .all(|ran| ran.version == "1")
    );

    let mut watch = test
        .hostpool(&["pool", "status", "p", "-n", &test.namespace, "--watch"])
        .spawn()
        .unwrap();
    let mut drawn = BufReader::new(watch.stdout.take().unwrap()).lines();
    let mut shows = async |text: &str| {
        let search = async {
            while !drawn
                .next_line()
                .await
                .unwrap()
                .expect("the watch goes on")
                .contains(text)
            {}
        };
        tokio::time::timeout(PATIENCE, search).await.expect(text);
    };
    shows("FailureRateExceeded").await;
    test.steer("restart").await.unwrap();
    shows("at step 1 of 1, with 50%, until `hostpool pool promote`").await;
    test.steer("abort").await.unwrap();
    let aborted = pool
        .until("it is aborted", |status| {
            has_reason(status, "Stalled", "Aborted")
        })
        .await;
    assert_eq!(aborted.current(), first.current());
}

#[tokio::test]
async fn a_build_that_breaks_a_stage_is_rolled_back_after_its_promotion_and_its_runs_are_redriven()
{
    let test = Test::start().await;
    let good = work("work", "1", "a", 0.0);
    test.workflows(&[&good]).await;
    let pool = test.pool("p", json!({})).await;
    let first = pool.ready().await;
    test.workflows(&[&work("work", "2", "b", 0.0).replace("sleep 0", "exit 65")])
        .await;
    pool.replaces(&first).await;

    let stream = stream(&test);
    let stalled = pool
        .until("it is rolled back", |status| {
            has_reason(status, "Stalled", "FailureRateExceeded")
        })
        .await;
    assert_eq!(stalled.current(), first.current());
    let why = message(&stalled, "Stalled");
    assert!(
        why.contains("executions of stage work of work failed"),
        "{why}"
    );
    let advised = |verb: &str| {
        let command = why.split('`').find(|part| part.starts_with(verb)).unwrap();
        test.hostpool(&command.split(' ').skip(1).collect::<Vec<_>>())
    };
    assert!(advised("hostpool run get").ok().await.contains("FAILED"));

    let runs = stream.stop().await;
    until("every run has ended", async || {
        test.database.count("job").await == 0
    })
    .await;
    advised("hostpool run redrive").ok().await;
    assert!(test.unharmed(&runs).await.iter().all(|ran| ran.code == "a"));
}
