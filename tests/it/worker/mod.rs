//! A worker as a program: inside the user's own runtime, and under a cap on its memory.

use std::time::Duration;

use hostpool::{RunId, RunStatus};
use serde_json::json;
use sqlx::{Connection, PgConnection};
use tokio::process::Command;

use crate::api::memory_cap::MemoryCap;
use crate::local::{BINARY, Daemon, Finish, Local, until};

const LARGE: usize = 30 << 20;

/// Starts `program.rs`, which `cargo test` builds beside the tests.
fn own_worker(local: &Local, flags: &[&str]) -> Command {
    local.write("greeting.txt", "hello");
    let program = std::path::Path::new(BINARY).with_file_name("examples/own-worker");
    local.command(program.to_str().unwrap(), flags)
}

async fn slots(local: &Local) -> u32 {
    let hosts = async || local.client.hosts(false).await.unwrap();
    until("the worker is there", async || !hosts().await.is_empty()).await;
    hosts().await[0].stats.slots
}

/// Waits for runs, which must complete while `worker` lives.
async fn complete(local: &Local, ids: &[RunId], cap: &MemoryCap) {
    let all = tokio::time::timeout(Duration::from_secs(600), local.client.wait_all(ids, |_| ()));
    let killed = async {
        while !cap.was_killed() {
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    };
    tokio::select! {
        runs = all => for run in runs.unwrap().unwrap() {
            assert_eq!(run.status, RunStatus::Completed, "{run:?}");
        },
        () = killed => panic!("the worker was killed at its cap"),
    }
    println!("peak: {} MiB", cap.assert_kept());
}

#[tokio::test]
async fn a_worker_in_the_users_runtime_has_its_state_and_keeps_its_options_but_for_those_that_flags_name()
 {
    let local = Local::new().await;
    let worker = Daemon::spawn(&mut own_worker(&local, &["--max-attempts", "2"]));
    assert_eq!(slots(&local).await, 17);
    let incident = json!({
        "run": "01a2d580-a745-7260-8000-04d8c857de26",
        "at": "2030-01-31T09:00:00Z",
        "failure": {"code": "TIMEOUT", "message": ""},
    });
    let run = local
        .client
        .wait(local.create("greet", incident).await)
        .await
        .unwrap();
    assert_eq!(run.output.as_ref().unwrap().as_str(), r#""hello TIMEOUT""#);
    worker.stop().await;

    let _worker = Daemon::spawn(&mut own_worker(&local, &["--concurrency", "3"]));
    assert_eq!(slots(&local).await, 3);
}

#[tokio::test]
async fn rust_stages_with_large_inputs_and_outputs_take_turns() {
    let local = Local::new().await;
    let cap = MemoryCap::new(256);
    let _worker = Daemon::spawn(&mut cap.wrap(&own_worker(&local, &["--concurrency", "16"])));
    slots(&local).await;
    let inputs = vec![hostpool::Json::encode(&LARGE).unwrap(); 12];
    let created = local
        .client
        .create_batch(hostpool::NewRun::batch("large", inputs), |_| ())
        .await
        .unwrap();
    let ids: Vec<_> = created.iter().map(|run| run.run_id).collect();

    complete(&local, &ids, &cap).await;

    let output = local.client.get(ids[0]).await.unwrap().output.unwrap();
    assert_eq!(output.as_str(), LARGE.to_string());
}

#[tokio::test]
async fn sixteen_commands_with_large_inputs_and_outputs_take_turns() {
    let local = Local::new().await;
    let stages = json!([{"id": "copy", "exec": ["cat"]}, {"id": "count", "exec": ["wc", "-c"]}]);
    local.write("w.yaml", json!({"id": "w", "stages": stages}).to_string());
    let cap = MemoryCap::new(256);
    let _worker = Daemon::spawn(&mut cap.wrap(&local.hostpool("worker -w w.yaml")));
    slots(&local).await;
    let create = format!(
        "SELECT hostpool.create_run('w', to_json(repeat('x', {LARGE}))) FROM generate_series(1, 16)"
    );
    let mut connection = PgConnection::connect(local.database.url()).await.unwrap();
    let ids: Vec<RunId> = sqlx::query_scalar(sqlx::AssertSqlSafe(create))
        .fetch_all(&mut connection)
        .await
        .unwrap();

    complete(&local, &ids, &cap).await;

    let output = local
        .client
        .stage_output(ids[15], "count")
        .await
        .unwrap()
        .unwrap();
    assert_eq!(output.as_str(), (LARGE + 3).to_string());
}

#[tokio::test]
async fn a_worker_that_may_not_vacuum_says_so_once() {
    let local = Local::new().await;
    let role = format!("guest_{}", rand::random::<u32>());
    let statements = [
        format!("CREATE ROLE {role} LOGIN PASSWORD 'p'"),
        format!("GRANT USAGE ON SCHEMA hostpool TO {role}"),
        format!("GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA hostpool TO {role}"),
    ];
    local
        .psql(&statements.each_ref().map(String::as_str))
        .ok()
        .await;
    let (_, address) = local.database.url().split_once('@').unwrap();
    let as_guest = format!("postgres://{role}:p@{address}");

    for (url, warnings) in [(as_guest.as_str(), 1), (local.database.url(), 0)] {
        let mut worker = Daemon::spawn(own_worker(&local, &[]).env("DATABASE_URL", url));
        worker.prints("started").await;
        if warnings > 0 {
            worker.prints("may not vacuum").await;
        }
        let run = local
            .client
            .wait(local.create("large", json!(1)).await)
            .await
            .unwrap();
        assert_eq!(run.status, RunStatus::Completed);
        assert_eq!(
            worker.stop().await.matches("may not vacuum").count(),
            warnings
        );
    }
}
