//! `undo` and `finally`.

use hostpool::{RunStatus, StageStatus};
use serde_json::{Value, json};

use super::{Embedded, end_of, within};
use crate::local::{Local, until};

#[tokio::test]
async fn only_stages_that_ran_are_undone_each_with_its_output_and_its_own_settings() {
    let host = Embedded::of(
        r#"
x-say: &say {exec: [sh, -c, 'echo "$(cat)$SUFFIX" >&2']}
id: w
stages:
  - {id: a, with: '"a"', undo: {<<: *say, env: {SUFFIX: "!"}}}
  - {id: skipped, if: false, exec: cat, undo: *say}
  - {id: kept, with: '"kept"', undo: {<<: *say, if: input != 0}}
  - id: b
    with: '"b"'
    undo:
      with: outputs.b + outputs.a
      exec: [sh, -c, '[ $HOSTPOOL_ATTEMPT = 4 ] && cat >&2']
      retry: {maxAttempts: 4, delay: 0s}
  - {id: fails, exec: [sh, -c, exit 65], undo: *say}
"#,
    )
    .await;
    let run = host.finish(0).await;
    assert_eq!(end_of(&run), "STAGE_FAILED: sh exited with status 65");
    assert_eq!(host.log(run.run_id).await, [r#""ba""#, r#""a"!"#]);
}

#[tokio::test]
async fn an_undo_may_be_a_child_for_each_item() {
    let host = Embedded::of(
        r#"
id: w
stages:
  - id: book
    map: {exec: cat}
    undo: {map: {exec: [sh, -c, 'cat >>cancelled'], maxConcurrent: 1}}
  - {id: fails, exec: [sh, -c, exit 65]}
"#,
    )
    .await;
    assert_eq!(host.finish([1, 2]).await.status, RunStatus::Failed);
    assert_eq!(host.read("cancelled"), "1\n2\n");
}

#[tokio::test]
async fn finally_sees_how_the_run_ended_and_changes_nothing() {
    let host = Embedded::of(
        r#"
id: w
labels: {n: ""}
stages:
  - {id: a, with: 7}
  - {id: b, with: 14 / input}
finally:
  - {id: whole, exec: [sh, -c, 'cat >&2; echo 1']}
  - id: parts
    with: '[run.status, run.?error.code, input, outputs.a, has(outputs.b), "input" in run]'
    exec: [sh, -c, 'cat >&2']
  - id: files
    if: run.error != null
    needs: [a, b]
    exec: [sh, -c, 'ls "$HOSTPOOL_OUTPUTS" >&2']
"#,
    )
    .await;
    let run = host.finish(2).await;
    assert_eq!(end_of(&run), "7");
    let log = host.log(run.run_id).await;
    assert_eq!(
        serde_json::from_str::<Value>(&log[0]).unwrap(),
        json!({"id": run.run_id, "labels": {"n": "2"}, "status": "COMPLETED", "error": null, "input": 2})
    );
    assert_eq!(log[1..], [r#"["COMPLETED",null,2,7,true,false]"#]);

    let run = host.finish(0).await;
    assert!(end_of(&run).ends_with("it divides by zero"));
    let log = host.log(run.run_id).await;
    assert_eq!(
        log[1..],
        [r#"["FAILED","INVALID_INPUT",0,7,false,false]"#, "a.json"]
    );
}

/// Each command notes its stage's id in the file `done`. The file `hold` keeps `ship` running, and
/// `closed` fails the refund.
const SAGA: &str = r#"
x-note: &note {exec: [sh, -c, 'echo $HOSTPOOL_STAGE_ID >>done']}
id: w
stages:
  - {id: reserve, <<: *note, undo: *note}
  - id: charge
    exec: [sh, -c, 'echo charge >>done; echo $HOSTPOOL_IDEMPOTENCY_KEY >>keys']
    undo:
      exec: [sh, -c, '[ ! -e closed ] || exit 65; sleep 0.2; echo refund >>done']
  - id: ship
    exec: [sh, -c, 'touch shipping; while [ -e hold ]; do sleep 0.05; done; [ -e stock ] || exit 65']
finally:
  - {id: notify, <<: *note}
"#;
const UNDONE: &str = "reserve\ncharge\nrefund\nreserve:undo\nnotify\n";

#[tokio::test]
async fn a_cancellation_cleans_up_unless_it_is_forced() {
    for (is_forced, done) in [(false, UNDONE), (true, "reserve\ncharge\n")] {
        let host = Embedded::of(SAGA).await;
        let path = |name| host.folder.path().join(name);
        std::fs::write(path("hold"), "").unwrap();
        let id = host.create().await;
        until("it ships", async || path("shipping").exists()).await;
        let client = host.kit.client();
        match is_forced {
            true => client.force_cancel(id, None).await.unwrap(),
            false => client.cancel(id, None).await.unwrap(),
        };
        assert_eq!(host.wait(id).await.status, RunStatus::Cancelled);
        assert_eq!(host.read("done"), done);
    }
}

#[tokio::test]
async fn a_clean_up_has_time_of_its_own_after_a_timeout() {
    let hasty = "- id: ship\n    timeout: 50ms\n    retry: {maxAttempts: 1}";
    let host = Embedded::of(&SAGA.replace("- id: ship", hasty)).await;
    std::fs::write(host.folder.path().join("hold"), "").unwrap();
    let error = end_of(&host.finish(0).await);
    assert!(error.starts_with("TIMEOUT"), "{error}");
    assert_eq!(host.read("done"), UNDONE);
}

#[tokio::test]
async fn a_redrive_does_again_what_was_undone_with_a_new_key() {
    let host = Embedded::of(SAGA).await;
    let id = host.finish(0).await.run_id;
    std::fs::write(host.folder.path().join("stock"), "").unwrap();

    assert_eq!(host.redrive(id).await.status, RunStatus::Completed);
    let again = "reserve\ncharge\nnotify\n";
    assert_eq!(host.read("done"), format!("{UNDONE}{again}"));
    let keys = host.read("keys");
    let (first, second) = keys.trim().split_once('\n').unwrap();
    assert_ne!(first, second);
}

#[tokio::test]
async fn a_clean_up_that_fails_is_shown_and_can_be_redriven() {
    let host = Embedded::of(SAGA).await;
    let closed = host.folder.path().join("closed");
    std::fs::write(&closed, "").unwrap();
    let run = host.finish(0).await;
    let refund = run
        .stages
        .iter()
        .find(|stage| stage.stage_id == "charge:undo");
    assert_eq!(refund.unwrap().status, StageStatus::Failed);
    let others = "reserve\ncharge\nreserve:undo\nnotify\n";
    assert_eq!(host.read("done"), others);

    std::fs::remove_file(closed).unwrap();
    assert_eq!(end_of(&host.redrive(run.run_id).await), end_of(&run));
    assert_eq!(host.read("done"), format!("{others}refund\n"));
}

#[tokio::test]
async fn a_saga_is_undone_though_its_workers_are_killed_in_a_stage_and_in_a_clean_up() {
    let local = Local::new().await;
    let slow_refund = "touch refunding; while [ -e queue ]; do sleep 0.05; done";
    local.write("workflows.yaml", SAGA.replace("sleep 0.2", slow_refund));
    local.write("hold", "");
    local.write("queue", "");
    let short_leases = [
        "--job-heartbeat-interval=200ms",
        "--stale-lease-threshold=1s",
        "--orchestration-interval=100ms",
    ];
    let mut worker = local.worker(&short_leases).await;
    let id = local.create("w", json!(0)).await;
    for (begun, obstacle) in [("shipping", "hold"), ("refunding", "queue")] {
        until(begun, async || local.path(begun).exists()).await;
        worker.kill().await;
        worker = local.worker(&short_leases).await;
        std::fs::remove_file(local.path(obstacle)).unwrap();
    }

    let run = within("the run", local.client.wait(id)).await.unwrap();
    assert_eq!(run.status, RunStatus::Failed);
    assert_eq!(std::fs::read_to_string(local.path("done")).unwrap(), UNDONE);
}
