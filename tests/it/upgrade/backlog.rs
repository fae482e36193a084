//! Workers of both releases share a backlog while the new ones migrate the schema.

use std::convert::Infallible;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::Duration;

use hostpool::DatabaseConfig;
use sqlx::{Executor, Row};
use tokio::time::sleep;

use super::site::Release::{New, Old};
use super::site::{Site, spawn_worker, start_worker};
use crate::common::patience::until;
use crate::common::pgbouncer::pgbouncer;
use crate::common::programs::Daemon;

const CREATE: &str = r#"SELECT create_run('expense', '{"employee": "E", "items": [{"what": "tea", "cents": 300}]}'::text)"#;

const BLOCKED: &str =
    "pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'";
const IS_MIGRATION: &str = "query ~ 'DO \\$try\\$|INDEX CONCURRENTLY'";
const STALLED_BUILD: &str = "pg_stat_progress_create_index
    WHERE datname = current_database() AND phase = 'waiting for old snapshots'";

/// Creates runs without end, as a user's application would.
async fn produce(site: &Site) -> Infallible {
    let mut connection = site.sql("").await;
    loop {
        connection.execute(CREATE).await.unwrap();
        sleep(Duration::from_millis(25)).await;
    }
}

/// Keeps the age of the oldest statement that it sees waiting for a lock, but for the migrations.
async fn watch_waits(site: &Site, longest_ms: &AtomicI64) -> Infallible {
    let mut connection = site.sql("").await;
    let oldest = format!(
        "SELECT coalesce(extract(epoch FROM statement_timestamp() - min(query_start)) * 1000, 0)::bigint
         FROM {BLOCKED} AND NOT {IS_MIGRATION}"
    );
    loop {
        let row = connection
            .fetch_one(sqlx::AssertSqlSafe(oldest.clone()))
            .await
            .unwrap();
        longest_ms.fetch_max(row.get(0), Relaxed);
        sleep(Duration::from_millis(20)).await;
    }
}

/// Waits until more runs have ended.
async fn work_goes_on(site: &Site) {
    let ended = site.count("result").await;
    until("more runs end", async || {
        site.count("result").await >= ended + 20
    })
    .await;
}

/// Starts new workers, whose migrations meet a user's long transaction.
async fn add_new_workers(site: &Site) -> Vec<Daemon> {
    let mut checkout = site.sql(&format!("BEGIN; {CREATE}")).await;
    let mut workers = vec![
        spawn_worker(&mut site.expenses(New), "new"),
        spawn_worker(&mut site.expenses(New), "new"),
    ];
    // It stays open for longer than anybody may wait behind the migration.
    site.wait_for(&format!(
        "{BLOCKED} AND {IS_MIGRATION} AND now() - xact_start > '3s'"
    ))
    .await;
    checkout.execute("COMMIT").await.unwrap();
    for worker in &mut workers {
        worker.prints("started").await;
    }
    workers
}

/// Builds an index through `url`, and has `meanwhile` happen while a report holds the build up.
async fn during_a_build<T>(site: &Site, url: &str, meanwhile: impl Future<Output = T>) -> T {
    let mut report = site
        .sql("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        .await;
    let database = DatabaseConfig::new(url);
    let build = async { database.migrate_with_test_index().await.unwrap() };
    let (_, result) = tokio::join!(build, async {
        site.wait_for(STALLED_BUILD).await;
        let result = meanwhile.await;
        assert_eq!(site.count(STALLED_BUILD).await, 1);
        report.execute("COMMIT").await.unwrap();
        result
    });
    let built = "pg_index WHERE indexrelid = 'job_for_test'::regclass AND indisvalid";
    assert_eq!(site.count(built).await, 1);
    result
}

/// Takes a fleet of old workers through all that an upgrade can bring. Returns the added workers.
async fn roll_out(site: &Site) -> Vec<Daemon> {
    work_goes_on(site).await;
    let mut workers = add_new_workers(site).await;
    let meanwhile = async {
        workers.push(start_worker(&mut site.expenses(Old), "old").await);
        work_goes_on(site).await;
    };
    during_a_build(site, site.0.database.url(), meanwhile).await;
    for (first, then) in [("old", "new"), ("new", "old")] {
        site.wait_for(&format!(
            "stage a JOIN stage b USING (run_id)
             WHERE a.worker_id = '{first}' AND b.worker_id = '{then}' AND a.position < b.position"
        ))
        .await;
    }
    workers
}

#[tokio::test]
async fn no_statement_waits_two_seconds_and_every_run_completes_once() {
    let site = Site::new().await;
    let old = start_worker(&mut site.expenses(Old), "old").await;
    let longest_ms = AtomicI64::new(0);

    let workers = tokio::select! {
        workers = roll_out(&site) => workers,
        never = produce(&site) => match never {},
        never = watch_waits(&site, &longest_ms) => match never {},
    };
    until("no run is open", async || site.count("job").await == 0).await;

    let longest_ms = longest_ms.into_inner();
    println!("the longest wait for a lock took {longest_ms} ms");
    assert!(longest_ms > 0, "no statement met the migration");
    assert!(longest_ms < 2000, "a statement waited {longest_ms} ms");
    // The example adds a quarter to the run's cost, in a step.
    let paid_once = "result WHERE status = 'COMPLETED' AND cost = 250000000";
    assert_eq!(site.count("run").await, site.count(paid_once).await);
    assert_eq!(site.count("stage WHERE attempt > 1").await, 0);
    for worker in workers.into_iter().chain([old]) {
        let printed = worker.stop().await;
        assert!(!printed.contains("ERROR"), "{printed}");
    }
}

#[tokio::test]
async fn migrations_and_an_index_build_go_through_pgbouncer_while_an_old_worker_starts() {
    let site = Site::new().await;
    start_worker(&mut site.expenses(Old), "old")
        .await
        .stop()
        .await;
    site.sql(CREATE).await;
    let (port, _bouncer) = pgbouncer(site.0.database.url(), 2).await;
    let mut pooled: url::Url = site.0.database.url().parse().unwrap();
    pooled.set_port(Some(port)).unwrap();

    let meanwhile = async {
        let _old = start_worker(&mut site.expenses(Old), "old").await;
        site.wait_for("result WHERE status = 'COMPLETED'").await;
    };
    during_a_build(&site, pooled.as_str(), meanwhile).await;
}
