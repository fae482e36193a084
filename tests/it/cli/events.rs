//! `hostpool events`.

use hostpool::client::EventFilter;
use serde_json::{Value, json};

use crate::local::*;

#[tokio::test]
async fn dead_letters_are_shown_then_replayed_or_discarded() {
    let (local, _worker, webhook, runs) = Local::with_dead_letters(2).await;
    let table = local.hostpool("events status").ok().await;
    assert!(
        [&runs[0].to_string(), "workflow.created", "503"]
            .iter()
            .all(|part| table.contains(part)),
        "{table}"
    );
    assert!(!table.contains('\x1b'), "{table:?}");
    assert_eq!(
        local.hostpool("events status --workflow echo").json().await["workflows"][0]["deadLetters"],
        2
    );
    local
        .hostpool("events status --workflow eco")
        .refuses(1, &["did you mean echo?"])
        .await;

    webhook.mend();
    local
        .hostpool("events discard")
        .refuses(2, &["--all"])
        .await;
    assert_eq!(
        local
            .hostpool(&format!("events discard --run {}", runs[0]))
            .ok()
            .await,
        "discarded 1 dead letter\n"
    );
    assert_eq!(
        local.hostpool("events replay").json().await,
        json!({"replayed": 1})
    );
    assert!(!webhook.got_first_event_of(runs[0]).await);
    assert!(webhook.got_first_event_of(runs[1]).await);
}

#[tokio::test]
async fn the_events_of_a_sink_that_is_gone_are_all_discarded() {
    let (local, worker, _webhook, _) = Local::with_dead_letters(1).await;
    worker.stop().await;
    assert!(
        local
            .hostpool("events discard --workflow echo --undelivered")
            .json()
            .await["discarded"]
            .as_u64()
            > Some(1)
    );
    assert_eq!(
        local.hostpool("events status --workflow echo").json().await["workflows"][0]["undelivered"],
        0
    );
}

#[tokio::test]
async fn a_stale_discard_spares_the_runs_next_event_in_the_cli_the_api_and_the_console() {
    let (local, _worker, _webhook, runs) = Local::with_dead_letters(1).await;
    let run = runs[0];
    let server = local.server(&[]).await;
    let is_dead = async |sequence| {
        let event = EventFilter::default().event(run, sequence);
        local.client.dead_letters(&event, 1).await.unwrap().len() == 1
    };
    let in_cli = async |sequence: i32| {
        let words = format!("events discard --event {run}-{sequence}");
        local.hostpool(&words).json().await["discarded"].clone()
    };
    let in_api = async |choice: Value| {
        let url = format!("{}/v1/dead-letters/discard", server.url);
        let request = http().post(url).header("content-type", "application/json");
        request.body(choice.to_string()).send().await.unwrap()
    };
    let in_console = async |sequence: i32| {
        let request = http()
            .post(format!("{}/events/discard", server.url))
            .header("origin", &server.url)
            .header("content-type", "application/x-www-form-urlencoded")
            .body(format!("run={run}&sequence={sequence}"));
        assert_eq!(request.send().await.unwrap().status(), 303);
    };
    let table = local.hostpool("events status").ok().await;
    assert!(table.contains(&format!("{run}-1")), "{table}");

    assert_eq!(in_cli(1).await, 1);
    until("the next dead letter", async || is_dead(2).await).await;
    assert_eq!(in_cli(1).await, 0);
    let stale = in_api(json!({"runId": run, "sequence": 1})).await;
    assert_eq!(stale.text().await.unwrap(), r#"{"count":0}"#);
    in_console(1).await;
    let without_run = in_api(json!({"workflow": "echo", "sequence": 2})).await;
    assert_eq!(without_run.status(), 422);
    assert!(is_dead(2).await);

    in_api(json!({"runId": run, "sequence": 2})).await;
    until("the third", async || is_dead(3).await).await;
    in_console(3).await;
    until("the fourth", async || is_dead(4).await).await;
}

#[tokio::test]
async fn a_sink_that_no_host_has_is_reported_and_one_command_lets_retention_purge() {
    let local = Local::new().await;
    let with_sink = local.worker(&["--event-sink", "log:"]).await;
    local
        .hostpool("events disable --workflow echo")
        .refuses(1, &["a live host still has"])
        .await;
    with_sink.stop().await;

    let flags = "--retention-older-than 1s --orchestration-interval 100ms";
    let mut worker = local.worker(&flags.split(' ').collect::<Vec<_>>()).await;
    let before = local.create("echo", json!(0)).await;
    local.client.wait(before).await.unwrap();
    worker.prints("events disable --workflow echo").await;
    let table = local.hostpool("events status").ok().await;
    assert!(table.contains("No live host has the sink of"), "{table}");

    assert_eq!(
        local.hostpool("events disable --all").json().await,
        json!({"disabled": ["approval", "echo", "fragile"], "discarded": 5})
    );
    let after = local.create("echo", json!(0)).await;
    for run in [before, after] {
        until("the purge", async || local.client.get(run).await.is_err()).await;
    }
    let table = local.hostpool("events status").ok().await;
    assert!(!table.contains("No live host"), "{table}");
}
