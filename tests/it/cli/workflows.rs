//! `hostpool workflow`, `run move`, `hosts` and `migrate`.

use serde_json::json;

use crate::local::*;

const NEXT: &str = r#"
id: approval
version: "2"
stages: [{id: prepare, exec: [cat]}, {id: approve, signal: {}}, {id: audit, exec: [echo, '"audited"']}]
---
id: approval
version: "3"
stages: [{id: other, exec: [cat]}]
"#;

#[tokio::test]
async fn a_check_says_what_a_deploy_would_leave_behind() {
    let (local, _worker) = Local::with_worker().await;
    local.waiting_run().await;
    local.write("next.yaml", NEXT);

    let offline = local
        .hostpool("workflow check next.yaml")
        .env_remove("DATABASE_URL")
        .json()
        .await;
    assert_eq!(
        offline[0],
        json!({"workflow": "approval", "version": "2", "stages": 3})
    );
    let checked = local.hostpool("workflow check next.yaml").ok().await;
    assert!(
        checked.contains("a new version; 1 open run left on version 1"),
        "{checked}"
    );
    assert_eq!(
        local.hostpool("workflow check workflows.yaml").json().await[0]["isNew"],
        false
    );

    local.write(
        "clash.yaml",
        "{id: echo, version: '1', stages: [{id: other, exec: [cat]}]}",
    );
    local
        .hostpool("workflow check clash.yaml")
        .refuses(1, &["already stands for other stages"])
        .await;
}

#[tokio::test]
async fn open_runs_are_moved_only_to_a_version_that_they_fit() {
    let (local, _old) = Local::with_worker().await;
    let id = local.waiting_run().await;
    local.write("next.yaml", NEXT);
    let _new = local.worker(&["-w", "next.yaml"]).await;

    let refused = local
        .hostpool(&format!("run move {id} --to-version 3"))
        .exits(1)
        .await;
    assert!(
        refused.stdout.contains("stage prepare has finished work")
            && refused.stderr.contains("nothing was moved"),
        "{refused:?}"
    );
    let all = "run move --workflow approval --version 1 --to-version 2";
    assert_eq!(
        local.hostpool(all).arg("--dry-run").ok().await,
        "would move 1 run to version 2\n"
    );
    assert_eq!(local.client.get(id).await.unwrap().version, "1");
    assert_eq!(local.hostpool(all).json().await["moved"], true);
    local.client.signal(id, "approve", ()).await.unwrap();
    assert_eq!(
        local.hostpool(&format!("run wait {id}")).json().await["output"],
        "audited"
    );
}

#[tokio::test]
async fn a_run_that_no_worker_serves_says_so_and_how_to_move_it() {
    let (local, old) = Local::with_worker().await;
    let id = local.waiting_run().await;
    old.stop().await;
    local.write("next.yaml", NEXT);
    let advice = "No live worker serves approval@1, which has 1 open run. Start one, or: \
                  hostpool run move --workflow approval --version 1";

    let mut dev = Daemon::spawn(&mut local.hostpool("dev --listen 127.0.0.1:0 -w next.yaml"));
    dev.prints(advice).await;
    assert!(
        local
            .hostpool(&format!("run get {id}"))
            .exits(0)
            .await
            .stderr
            .contains(advice)
    );
    Daemon::spawn(&mut local.hostpool(&format!("run wait {id}")))
        .prints(advice)
        .await;
}

