//! `hostpool run`.

use hostpool::RunStatus;
use serde_json::{Value, json};

use crate::local::*;

fn ids(runs: &Value) -> Vec<&str> {
    runs.as_array()
        .unwrap()
        .iter()
        .map(|run| run["runId"].as_str().unwrap())
        .collect()
}

#[tokio::test]
async fn a_run_is_created_waited_for_and_shown() {
    let (local, _worker) = Local::with_worker().await;
    let exact = r#"{"z":12345678901234567890123.10,"a":1}"#;
    let printed = local
        .hostpool("run create echo --priority -3 --wait -o json --input")
        .arg(exact)
        .exits(0)
        .await;
    assert!(
        printed.stdout.contains(&format!(r#""output":{exact}"#)),
        "{printed:?}"
    );
    let run = printed.json();
    assert_eq!(
        json!([
            run["workflow"],
            run["version"],
            run["status"],
            run["error"],
            run["priority"],
            run["stages"][0]["attempts"]
        ]),
        json!(["echo", "1", "COMPLETED", null, -3, 1])
    );

    let id = run["runId"].as_str().unwrap();
    assert_eq!(local.hostpool(&format!("run get {id}")).json().await, run);
    assert_eq!(local.hostpool(&format!("run wait {id}")).json().await, run);
    assert_eq!(
        local
            .hostpool(&format!("run get {id} --stage echo"))
            .ok()
            .await
            .trim(),
        exact
    );
    let table = local.hostpool(&format!("run get {id}")).ok().await;
    assert!(
        [
            "echo@1",
            "COMPLETED in",
            "12345678901234567890123.10",
            "ATTEMPTS"
        ]
        .iter()
        .all(|part| table.contains(part)),
        "{table}"
    );
}

#[tokio::test]
async fn a_key_gives_the_same_run_and_a_start_time_holds_it_back() {
    let (local, _worker) = Local::with_worker().await;
    let create = "run create echo --idempotency-key k --start-at 2999-01-01T00:00:00Z --input";
    let run = local.hostpool(create).arg("1").json().await;
    assert_eq!(
        local.hostpool(create).arg("1").json().await["runId"],
        run["runId"]
    );
    local
        .hostpool(create)
        .arg("2")
        .refuses(1, &["already used with a different input"])
        .await;
    local
        .hostpool("run wait --timeout 300ms")
        .arg(run["runId"].as_str().unwrap())
        .refuses(1, &["has not ended within 300ms"])
        .await;
}

#[tokio::test]
async fn waiting_for_a_run_that_fails_or_is_cancelled_exits_with_1() {
    let (local, _worker) = Local::with_worker().await;
    let failed = local
        .hostpool(r#"run create fragile --wait -o json --input {"text":"boom"}"#)
        .exits(1)
        .await
        .json();
    assert!(
        failed["error"]["message"]
            .as_str()
            .unwrap()
            .contains("boom"),
        "{failed}"
    );

    let id = local.waiting_run().await;
    assert!(
        local
            .hostpool(&format!("run cancel {id} --reason mistake"))
            .ok()
            .await
            .starts_with("cancelled")
    );
    let cancelled = local
        .hostpool(&format!("run wait {id} -o json"))
        .exits(1)
        .await
        .json();
    assert_eq!(
        cancelled["error"],
        json!({"code": "CANCELLED", "message": "mistake"})
    );
    assert!(
        local
            .hostpool(&format!("run cancel {id}"))
            .ok()
            .await
            .contains("had already ended")
    );

    let batch = local
        .hostpool("run create fragile --batch - --wait")
        .given(b"{}\n{}\n")
        .await;
    assert!(
        batch.code == 1 && batch.stderr.contains("2 of 2 runs did not complete"),
        "{batch:?}"
    );
}

#[tokio::test]
async fn runs_are_listed_newest_first_by_filter_and_page() {
    let (local, _worker) = Local::with_worker().await;
    let created = local
        .hostpool("run create echo --batch - --wait -o json")
        .given(b"1\n2\n3\n")
        .await
        .json();
    let failed = local.failed_run("boom").await.to_string();
    let [first, second, third] = ids(&created)[..] else {
        panic!("{created}")
    };

    assert_eq!(
        ids(&local.hostpool("run list").json().await),
        [&failed, third, second, first]
    );
    assert_eq!(
        ids(&local.hostpool("run list --status failed").json().await),
        [&failed]
    );
    assert_eq!(
        ids(&local
            .hostpool("run list --workflow echo --version 1 --limit 2")
            .json()
            .await),
        [third, second]
    );
    assert_eq!(
        ids(&local.hostpool("run list --before").arg(second).json().await),
        [first]
    );
    assert_eq!(
        local.hostpool("run list --status pending").json().await,
        json!([])
    );
    assert_eq!(local.hostpool("run list").ok().await.lines().count(), 5);
}

#[tokio::test]
async fn logs_are_followed_until_a_signal_lets_the_run_end() {
    let (local, _worker) = Local::with_worker().await;
    let id = local.waiting_run().await;
    let mut follower = Daemon::spawn(&mut local.hostpool(&format!("run logs {id} --follow")));
    assert_eq!(follower.prints("prepare#1  preparing\n").await, "");
    assert!(
        local
            .hostpool(&format!("run get {id}"))
            .ok()
            .await
            .contains("waits for signal approve")
    );

    assert_eq!(
        local
            .hostpool(&format!("run signal {id} approve --payload [7]"))
            .json()
            .await,
        json!({"accepted": true})
    );
    let (code, printed) = follower.ends().await;
    assert!(
        code == 0 && printed.lines().count() == 2 && printed.ends_with("pay#1  paying\n"),
        "{printed}"
    );
    assert_eq!(
        local.client.get(id).await.unwrap().output.unwrap().as_str(),
        "[7]"
    );
    assert_eq!(
        local
            .hostpool(&format!("run logs {id} --stage pay"))
            .json()
            .await[0]["message"],
        "paying"
    );
}

#[tokio::test]
async fn a_bulk_cancel_takes_what_matches_and_a_dry_run_nothing() {
    let (local, _worker) = Local::with_worker().await;
    let waiting = [local.waiting_run().await, local.waiting_run().await];
    local
        .hostpool("run create echo --start-at 2999-01-01T00:00:00Z")
        .ok()
        .await;

    assert_eq!(
        local
            .hostpool("run cancel --workflow approval --dry-run")
            .json()
            .await["runIds"],
        json!(waiting)
    );
    assert!(
        local
            .hostpool("run cancel --all --dry-run")
            .ok()
            .await
            .ends_with("would cancel 3 runs\n")
    );
    assert_eq!(
        local.hostpool("run cancel --all --since 1ms").json().await["cancelled"],
        0
    );
    assert_eq!(
        local
            .hostpool("run cancel --workflow approval --since 1h")
            .json()
            .await["cancelled"],
        2
    );
    assert_eq!(
        local
            .hostpool("run list --status cancelled")
            .json()
            .await
            .as_array()
            .unwrap()
            .len(),
        2
    );
    assert_eq!(
        local.hostpool("run list --status pending").json().await[0]["workflow"],
        "echo"
    );
}

#[tokio::test]
async fn failed_runs_are_redriven_in_bulk_or_one_from_a_stage() {
    let (local, _worker) = Local::with_worker().await;
    let failed = [local.failed_run("a").await, local.failed_run("b").await];
    let first_ran = async || local.client.get(failed[0]).await.unwrap().stages[0].started_at;
    let before = first_ran().await;
    local.write("mended", "");

    assert_eq!(
        local
            .hostpool("run redrive --workflow fragile --dry-run")
            .json()
            .await["matched"],
        2
    );
    let refused = local
        .hostpool("run redrive --all --from-stage secnd")
        .exits(1)
        .await;
    assert!(
        refused.stderr.contains("did you mean second?")
            && refused.stderr.contains("2 runs could not"),
        "{refused:?}"
    );
    assert_eq!(
        local
            .hostpool("run redrive --workflow fragile")
            .json()
            .await["redriven"],
        2
    );
    assert!(
        local
            .client
            .wait_all(&failed, |_| ())
            .await
            .unwrap()
            .iter()
            .all(|run| run.status == RunStatus::Completed)
    );
    assert_eq!(first_ran().await, before);

    local
        .hostpool(&format!(
            "run redrive {} --from-stage first --wait",
            failed[0]
        ))
        .ok()
        .await;
    assert!(first_ran().await > before);
}

#[tokio::test]
async fn a_purge_deletes_only_the_finished_runs_that_match() {
    let (local, _worker) = Local::with_worker().await;
    let (failed, open) = (
        local.failed_run("boom").await.to_string(),
        local.waiting_run().await.to_string(),
    );
    local.hostpool("run create echo --wait").ok().await;

    assert_eq!(
        local.hostpool("run purge --older-than 1h").ok().await,
        "purged 0 runs\n"
    );
    assert_eq!(
        local
            .hostpool("run purge --older-than 0 --status completed,cancelled")
            .ok()
            .await,
        "purged 1 run\n"
    );
    assert_eq!(
        ids(&local.hostpool("run list").json().await),
        [&open, &failed]
    );
    assert_eq!(
        local.hostpool("run purge --older-than 0").json().await,
        json!({"purged": 1})
    );
}

#[tokio::test]
async fn artifacts_are_listed_and_saved_byte_for_byte() {
    let (local, _worker, id) = Local::with_invoice().await;
    assert!(
        local
            .hostpool(&format!("run artifacts {id}"))
            .ok()
            .await
            .contains("invoice.html  13     render")
    );
    let saved = local
        .hostpool(&format!("run artifacts {id} invoice.html"))
        .output()
        .await
        .unwrap()
        .stdout;
    assert_eq!(saved, b"<script>\xff\x1b[2J");
    local
        .hostpool(&format!("run artifacts {id} other"))
        .refuses(1, &["no artifact other"])
        .await;
}

#[tokio::test]
async fn a_run_shows_that_a_stopping_worker_cut_it_off() {
    let local = Local::new().await;
    local.write(
        "nap.yaml",
        "{id: nap, stages: [{id: doze, exec: [sh, -c, 'touch began; exec sleep 600']}]}",
    );
    let worker = local
        .worker(&["-w", "nap.yaml", "--shutdown-timeout", "0"])
        .await;
    let id = local.create("nap", json!({})).await;
    until("the stage has begun", async || local.path("began").exists()).await;
    worker.stop().await;

    let shown = local.hostpool(&format!("run get {id}")).ok().await;
    assert!(
        shown.contains("Cut off   1 time, last stage doze"),
        "{shown}"
    );
}
