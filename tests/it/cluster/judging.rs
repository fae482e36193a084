//! How a revision is judged by its stages, on the counts that real workers report.

use serde_json::json;

use super::fixtures::*;
use super::harness::*;

/// Waits until the workflow `work` has completed so many runs.
async fn complete_runs(test: &Test, count: usize) {
    let mut runs = Vec::new();
    for _ in 0..count {
        runs.push(test.run_of("work").await);
    }
    test.database.completed(&runs).await;
}

#[tokio::test]
async fn a_canary_is_rolled_back_at_its_step_although_old_pods_put_its_failures_right() {
    let test = Test::start().await;
    let retry = json!({"maxAttempts": 50, "delay": "200ms", "factor": 1});
    let build = |script: &str| {
        let first = json!({"id": "first", "exec": ["sh", "-c", script], "retry": retry});
        after(first, "work", "1")
    };
    test.workflows(&[&build("true")]).await;
    let rollout = json!({"steps": [{"percent": 50, "pause": "1m"}]});
    let pool = test
        .pool("p", json!({"replicas": 2, "rollout": rollout}))
        .await;
    let first = pool.ready().await;
    complete_runs(&test, 20).await;

    test.workflows(&[&build("exit 1")]).await;
    let stream = stream(&test);
    let stalled = pool
        .until("it is rolled back", |status| {
            assert_eq!(status.current(), first.current());
            has_reason(status, "Stalled", "FailureRateExceeded")
        })
        .await;
    let why = message(&stalled, "Stalled");
    assert!(
        why.contains("executions of stage go of work failed, and on the revision before, 0% of"),
        "{why}"
    );
    test.database.completed(&stream.stop().await).await;
    until("an Event tells of it", async || {
        test.event_reasons().await.contains("FailureRateExceeded")
    })
    .await;
}

#[tokio::test]
async fn a_canary_whose_stage_hangs_is_rolled_back_and_its_runs_finish_on_the_old_pods() {
    let test = Test::start().await;
    test.workflows(&[&work("work", "1", "a", 0.0)]).await;
    let host = json!({"concurrency": 3, "shutdownTimeout": "1s"});
    let rollout = json!({"steps": [{"percent": 50, "pause": "1s"}], "minSampleSize": 4});
    let pool = test
        .pool("p", json!({"host": host, "rollout": rollout}))
        .await;
    pool.ready().await;
    complete_runs(&test, 4).await;

    test.workflows(&[&work("work", "1", "b", 600.0)]).await;
    let period = std::time::Duration::from_millis(500);
    let stream = Stream::start(&test.database, "work", json!({}), period);
    let hanging = "host WHERE json_array_length(slow_executions) = 3";
    until("every slot has been taken for long", async || {
        test.database.count(hanging).await == 1
    })
    .await;
    pool.until("it is rolled back", |status| {
        has_reason(status, "Stalled", "StageHangs")
    })
    .await;
    let ran = test.unharmed(&stream.stop().await).await;
    assert!(ran.iter().all(|ran| ran.code == "a"));
}

#[tokio::test]
async fn an_outage_that_begins_after_the_old_pods_have_gone_rolls_nothing_back() {
    let (test, service) = (Test::start().await, Receiver::start().await);
    // `work` keeps its version. `child` gets a new one, and its parent never fails.
    let deploy = async |version: &str| {
        let call = json!({"id": "call", "http": service.url(), "retry": {"maxAttempts": 1}});
        let map = json!({"id": "map", "map": {"workflow": "child", "continueOnFailure": true}});
        test.workflows(&[
            &json!({"id": "work", "stages": [call]}).to_string(),
            &json!({"id": "child", "version": version, "stages": [call]}).to_string(),
            &json!({"id": "parent", "version": version, "stages": [map]}).to_string(),
        ])
        .await;
    };
    let period = std::time::Duration::from_millis(150);
    deploy("1").await;
    let pool = test.pool("p", json!({})).await;
    let first = pool.ready().await;
    // An empty batch of events is what the service takes.
    let streams = [("work", json!([])), ("parent", json!([[]]))]
        .map(|(workflow, input)| Stream::start(&test.database, workflow, input, period));
    until("the stage is known to work", async || {
        test.database
            .count("result WHERE status = 'COMPLETED'")
            .await
            >= 75
    })
    .await;
    deploy("2").await;
    let second = pool.replaces(&first).await;
    in_phase(&pool, first.current(), "Drained").await;

    service.set(Mode::Down);
    let compared = pool
        .until("both revisions are seen to fail", |status| {
            assert!(!status.is("Stalled"), "{status:?}");
            let reason = &status.revision(second.current())["reason"];
            reason
                .as_str()
                .unwrap()
                .matches("the cause lies elsewhere")
                .count()
                == 2
        })
        .await;
    assert!(compared.is("Ready") && compared.current() == second.current());
    for stream in streams {
        stream.stop().await;
    }
}
