//! Messages, clean-ups and children.

use hostpool::{Json, NewRun, RunStatus};
use serde_json::{Value, json};

use crate::local::*;

/// Checks that one line of `shown` has all of `parts`.
#[track_caller]
fn assert_line(shown: &str, parts: &[&str]) {
    let has_all = |line: &str| parts.iter().all(|part| line.contains(part));
    assert!(shown.lines().any(has_all), "{parts:?}:\n{shown}");
}

#[tokio::test]
async fn a_message_creates_its_run_is_sent_once_and_is_listed() {
    let (local, _host) = Local::with_family().await;
    let run = async |words: &str| local.hostpool(words).ok().await;
    let first = r#"run send --workflow item --key t7 notes --create --input "listen"
                   --label tenant=acme --payload -1 --idempotency-key m1"#;
    let sent = local.hostpool(first).json().await;
    let id = sent["runId"].as_str().unwrap();
    assert_eq!(sent, json!({"runId": id, "number": 1, "isNew": true}));
    assert_eq!(
        run(first).await,
        format!("run {id} already has it, as message 1\n")
    );
    local
        .hostpool("run send t7 notes --payload 2 --idempotency-key m1")
        .refuses(1, &["another channel or payload"])
        .await;
    until("the stage says what it awaits", async || {
        run("run get t7")
            .await
            .contains("waits for a message on notes")
    })
    .await;

    let mut stray = local.hostpool("run send --workflow item --key t7 --create other --payload");
    stray.arg(json!(HOSTILE).to_string()).ok().await;
    assert_eq!(
        run(&format!("run send {id} notes")).await,
        format!("sent message 3 on notes to run {id}\n")
    );
    let ended = local.hostpool("run wait t7").json().await;
    assert_eq!(ended["output"], json!([-1, null]));
    assert_eq!(ended["labels"], json!({"tenant": "acme"}));

    let page = local.hostpool("run messages t7 --limit 2").exits(0).await;
    assert_line(&page.stdout, &["notes", "taken by work/first", "-1"]);
    assert_line(&page.stdout, &["other", "not taken"]);
    assert_shown_as_text(&page.stdout);
    assert!(page.stderr.contains("--after 2"), "{page:?}");
    let rest = local.hostpool("run messages t7 --after 2").json().await;
    assert_eq!(rest[0]["takenBy"], "work/second");

    let mistakes = [
        ("run send t7 notes", 1, "is COMPLETED"),
        ("run send t8 notes", 1, "no run with the key"),
        ("run send notes", 2, "<ID>"),
        ("run send --key t8 notes --create", 2, "--workflow"),
        ("run send t8 notes --workflow item --create", 2, "--key"),
        (
            "run send t8 notes --workflow item --key t8 --create",
            2,
            "not by both",
        ),
        ("run send t7 notes --input 1", 2, "--create"),
        ("run send t7 notes --label a=1", 2, "--create"),
        (
            "run send --workflow item --key t8 a/b --create",
            1,
            "channel",
        ),
        ("run messages t8", 1, "no run with the key"),
    ];
    for (words, status, cause) in mistakes {
        local.hostpool(words).refuses(status, &[cause]).await;
    }
}