#[tokio::test]
async fn routes_and_owners_are_shown_and_set() {
    let (local, _old) = Local::with_worker().await;
    local.write("next.yaml", NEXT);
    let _new = local
        .worker(&["-w", "next.yaml", "--worker-id", "newer"])
        .await;
    let routed = async || {
        local
            .hostpool(r#"run create approval --input {"amount":1}"#)
            .json()
            .await["version"]
            .clone()
    };

    assert_eq!(routed().await, "3");
    local.hostpool("workflow route approval 1").ok().await;
    assert_eq!(routed().await, "1");
    assert!(
        local
            .hostpool("workflow list")
            .ok()
            .await
            .contains("1 (pinned)")
    );
    local.hostpool("workflow route approval --auto").ok().await;
    assert_eq!(routed().await, "3");
    let newest = &local.hostpool("workflow versions approval").json().await[0];
    assert_eq!(
        json!([
            newest["version"],
            newest["routedPercent"],
            newest["servedBy"]
        ]),
        json!(["3", 100, ["newer"]])
    );

    local
        .hostpool("workflow take-over echo --pool shop/billing")
        .ok()
        .await;
    assert!(
        local
            .hostpool("workflow list")
            .ok()
            .await
            .contains("shop/billing")
    );
    assert_eq!(
        local
            .hostpool("workflow take-over echo --release")
            .json()
            .await["previousOwner"],
        "shop/billing"
    );
}

#[tokio::test]
async fn hosts_are_listed_while_they_live() {
    let local = Local::new().await;
    let worker = local
        .worker(&["--worker-id", "alpha", "--concurrency", "3"])
        .await;
    let table = local.hostpool("hosts").ok().await;
    assert!(
        ["alpha", "echo@1", "0/3"]
            .iter()
            .all(|part| table.contains(part)),
        "{table}"
    );
    worker.stop().await;
    assert_eq!(local.hostpool("hosts").json().await, json!([]));
    assert_eq!(local.hostpool("hosts --all").json().await[0]["live"], false);
}

#[tokio::test]
async fn a_schema_is_migrated_once() {
    let local = Local::new().await;
    local
        .hostpool("run list --schema other")
        .refuses(1, &["hostpool migrate"])
        .await;
    assert!(
        local
            .hostpool("migrate --schema other")
            .ok()
            .await
            .starts_with("applied")
    );
    assert_eq!(
        local.hostpool("--schema other migrate").json().await,
        json!({"schema": "other", "applied": 0})
    );
    assert_eq!(
        local.hostpool("run list --schema other").json().await,
        json!([])
    );
}

#[tokio::test]
async fn a_check_says_what_the_worker_would() {
    let folder = tempfile::tempdir().unwrap();
    let scripts = r"
        printf '#!/bin/sh\n' | tee good.sh >plain.sh
        printf '#!/bin/sh\r\n' >crlf.sh
        printf 'echo 1\n' >bare.sh
        chmod +x good.sh crlf.sh bare.sh";
    command("sh", &["-c", scripts])
        .current_dir(&folder)
        .ok()
        .await;
    let check = |keys: &str| {
        let text = format!("id: w\nstages:\n  - {{id: a, {keys}}}");
        std::fs::write(folder.path().join("w.yaml"), text).unwrap();
        command(
            BINARY,
            &["workflow", "check", folder.path().to_str().unwrap()],
        )
    };

    for (keys, cause) in [
        ("exec: ['python3 x.py']", "write `exec` as one string"),
        (
            "exec: ['python3 x.py'], env: {A: '${UNSET_}'}",
            "as one string",
        ),
        (
            "exec: ['python3 x.py'], env: {PATH: '${UNSET_}'}",
            "as one string",
        ),
        ("exec: good.sh, env: {A: '${UNSET_}'}", "write ./good.sh"),
        ("exec: ./x.sh", "cannot run ./x.sh: No such file"),
        ("poll: {exec: ./x.sh}", "cannot run ./x.sh: No such file"),
        ("map: {exec: ./x.sh}", "cannot run ./x.sh"),
        ("exec: cat, undo: {exec: ./x.sh}", "a:undo: cannot run"),
        (
            "race: [{id: b, poll: {exec: ./x.sh}}, {id: c, sleep: 1s}]",
            "cannot run ./x.sh",
        ),
        ("with: outputs.b", "there is no stage b"),
        ("exec: good.sh", "write ./good.sh"),
        ("exec: ./plain.sh", "chmod +x"),
        ("exec: ./crlf.sh", "CRLF"),
        ("exec: ./bare.sh", "`#!` line"),
        ("exec: cat, cwd: jobs", "there is no folder"),
    ] {
        check(keys).refuses(1, &["w.yaml", "line 3", cause]).await;
    }
    let long = "exec: ./good.sh, timeout: 2h";
    check(long)
        .refuses(1, &["w.yaml", "jobAbsoluteTimeout"])
        .await;
    check("map: {exec: cat}, timeout: 2h")
        .refuses(1, &["w.a", "jobAbsoluteTimeout"])
        .await;
    let allowed = check(long).arg("--job-absolute-timeout=3h").json().await;
    assert_eq!(allowed[0].get("warnings"), None);

    // A worker's image may have programs and variables that this machine lacks.
    for (keys, cause) in [
        ("exec: pyhton3 x.py", "cannot run pyhton3"),
        ("exec: cat, env: {A: '${UNSET_}'}", "UNSET_ is not set"),
        (
            "exec: good.sh, env: {PATH: '${UNSET_}'}",
            "UNSET_ is not set",
        ),
        ("http: '${SCORER}/score'", "SCORER is not set"),
        (
            "call: ww",
            "no workflow ww, so another worker must serve it, at line 3; did you mean w?",
        ),
    ] {
        let ended = check(keys).exits(0).await;
        assert!(
            ended.stdout.contains("would fail on this machine"),
            "{ended:?}"
        );
        assert!(ended.stderr.contains(cause), "{ended:?}");
    }
}

#[tokio::test]
async fn the_runs_that_failed_on_some_workers_are_redriven_on_the_routed_version_if_they_fit() {
    let local = Local::new().await;
    let deploy = async |worker: &str, first: &str, last: &str| {
        let stages =
            json!([{"id": first, "exec": ["cat"]}, {"id": "last", "exec": ["sh", "-c", last]}]);
        let workflow = json!({"id": "w", "version": worker, "stages": stages});
        let file = format!("{worker}.yaml");
        local.write(&file, workflow.to_string());
        local.worker(&["-w", &file, "--worker-id", worker]).await
    };
    let mut failed = Vec::new();
    for (worker, first) in [("other", "first"), ("bad-1", "first"), ("bad-2", "renamed")] {
        let _worker = deploy(worker, first, "exit 65").await;
        let id = local.create("w", json!({})).await;
        assert_eq!(local.client.wait(id).await.unwrap().version, worker);
        failed.push(id);
    }
    let _good = deploy("good", "first", "echo 42").await;
    let ended = async |index: usize| {
        let run = local.client.wait(failed[index]).await.unwrap();
        format!("{} {}", run.version, run.status)
    };

    let redrive = "run redrive --all --failed-on bad- --move";
    let refused = local.hostpool(redrive).exits(1).await;
    assert_eq!(refused.stdout, "reopened 1 run\n");
    assert!(
        refused.stderr.contains("does not fit version good"),
        "{refused:?}"
    );
    assert_eq!(ended(0).await, "other FAILED");
    assert_eq!(ended(1).await, "good COMPLETED");
    assert_eq!(ended(2).await, "bad-2 FAILED");

    local.hostpool(redrive).arg("--from-start").ok().await;
    assert_eq!(ended(2).await, "good COMPLETED");
}
