//! `hostpool events`.

use serde_json::json;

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