#[tokio::test]
async fn a_cancellation_says_that_the_run_is_still_cleaning_up_and_force_ends_it() {
    let (local, _host) = Local::with_family().await;
    let run = async |words: &str| local.hostpool(words).ok().await;
    let slow = json!({"items": ["listen"], "refund": "slow"});
    let id = local.packing_order(slow.clone()).await;

    assert_line(
        &run(&format!("run cancel {id}")).await,
        &["cancelled run", "stays open"],
    );
    assert_line(
        &run(&format!("run cancel {id}")).await,
        &["already cleaning up", "CANCELLED"],
    );
    assert_line(
        &run(&format!("run get {id}")).await,
        &["RUNNING", "then ends as CANCELLED"],
    );
    assert_line(
        &run("run list --workflow order").await,
        &["cleans up, then CANCELLED"],
    );
    local
        .hostpool(&format!("run delete {id}"))
        .refuses(1, &["cleaning up"])
        .await;
    assert_eq!(
        run(&format!("run cancel {id} --force")).await,
        format!("cancelled run {id}\n")
    );
    let shown = run(&format!("run get {id}")).await;
    assert_line(&shown, &["refund (undoes charge)", "CANCELLED"]);
    assert_line(&shown, &["notify (finally)", "SKIPPED"]);

    // What was skipped by force can be made up for.
    assert_line(
        &run(&format!("run redrive {id} --cleanup")).await,
        &["for its clean-ups", "CANCELLED again"],
    );
    run(&format!("run signal {id} go")).await;
    let shown = local.hostpool(&format!("run wait {id}")).exits(1).await;
    assert_line(&shown.stdout, &["charge  ", "UNDONE"]);

    // A run whose end is decided is not cancelled, with or without force.
    let completing = local.create("order", json!({"notify": "slow"})).await;
    until("it cleans up", async || {
        local
            .client
            .get(completing)
            .await
            .unwrap()
            .ending_as
            .is_some()
    })
    .await;
    local.packing_order(slow).await;
    assert_eq!(
        local.hostpool("run cancel --workflow order").json().await,
        json!({"matched": 2, "cancelled": 1, "cleaningUp": 2})
    );
    assert_eq!(
        run(&format!("run cancel {completing} --force")).await,
        format!("stopped the clean-ups of run {completing}, which is COMPLETED\n")
    );
    assert_line(
        &run("run cancel --workflow order").await,
        &["1 run will stay open"],
    );
    assert_eq!(
        run("run cancel --workflow order --force").await,
        "cancelled 1 run\n"
    );
}

