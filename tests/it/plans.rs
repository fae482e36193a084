//! Pins the indexes that the hot statements use, from the plans that a real host gets.
//!
//! A host keeps a statement's first plan however the tables grow, so that plan must be right
//! whatever they held when it was made. No statement, pinned or not, may read all of a large table.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use hostpool::client::RunFilter;
use hostpool::testing::Postgres;
use hostpool::{
    Client, Host, HostOptions, NewRun, RetentionOptions, RunStatus, Timestamp, Workflow,
};
use serde_json::Value;
use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection};
use tempfile::TempDir;

use crate::engine::support::*;

/// Each hot statement, by the comment that it starts with, and its indexes on [`LARGE_TABLES`].
const PINS: &[(&str, &str)] = &[
    (
        "job_claim",
        "job_by_queue job_pkey run_pkey stage_pkey step_pkey",
    ),
    ("job_list_by_status", "job_pkey"),
    ("job_list_overdue", "job_by_queue job_pkey"),
    ("job_lock_branches", "job_pkey"),
    ("job_renew_if_held", "job_pkey"),
    ("job_wake_if_due", "job_by_timer"),
    ("outbox_claim_if_free", "event_hold_by_retry outbox_pkey"),
    (
        "outbox_read_page",
        "event_hold_by_retry event_hold_pkey outbox_pkey run_pkey run_with_context",
    ),
    ("outbox_settle_if_claimed", "outbox_pkey"),
    (
        "queue_peek",
        "event_hold_by_retry job_by_queue job_by_timer outbox_pkey",
    ),
    ("result_list_by_end", "result_by_end"),
    ("result_list_purgeable", "outbox_pkey result_by_status"),
    ("run_admit_within_limit", "job_by_queue job_pkey"),
    ("run_apply", "job_pkey"),
    (
        "run_keep_matching",
        "cleanup_failed job_pkey result_pkey run_label_pkey run_pkey",
    ),
    (
        "run_list_ids",
        "cleanup_failed result_by_error result_by_status run_by_definition run_by_idempotency_key \
         run_by_parent run_label_pkey run_pkey",
    ),
    ("run_lock", "job_pkey run_pkey"),
    (
        "run_delete",
        "blob_by_run event_hold_pkey journal_pkey outbox_pkey result_by_status result_pkey \
         run_pkey signal_pkey stage_pkey step_pkey",
    ),
    (
        "run_read_summaries",
        "cleanup_failed job_pkey result_pkey run_pkey",
    ),
];

/// The tables that grow with the runs.
const LARGE_TABLES: [&str; 13] = [
    "blob",
    "cleanup",
    "event_hold",
    "held_event",
    "job",
    "journal",
    "outbox",
    "result",
    "run",
    "run_label",
    "signal",
    "stage",
    "step",
];

/// Runs of another workflow in every table that a hot statement reads.
const FILL: &str = "
    SELECT create_run('other', n::text, n::text, '{\"a\": 1}') FROM generate_series(1, 6000) n;
    UPDATE run SET parent_id = (SELECT id FROM run LIMIT 1);
    WITH ended AS (DELETE FROM job WHERE run_id::text ~ '[0-7]$' RETURNING run_id, definition_id)
    INSERT INTO result (run_id, definition_id, sequence, cost, tokens, status, error)
    SELECT run_id, definition_id, 1, 0, 0, 'FAILED', '{\"code\":\"A\",\"message\":\"\"}' FROM ended;
    UPDATE job SET state = 'waiting', wake_at = clock() + '1 day' WHERE run_id::text ~ '[89ab]$';
    INSERT INTO stage (run_id, position, attempt, status) SELECT run_id, 0, 1, 'COMPLETED' FROM result;
    INSERT INTO step (run_id, position, name, kind, started_at) SELECT run_id, 0, 's', 'run', clock() FROM job;
    ANALYZE";

/// A server that logs the plan of every statement.
struct Server {
    postgres: Postgres,
    folder: TempDir,
}

impl Server {
    async fn start() -> Self {
        let folder = TempDir::new().unwrap();
        let settings = [
            "fsync=off",
            "autovacuum=off",
            "logging_collector=on",
            "log_destination=jsonlog",
            "log_filename=plans.log",
            "log_rotation_size=0",
            "log_rotation_age=0",
            "shared_preload_libraries=auto_explain",
            "auto_explain.log_min_duration=0",
            "auto_explain.log_format=json",
            "auto_explain.log_nested_statements=on",
        ];
        let binaries = Postgres::find_binaries().unwrap();
        let postgres = Postgres::start_with(binaries, &folder, &settings)
            .await
            .unwrap();
        Self { postgres, folder }
    }

    /// Runs statements whose plans stay out of the log.
    async fn sql(&self, statements: &str) {
        let mut connection = PgConnection::connect(self.postgres.url()).await.unwrap();
        connection
            .execute("SET search_path = hostpool; SET auto_explain.log_min_duration = -1")
            .await
            .unwrap();
        connection
            .execute(AssertSqlSafe(statements.to_owned()))
            .await
            .unwrap();
    }

