//! Throughput with much in the tables, and over time.

use std::time::{Duration, Instant};

use crate::Result;
use crate::core::{self, TUNED};
use crate::rig::Rig;

/// Two million finished runs, 200,000 sleeping ones and 200,000 jobs of a version that nobody
/// serves, written as the engine would.
const HISTORY: &str = r#"
INSERT INTO definition (workflow, version, structure_hash, structure, first_branches, output_position)
SELECT workflow, 'unserved', structure_hash, structure, first_branches, output_position FROM definition;
CREATE TEMP VIEW served AS SELECT min(id) AS served_id, max(id) AS unserved_id FROM definition;
CREATE TEMP TABLE past AS SELECT n, run_id_at(at, 0) AS id, at, format('{"i":%s,"data":"hello world"}', n) AS payload
FROM generate_series(1, 2400000) n, LATERAL (SELECT now() - interval '30 days' + n * interval '1 second' AS at) t;
INSERT INTO run (id, definition_id, priority, input_checked, created_at, workflow, input)
SELECT id, CASE WHEN n > 2200000 THEN unserved_id ELSE served_id END, 5, true, at, 'noop3', payload FROM past, served;
INSERT INTO result (run_id, definition_id, sequence, cost, tokens, finished_at, status)
SELECT id, served_id, 9, 0, 0, at, CASE WHEN n % 1000 = 0 THEN 'CANCELLED' ELSE 'COMPLETED' END FROM past, served WHERE n <= 2000000;
INSERT INTO stage (run_id, position, attempt, started_at, finished_at, status, worker_id, output)
SELECT id, unnest('{0,1,2}'::int[]), 1, at, at, 'COMPLETED', 'worker', payload FROM past WHERE n <= 2000000;
INSERT INTO job (run_id, branch, queue, definition_id, state, position, sequence, priority, begun, started_at, wake_at)
SELECT id, 0, served_id, served_id, 'waiting', 0, 5, 5, true, at, at + interval '60 days' FROM past, served WHERE n > 2000000 AND n <= 2200000;
INSERT INTO job (run_id, branch, queue, definition_id, state, position, sequence, priority)
SELECT id, 0, unserved_id, unserved_id, 'ready', 0, 1, 5 FROM past, served WHERE n > 2200000;
DROP TABLE past"#;

pub async fn history(rig: &Rig) -> Result {
    // A new server is slower until it has WAL files to reuse, which would flatter the second
    // figure.
    for _ in 0..2 {
        core::drain(&mut rig.database().await?, 1, Some(TUNED)).await?;
    }
    let empty = core::drain(&mut rig.database().await?, 1, Some(TUNED)).await?["stages/s"];
    let mut database = rig.database().await?;
    database.register().await?;
    for statements in [HISTORY, "VACUUM ANALYZE", "CHECKPOINT"] {
        database.execute(statements).await?;
    }
    let full = core::drain(&mut database, 1, Some(TUNED)).await?["stages/s"];
    println!(
        "\nstages/s: {full:.0} with history, {empty:.0} without = {:.2}",
        full / empty
    );
    crate::interfaces::run(&mut database).await
}

/// Keeps a backlog of 10,000 to 20,000 runs in front of one worker for five minutes.
pub async fn steady(rig: &Rig) -> Result {
    let mut database = rig.database().await?;
    let _worker = database
        .workers(1, &[&format!("--concurrency={TUNED}")])
        .await?;
    let mut rates = vec![];
    let mut ahead = database.create("noop3", 10_000).await?;
    for _ in 0..5 {
        let (began, mut runs) = (Instant::now(), 0);
        while began.elapsed() < Duration::from_secs(60) {
            let before = std::mem::replace(&mut ahead, database.create("noop3", 10_000).await?);
            database
                .until(&format!(
                    "SELECT EXISTS (SELECT FROM result WHERE run_id = '{}')",
                    before[before.len() - 1]
                ))
                .await?;
            runs += before.len();
        }
        rates.push(3.0 * runs as f64 / began.elapsed().as_secs_f64());
    }
    let undelivered = database
        .number("SELECT coalesce(sum(size), 0) FROM outbox")
        .await?;
    println!(
        "\nstages/s by minute, creating too: {rates:.0?}; fifth / first = {:.2}; {undelivered} events in the outbox",
        rates[4] / rates[0]
    );
    database.print_statements().await
}
