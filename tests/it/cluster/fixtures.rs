//! The workflows and checks that the tests of rollouts, sizing and healing share.

use std::time::{Duration, Instant};

use serde_json::{Value, json};
use uuid::Uuid;

use super::harness::*;

/// A workflow whose one stage takes `seconds`, and whose output says which version, code and pod
/// ran it.
pub fn work(id: &str, version: &str, code: &str, seconds: f32) -> String {
    let script = format!(r#"sleep {seconds}; echo "\"{version} {code} $HOSTNAME\"""#);
    json!({"id": id, "version": version, "stages": [{"id": "work", "exec": ["sh", "-c", script]}]})
        .to_string()
}

/// The same, after a first stage that waits: `{"signal": {}}` or `{"sleep": ...}`.
pub fn after(mut wait: Value, id: &str, version: &str) -> String {
    let mut workflow: Value = serde_json::from_str(&work(id, version, "a", 0.0)).unwrap();
    wait["id"] = "go".into();
    workflow["stages"].as_array_mut().unwrap().insert(0, wait);
    workflow.to_string()
}

/// A workflow that waits for the signal `go`.
pub fn approval(version: &str) -> String {
    after(json!({"signal": {"timeout": "1h"}}), "approval", version)
}

pub fn stream(test: &Test) -> Stream {
    Stream::start(
        &test.database,
        "work",
        json!({}),
        Duration::from_millis(250),
    )
}

/// Loads the worker under a tag and under its digest, as a pull would, and returns the tagged name.
pub async fn load_as_if_pulled(repository: &str) -> String {
    let image = format!("{repository}:1");
    driver(&["image", &image, BINARIES[0]]).ok().await;
    add_digest(repository, &image).await;
    image
}

/// Makes a loaded image known by its digest too.
pub async fn add_digest(repository: &str, image: &str) {
    let listing = driver(&["exec", "ctr", "images", "list", &format!("name=={image}")])
        .ok()
        .await;
    let digest = listing
        .split_whitespace()
        .find(|word| word.starts_with("sha256:"))
        .unwrap();
    driver(&[
        "exec",
        "ctr",
        "images",
        "tag",
        image,
        &format!("{repository}@{digest}"),
    ])
    .ok()
    .await;
}

impl Test {
    /// A pool's `database`, with a role of its own for the operator.
    pub async fn database_with_operator_role(&self) -> Value {
        let guest = self.database.role_without_ownership().await;
        self.secret("guest", &[("uri", &guest)]).await;
        json!({
            "secretKeyRef": {"name": "database", "key": "uri"},
            "operatorSecretKeyRef": {"name": "guest", "key": "uri"},
        })
    }

    pub async fn run_of(&self, workflow: &str) -> Uuid {
        self.database.create_run(workflow, &json!({})).await
    }

    /// Creates a run, and waits until it is in a state of the table `job`.
    pub async fn run_in_state(&self, workflow: &str, state: &str) -> Uuid {
        let run = self.run_of(workflow).await;
        until(state, async || {
            self.database
                .count(&format!("job WHERE run_id = '{run}' AND state = '{state}'"))
                .await
                == 1
        })
        .await;
        run
    }

    pub async fn pod_running(&self, run: Uuid) -> String {
        let holder = sqlx::query_scalar(
            "SELECT pod FROM host WHERE id = (SELECT host_id FROM job WHERE run_id = $1)",
        );
        holder
            .bind(run)
            .fetch_one(&self.database.sql)
            .await
            .unwrap()
    }

    pub async fn signal(&self, run: Uuid) {
        self.hostpool(&["run", "signal", &run.to_string(), "go"])
            .ok()
            .await;
    }

    /// `hostpool pool VERB p`.
    pub async fn steer(&self, verb: &str) -> Result<String, String> {
        self.hostpool(&["pool", verb, "p", "-n", &self.namespace])
            .outcome("")
            .await
    }

    /// Waits for runs to complete, checks that each ran on its own version at its first attempt,
    /// and says how.
    pub async fn unharmed(&self, runs: &[Uuid]) -> Vec<Ran> {
        self.database.completed(runs).await;
        let rows: Vec<(String, i32, String)> = sqlx::query_as(
            "SELECT d.version, s.attempt, s.output FROM run r JOIN definition d ON d.id = r.definition_id,
               LATERAL (SELECT * FROM stage WHERE run_id = r.id ORDER BY position DESC LIMIT 1) s
             WHERE r.id = ANY ($1) ORDER BY r.id",
        )
        .bind(runs)
        .fetch_all(&self.database.sql)
        .await
        .unwrap();
        let check = |(pinned, attempt, output): (String, i32, String)| {
            let words: Vec<_> = output
                .trim()
                .trim_matches('"')
                .split(' ')
                .map(str::to_owned)
                .collect();
            let [version, code, pod] = words.try_into().unwrap();
            assert_eq!((&version, attempt), (&pinned, 1));
            Ran { version, code, pod }
        };
        rows.into_iter().map(check).collect()
    }

    /// What `kubectl get` shows of a pool in a column.
    pub async fn column(&self, pool: &str, heading: &str) -> String {
        let table = self.kubectl(&["get", "whp", pool]).ok().await;
        let (headings, row) = table.split_once('\n').unwrap();
        let cell = &row[headings.find(heading).unwrap()..];
        cell.split(' ').next().unwrap().to_owned()
    }

    /// The reasons of the Events about pools.
    pub async fn event_reasons(&self) -> String {
        let about_pools = "--field-selector=involvedObject.kind=WorkflowHostPool";
        self.kubectl(&[
            "get",
            "events",
            about_pools,
            "-o",
            "jsonpath={.items[*].reason}",
        ])
        .ok()
        .await
    }
}

#[derive(Debug)]
pub struct Ran {
    pub version: String,
    pub code: String,
    pub pod: String,
}

/// Prints how long something took. The bound allows for a busy machine, yet is far below what it
/// would take otherwise.
pub fn took(what: &str, since: Instant, bound_seconds: u64) {
    let elapsed = since.elapsed();
    println!("{what}: {elapsed:.1?}");
    assert!(elapsed.as_secs() < bound_seconds, "{what} took {elapsed:?}");
}

pub fn message<'a>(status: &'a Status, condition: &str) -> &'a str {
    status.condition(condition)["message"]
        .as_str()
        .unwrap_or_default()
}

pub fn has_reason(status: &Status, condition: &str, reason: &str) -> bool {
    status.condition(condition)["reason"] == reason
}

/// Waits until a revision is in a phase.
pub async fn in_phase(pool: &Pool, revision: &str, phase: &str) -> Status {
    pool.until(&format!("revision {revision} is {phase}"), |status| {
        status.revision(revision)["phase"] == phase
    })
    .await
}
