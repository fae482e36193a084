//! Each mistake gets an error that names its cause, the right exit status, and leaves nothing
//! behind.

use serde_json::json;

use crate::local::*;

#[tokio::test]
async fn what_cannot_be_done_exits_with_1_and_writes_nothing() {
    let (local, _worker) = Local::with_worker().await;
    let cases: [(&str, &[&str]); 9] = [
        (
            "run create aproval",
            &["unknown workflow aproval", "did you mean approval?"],
        ),
        ("run create echo --version 9", &["no version 9"]),
        (
            r#"run create approval --input {"amount":"a"}"#,
            &["does not fit approval@1", "amount"],
        ),
        (r#"run create echo --config {"eco":1}"#, &["no stage eco"]),
        (
            "run create echo --input {a}",
            &["--input", "not valid JSON"],
        ),
        (
            "run create echo --input workflows.yaml",
            &["write @workflows.yaml"],
        ),
        ("run create echo --input @missing.json", &["missing.json"]),
        (
            "run get 01900000-0000-7000-8000-000000000000",
            &["there is no run"],
        ),
        ("run list --workflow ecoh", &["did you mean echo?"]),
    ];
    for (words, causes) in cases {
        local.hostpool(words).refuses(1, causes).await;
    }
    assert_eq!(local.hostpool("run list").json().await, json!([]));
}

#[tokio::test]
async fn a_wrong_call_exits_with_2() {
    let local = Local::new().await;
    let cases: [(&str, &[&str]); 8] = [
        ("run craete echo", &["create"]),
        ("run get 12 --key 12", &["not by both"]),
        ("run purge --older-than 30", &["give a unit"]),
        ("run list --status faild", &["FAILED"]),
        ("run cancel", &["--workflow"]),
        ("run cancel --all --status failed", &["open runs"]),
        (
            "worker -w workflows.yaml --stale-lease-threshold 1s",
            &["jobHeartbeatInterval"],
        ),
        (
            "serve --listen 127.0.0.1:0 --api-token short",
            &["at least 16"],
        ),
    ];
    for (words, causes) in cases {
        local.hostpool(words).refuses(2, causes).await;
    }
    local
        .hostpool("run list")
        .env_remove("DATABASE_URL")
        .refuses(2, &["DATABASE_URL", "hostpool dev"])
        .await;
}

#[tokio::test]
async fn a_broken_workflow_file_is_named_with_its_line_and_cause() {
    let local = Local::new().await;
    local.write(
        "broken.yaml",
        "id: broken\nstages:\n  - id: a\n    exec: [cat]\n    timout: 5s\n",
    );
    for words in [
        "workflow check broken.yaml",
        "worker -w workflows.yaml -w broken.yaml",
        "dev -w broken.yaml",
    ] {
        local
            .hostpool(words)
            .refuses(1, &["broken.yaml", "line 5", "timout"])
            .await;
    }
    assert_eq!(local.hostpool("workflow list").json().await, json!([]));
}

#[tokio::test]
async fn an_unreachable_database_is_named_without_its_password() {
    let local = Local::new().await;
    let address = format!("127.0.0.1:{}", free_port());
    for words in [
        "run create echo",
        "migrate",
        "worker -w workflows.yaml",
        "workflow check workflows.yaml",
    ] {
        let ended = local
            .hostpool(words)
            .env(
                "DATABASE_URL",
                format!("postgres://me:hunter2@{address}/db"),
            )
            .exits(1)
            .await;
        assert!(
            ended
                .stderr
                .contains(&format!("cannot reach the database at {address}"))
                && !ended.stderr.contains("hunter2"),
            "{ended:?}"
        );
    }
    assert!(
        !local
            .hostpool("--help")
            .env("DATABASE_URL", "postgres://me:hunter2@db")
            .ok()
            .await
            .contains("hunter2")
    );
}

#[tokio::test]
async fn a_misspelt_signal_is_refused() {
    let (local, _worker) = Local::with_worker().await;
    let id = local.waiting_run().await;
    local
        .hostpool(&format!("run signal {id} aprove"))
        .refuses(1, &["awaits no signal aprove", "did you mean approve?"])
        .await;
}