#[tokio::test]
async fn a_failed_cleanup_is_shown_found_and_redriven() {
    let (local, _host) = Local::with_family().await;
    let run = async |words: &str| local.hostpool(words).ok().await;
    let failed = local
        .ended_order(json!({"items": ["bad"], "refund": "broken", "notify": "broken"}))
        .await;
    assert_eq!(failed.failed_cleanups, ["refund", "notify"]);
    let failed = failed.run_id;
    let clean = local.ended_order(json!({"items": ["bad"]})).await.run_id;
    let waited = local
        .hostpool(r#"run create order --input {"notify":"broken"} --wait -o json"#)
        .exits(0)
        .await;
    assert_line(&waited.stderr, &["clean-up notify failed", "--cleanup"]);
    let completed = waited.json()["runId"].clone();

    let shown = run(&format!("run get {failed}")).await;
    assert_line(&shown, &["Clean-up  FAILED: refund, notify"]);
    assert_line(
        &shown,
        &["refund (undoes charge)", "FAILED", "the bank said no"],
    );
    assert_line(
        &run("run list").await,
        &["COMPLETED", "clean-up notify failed"],
    );
    let found = async |filter: &str| -> Value {
        let runs = local.hostpool(&format!("run list {filter}")).json().await;
        runs.as_array()
            .unwrap()
            .iter()
            .map(|run| run["runId"].clone())
            .collect()
    };
    assert_eq!(found("--failed-cleanup").await, json!([completed, failed]));
    assert_eq!(
        found("--failed-cleanup --status failed").await,
        json!([failed])
    );
    assert_eq!(
        found("--failed-cleanup=false --workflow order").await,
        json!([clean])
    );

    let again = format!("run redrive {failed} --cleanup --wait");
    let ended = local.hostpool(&again).exits(1).await;
    assert_line(&ended.stderr, &["clean-ups refund, notify failed"]);
    local.write("mended", "");
    let ended = local.hostpool(&again).json().await;
    assert!(
        ended["status"] == "FAILED" && ended["failedCleanups"] == json!([]),
        "{ended}"
    );
    local
        .hostpool(&again)
        .refuses(1, &["no clean-up left"])
        .await;
    assert_eq!(run("run redrive --all --cleanup").await, "reopened 1 run\n");
    run(&format!("run wait {}", completed.as_str().unwrap())).await;
    assert_eq!(found("--failed-cleanup").await, json!([]));
}

#[tokio::test]
async fn a_run_shows_a_short_tree_that_leads_to_its_failure() {
    let (local, _host) = Local::with_family().await;
    let get = async |id| local.hostpool(&format!("run get {id}")).ok().await;
    let mut items = vec![json!("fine"); 200];
    items[150] = json!(["listen"]);
    let id = local.packing_order(json!({"items": items})).await;
    let child = local.children_of(id).await[150];
    until("one child is left", async || {
        let counts = &local.client.get(id).await.unwrap().children[0];
        counts.open == 1 && !local.children_of(child).await.is_empty()
    })
    .await;
    let grandchild = local.children_of(child).await[0];

    let shown = get(id).await;
    assert_line(
        &shown,
        &["pack", "SUSPENDED", "waits for the children of items"],
    );
    assert_line(
        &shown,
        &["pack/items", "200 children: 199 completed, 1 open"],
    );
    assert_line(&shown, &[&format!("      {grandchild}"), "item"]);
    assert!(shown.lines().count() < 25, "{shown}");

    local
        .client
        .cancel(grandchild, Some("no stock"))
        .await
        .unwrap();
    assert_eq!(
        local.client.wait(id).await.unwrap().status,
        RunStatus::Failed
    );
    let shown = get(id).await;
    assert_line(&shown, &[&format!("  {child}"), "FAILED"]);
    assert_line(
        &shown,
        &[&format!("      {grandchild}"), "CANCELLED: no stock"],
    );
    assert_line(&get(child).await, &["Parent", &id.to_string()]);
    let logs = local.hostpool(&format!("run logs {id}")).exits(0).await;
    assert_line(&logs.stderr, &["children have logs of their own"]);

    let long = local.create("item", json!(12)).await;
    let deep = local.create("item", json!([[[[[[["fine"]]]]]]])).await;
    local.client.wait_all(&[long, deep], |_| ()).await.unwrap();
    let shown = get(long).await;
    assert_line(&shown, &["(2 more steps)"]);
    assert_line(&shown, &["work/turn-11", "1 child: 1 completed"]);
    let shown = get(deep).await;
    assert_eq!(shown.matches("work/parts").count(), 4, "{shown}");
    assert_line(&shown, &["(it has children too)"]);
}

#[tokio::test]
async fn a_child_outlasts_a_parent_that_needs_it_and_one_purge_takes_a_family() {
    let (local, _host) = Local::with_family().await;
    let id = local.ended_order(json!({"items": [["bad"]]})).await.run_id;
    let child = local.children_of(id).await[0];
    local
        .hostpool(&format!("run delete {child}"))
        .refuses(1, &[&format!("its parent {id}")])
        .await;
    let purge = format!("run purge --parent {id}");
    let spared = local.hostpool(&purge).exits(0).await;
    assert_line(&spared.stderr, &["Spared 1 run"]);
    let deleted = local.hostpool(&format!("run delete {id}")).exits(0).await;
    assert_line(&deleted.stderr, &["children stay", &purge]);
    assert_eq!(local.hostpool(&purge).ok().await, "purged 1 run\n");

    // The first order's grandchild is left. The next order is on a later page than its descendants.
    let id = local.packing_order(json!({"items": [["listen"]]})).await;
    let child = local.children_of(id).await[0];
    until("there is a grandchild", async || {
        !local.children_of(child).await.is_empty()
    })
    .await;
    local.client.cancel(id, None).await.unwrap();
    local.client.wait(id).await.unwrap();
    let others = NewRun::batch("item", vec![Json::null(); 1998]);
    let others = local.client.create_batch(others, |_| ()).await.unwrap();
    let others: Vec<_> = others.iter().map(|run| run.run_id).collect();
    local.client.wait_all(&others, |_| ()).await.unwrap();
    assert_eq!(
        local.hostpool("run purge --older-than 0").ok().await,
        "purged 2,002 runs\n"
    );
}
