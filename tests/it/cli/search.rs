//! Labels, search, and a key in the place of an id.

use serde_json::{Value, json};

use crate::local::*;

async fn keys(local: &Local, filter: &str) -> Vec<Value> {
    let runs = local.hostpool(&format!("run list {filter}")).json().await;
    let runs = runs.as_array().unwrap().iter();
    runs.map(|run| run["idempotencyKey"].clone()).collect()
}

#[tokio::test]
async fn the_same_filters_list_cancel_redrive_and_purge() {
    let (local, _worker) = Local::with_worker().await;
    for (key, tenant) in [("a", "acme"), ("b", "bolt")] {
        let labels = format!("--label tenant={tenant} --label team=x=1");
        let failing = format!("run create fragile --wait --idempotency-key {key}1 {labels}");
        local.hostpool(&failing).exits(1).await;
        let held = format!(
            "run create echo --start-at 2999-01-01T00:00Z --idempotency-key {key}2 {labels}"
        );
        let shown = local.hostpool(&held).ok().await;
        assert!(
            shown.contains(&format!("Labels    team=x=1, tenant={tenant}\n")),
            "{shown}"
        );
    }
    let code = local.hostpool("run get a1").json().await["error"]["code"].clone();

    let by_error = format!("--error {}", code.as_str().unwrap());
    let cases: [(&str, &[&str]); 7] = [
        ("--label tenant=acme --label team=x=1", &["a2", "a1"]),
        ("--key b1", &["b1"]),
        (&by_error, &["b1", "a1"]),
        (
            "--since 1h --until 2999-01-01T00:00Z --workflow echo",
            &["b2", "a2"],
        ),
        ("--until 1h", &[]),
        ("--ended-since 1h --label tenant=bolt", &["b1"]),
        ("--parent a1", &[]),
    ];
    for (filter, expected) in cases {
        assert_eq!(keys(&local, filter).await, expected, "{filter}");
    }

    let run = async |words: &str| local.hostpool(words).ok().await;
    assert_eq!(
        run("run cancel --label tenant=acme").await,
        "cancelled 1 run\n"
    );
    assert_eq!(keys(&local, "--ended-until 0").await, ["b1", "a2", "a1"]);
    assert!(
        run("run purge --label tenant=acme --dry-run")
            .await
            .ends_with("would purge 2 runs\n")
    );
    assert_eq!(
        run("run purge --label tenant=acme --older-than 1h").await,
        "purged 0 runs\n"
    );
    assert_eq!(
        run("run purge --label tenant=acme").await,
        "purged 2 runs\n"
    );
    assert_eq!(
        run(&format!("run redrive {by_error}")).await,
        "reopened 1 run\n"
    );
    assert_eq!(keys(&local, "").await, ["b2", "b1"]);

    let mistakes = [
        ("run list --label tenant", 2, "NAME=VALUE"),
        ("run create echo --label a:b=1", 2, "label name"),
        ("run create echo --label a=1 --label a=2", 1, "two values"),
        ("run list --since 2030-01-31", 2, "a time with a zone"),
        ("run purge --workflow echo", 2, "--older-than"),
        ("run cancel --since 1h", 2, "--workflow"),
        ("run cancel b2 --label a=1", 2, "cannot be used with"),
        ("run delete b2", 1, "cancel it first"),
    ];
    for (words, status, cause) in mistakes {
        local.hostpool(words).refuses(status, &[cause]).await;
    }
}

#[tokio::test]
async fn a_key_works_wherever_an_id_does() {
    let (local, _worker, id) = Local::with_invoice().await;
    let run = async |words: &str| local.hostpool(words).ok().await;
    for name in ["order-1041", "--key order-1041"] {
        assert!(
            run(&format!("run get {name}"))
                .await
                .contains(&id.to_string())
        );
        assert!(
            run(&format!("run logs {name}"))
                .await
                .contains("fetched 14 lines")
        );
        assert!(
            run(&format!("run artifacts {name}"))
                .await
                .contains("invoice.html")
        );
        let absent = format!("run artifacts {name} other");
        local
            .hostpool(&absent)
            .refuses(1, &["no artifact other"])
            .await;
        let moved = run(&format!("run move {name} --to-version 2 --dry-run")).await;
        assert!(moved.contains("would move"), "{moved}");
    }

    // With the key in two workflows, nothing is done until one is named.
    run("run create echo --idempotency-key order-1041 --wait").await;
    for words in ["run cancel --key order-1041", "run delete order-1041"] {
        local
            .hostpool(words)
            .refuses(1, &["echo, invoice", "which workflow"])
            .await;
    }
    run("run redrive --key order-1041 --workflow echo --from-start --wait").await;
    run("run delete order-1041 --workflow echo").await;
    let sent = run("run signal --key order-1041 approve --payload 7").await;
    assert_eq!(sent, format!("sent signal approve to run {id}\n"));
    local.client.wait(id).await.unwrap();
    assert_eq!(
        run("run cancel order-1041").await,
        format!("run {id} had already ended\n")
    );
    local
        .hostpool("run get order-1042")
        .refuses(1, &["no run with the key"])
        .await;

    // A key may look like an id.
    let other = local
        .hostpool(&format!("run create echo --idempotency-key {id}"))
        .json()
        .await;
    for name in [format!("--key {id}"), format!("{id} --workflow echo")] {
        let found = local.hostpool(&format!("run get {name}")).json().await;
        assert_eq!(found["runId"], other["runId"]);
    }
    assert_eq!(
        local.hostpool(&format!("run get {id}")).json().await["runId"],
        json!(id)
    );
}
