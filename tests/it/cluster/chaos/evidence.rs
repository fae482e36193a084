//! Gathers what a round left behind, from the tables and the cluster.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::time::{Duration, Instant};

use futures::TryStreamExt;
use hostpool::client::{Client, Purge};
use kube::ResourceExt;
use serde_json::Value;
use uuid::Uuid;

use super::REPLICAS;
use super::checker::Objection;
use super::record::{Execution, Trail};
use crate::cluster::harness::*;

pub struct Evidence {
    /// The runs whose creation was acknowledged. Each one's input is its index.
    pub accepted: Vec<Uuid>,
    pub runs: HashMap<Uuid, StoredRun>,
    pub executions: Vec<Execution>,
    pub events: Events,
    pub freezes: Vec<Freeze>,
    /// Executions and events that were repeated before the first fault.
    pub repeats_when_calm: usize,
}

#[derive(Clone)]
pub struct Freeze {
    pub pod: String,
    pub during: Range<i64>,
}

pub struct StoredRun {
    pub version: String,
    /// With the error, if any. `OPEN` if it has not ended.
    pub status: String,
    pub last_sequence: u32,
    /// In order of position.
    pub outcomes: Vec<Outcome>,
}

pub struct Outcome {
    pub position: usize,
    pub attempt: u32,
    pub recorded_at: i64,
    pub output: Trail,
}

pub async fn read_runs(database: &Database) -> HashMap<Uuid, StoredRun> {
    let mut runs = HashMap::new();
    let mut rows = sqlx::query_as::<_, (Uuid, String, String, i32)>(
        "SELECT run.id, version, concat_ws(' ', coalesce(status, 'OPEN'), error), coalesce(sequence, 0)
         FROM run JOIN definition ON definition.id = run.definition_id LEFT JOIN result ON run_id = run.id",
    )
    .fetch(&database.sql);
    while let Some((id, version, status, sequence)) = rows.try_next().await.unwrap() {
        runs.insert(
            id,
            StoredRun {
                version,
                status,
                last_sequence: sequence as u32,
                outcomes: Vec::new(),
            },
        );
    }

    let mut rows = sqlx::query_as::<_, (Uuid, i32, i32, i64, Option<String>)>(
        "SELECT stage.run_id, position, attempt, (extract(epoch FROM finished_at) * 1e6)::bigint,
                coalesce(convert_from(data, 'UTF8'), output)
         FROM stage LEFT JOIN blob ON output LIKE '@%' AND key = substr(output, 2) ORDER BY position",
    )
    .fetch(&database.sql);
    while let Some((run, position, attempt, recorded_at, output)) = rows.try_next().await.unwrap() {
        // The checker objects to an output that is missing or unreadable, as to any other that is
        // wrong.
        let output = output
            .and_then(|output| serde_json::from_str(&output).ok())
            .unwrap_or_default();
        let outcome = Outcome {
            position: position as usize,
            attempt: attempt as u32,
            recorded_at,
            output,
        };
        runs.get_mut(&run).unwrap().outcomes.push(outcome);
    }
    runs
}

/// Waits for as long as the backlog shrinks, and returns what is still wrong then.
pub async fn settle(test: &Test, pool: &Pool) -> Vec<Objection> {
    let (mut smallest, mut deadline) = (i64::MAX, Instant::now());
    loop {
        let backlog = test
            .database
            .count(
                "(SELECT FROM job UNION ALL SELECT FROM outbox UNION ALL SELECT FROM held_event) _",
            )
            .await;
        if backlog < smallest {
            (smallest, deadline) = (backlog, Instant::now() + PATIENCE);
        }
        let is_late = Instant::now() > deadline;
        if backlog == 0 || is_late {
            let open_work = left_in(
                &test.database,
                &["job", "outbox", "event_hold", "held_event"],
            )
            .await;
            let objections = [open_work, untruths(&test.database, pool).await].concat();
            if objections.is_empty() || is_late {
                return objections;
            }
        }
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
}

/// Purges every run, and returns what that leaves. An interrupted execution's blob lives as long as
/// its run.
pub async fn purge(database: &Database) -> Vec<Objection> {
    let client = Client::connect(&database.url()).await.unwrap();
    client
        .purge(&Purge::older_than(Duration::ZERO), drop)
        .await
        .unwrap();
    left_in(
        database,
        &["run", "result", "stage", "step", "journal", "blob"],
    )
    .await
}

async fn left_in(database: &Database, tables: &[&str]) -> Vec<Objection> {
    let mut objections = Vec::new();
    for table in tables {
        let count = database.count(table).await;
        if count > 0 {
            objections.push(Objection::new(
                "something is left over",
                format!("{count} rows of {table}"),
            ));
        }
    }
    objections
}

/// Compares the pool's status with its pods and with the route.
async fn untruths(database: &Database, pool: &Pool) -> Vec<Objection> {
    let (status, pods) = (pool.status().await, pool.pods.list().await);
    let route = sqlx::query_scalar::<_, String>(
        "SELECT version FROM workflow JOIN definition ON id = route",
    );
    let route = route.fetch_one(&database.sql).await.unwrap();
    let names: BTreeSet<_> = pods.iter().map(|pod| pod.name_any()).collect();
    let hosts: BTreeSet<_> = status
        .list("hosts")
        .iter()
        .map(|host| host["pod"].as_str().unwrap().to_owned())
        .collect();
    let is_current = |pod: &k8s_openapi::api::core::v1::Pod| {
        pod.labels()["hostpool.dev/revision"] == status.current()
    };
    let is_over =
        |revision: &&Value| revision["phase"] == "Drained" || revision["phase"] == "Failed";
    let (pod_left, untrue) = ("something is left over", "the status is untrue");
    [
        (
            pod_left,
            "only the current revision has pods",
            pods.len() == REPLICAS && pods.iter().all(is_current),
        ),
        (
            untrue,
            "all pods are ready",
            pods.iter().all(|pod| pod.is_ready()) && status["readyReplicas"] == pods.len(),
        ),
        (untrue, "its hosts are the pods", hosts == names),
        (
            untrue,
            "the current revision serves the route",
            status.revision(status.current())["serves"][0]["version"] == route,
        ),
        (
            untrue,
            "the other revisions are over",
            status
                .list("revisions")
                .iter()
                .filter(|r| !is_over(r))
                .count()
                == 1,
        ),
        (
            untrue,
            "it is Ready",
            status.is("Ready") && !status.is("Stalled") && status.is("DatabaseReachable"),
        ),
        (
            untrue,
            "every version is served",
            status.is("VersionsServed") && status.list("unserved").is_empty(),
        ),
        (
            untrue,
            "the sink is healthy",
            status.is("EventSinkHealthy") && status["eventSink"]["deadLettered"] == 0,
        ),
    ]
    .into_iter()
    .filter(|&(_, _, holds)| !holds)
    .map(|(rule, claim, _)| Objection::new(rule, format!("not so: {claim}")))
    .collect()
}