    /// How each statement has read the large tables, on connections with this name.
    fn scans_of(&self, application: &str) -> BTreeMap<String, BTreeSet<String>> {
        let log = std::fs::read_to_string(self.folder.path().join("data/log/plans.json")).unwrap();
        let mut scans = BTreeMap::<_, BTreeSet<_>>::new();
        // The last line may be half written.
        for line in log.lines().filter_map(|line| line.parse::<Value>().ok()) {
            let explained = line["message"]
                .as_str()
                .and_then(|text| text.split_once("plan:\n"));
            let Some((_, explained)) =
                explained.filter(|_| line["application_name"] == application)
            else {
                continue;
            };
            let explained: Value = explained.parse().unwrap();
            let name = statement_name(explained["Query Text"].as_str().unwrap());
            collect_scans(&explained["Plan"], scans.entry(name.into()).or_default());
        }
        scans
    }
}

/// The name in the comment that a statement starts with, or else all of its text.
fn statement_name(sql: &str) -> &str {
    let comment = sql
        .strip_prefix("/* ")
        .and_then(|rest| rest.split_once(" */"));
    comment.map_or(sql, |(name, _)| name)
}

/// Adds the index of each scan in `plan`, marked if the scan reads all of an index or a table.
fn collect_scans(plan: &Value, scans: &mut BTreeSet<String>) {
    let table = plan["Relation Name"]
        .as_str()
        .filter(|table| LARGE_TABLES.contains(table));
    if let Some(table) = table {
        match (
            plan["Node Type"].as_str().unwrap(),
            plan["Index Name"].as_str(),
        ) {
            ("ModifyTable" | "Tid Scan", _) => {}
            (_, Some(index)) if plan["Index Cond"].is_string() => drop(scans.insert(index.into())),
            (_, index) => drop(scans.insert(format!("all_of:{}", index.unwrap_or(table)))),
        }
    }
    for child in plan["Plans"].as_array().into_iter().flatten() {
        collect_scans(child, scans);
    }
}

/// Needs every hot statement: it is admitted, claimed, renewed, woken and joined.
fn workflow(gate: &Gate) -> Workflow {
    let nap = stage("nap", async |input, context| {
        context.sleep("nap", Duration::from_millis(100)).await?;
        Ok(input)
    });
    Workflow::builder::<Value>("w")
        .max_concurrent_runs(1)
        .pipe(gate.stage("held"))
        .pipe(nap)
        .parallel((pass("a"), pass("b")))
        .build()
}

/// Prepares the tables with `statements`, and checks the plans that a new host and client then get.
async fn assert_pins_hold_after(statements: &str) {
    let server = Server::start().await;
    let other = Workflow::builder::<Value>("other").pipe(pass("a")).build();
    let with_sink = |url: &str, workflow| {
        Host::builder(url, registry(&[workflow])).event_sink(Recorder::default())
    };
    start(with_sink(server.postgres.url(), &other))
        .await
        .stop()
        .await;
    server.sql(statements).await;

    let retention = RetentionOptions::older_than(Duration::from_millis(1));
    let options = HostOptions {
        job_heartbeat_interval: ms(50),
        retention: Some(retention),
        ..brisk()
    };
    let (url, gate) = (
        format!("{}?application_name=watched", server.postgres.url()),
        Gate::new(),
    );
    let workflow = workflow(&gate);
    let host = start(with_sink(&url, &workflow).options(options)).await;
    let client = Client::connect(&url).await.unwrap();
    for input in 0..2 {
        let run = NewRun::new("w", input).idempotency_key(input.to_string());
        let id = client.create(run).await.unwrap().run_id;
        client.get(id).await.unwrap();
    }
    gate.entered.reach(1).await;
    ticks_pass(&host).await;
    gate.let_through(2);
    let filter = RunFilter::new().workflow("w");
    until("the runs are purged", async || {
        client.list(&filter).await.unwrap().is_empty()
    })
    .await;
    host.stop().await;
    // Only among many runs does a search go on to the index by the time of ending.
    server
        .sql("SELECT create_run('other', '0') FROM generate_series(1, 700)")
        .await;
    let ended = RunFilter::new().ended_since(Timestamp::now());
    client.list(&ended).await.unwrap();
    let open = RunFilter::new().status(RunStatus::Pending);
    let id = client.list_ids(&open).await.unwrap()[0];
    client.delete(id).await.unwrap_err();

    for (name, _) in PINS {
        until(&format!("{name} is in the log"), async || {
            server.scans_of("watched").contains_key(*name)
        })
        .await;
    }
    let scans = server.scans_of("watched");
    let mut wrong = Vec::new();
    for (name, scans) in &scans {
        let found = Vec::from_iter(scans.iter().cloned()).join(" ");
        let is_right = match PINS.iter().find(|(pinned, _)| pinned == name) {
            Some((_, indexes)) => found == *indexes,
            None => !found.contains("all_of:"),
        };
        if !is_right {
            wrong.push(format!("({name:?}, {found:?}),"));
        }
    }
    assert!(
        wrong.is_empty(),
        "these plans have changed:\n{}",
        wrong.join("\n")
    );
}

#[tokio::test]
async fn plans_made_on_new_tables_use_their_indexes() {
    assert_pins_hold_after("").await;
}

#[tokio::test]
async fn plans_made_on_tables_that_are_known_to_be_empty_use_their_indexes() {
    assert_pins_hold_after("VACUUM ANALYZE").await;
}

#[tokio::test]
async fn plans_made_on_filled_tables_use_their_indexes() {
    assert_pins_hold_after(FILL).await;
}
