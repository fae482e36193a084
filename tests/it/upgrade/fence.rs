//! The database keeps 0.1 off the runs of a version that needs a newer engine.
//!
//! Version 2 of each workflow here is marked as such by hand. Its stages are like those of version
//! 1, so nothing but the database stands between 0.1 and its runs.

use std::time::Duration;

use hostpool::{RunId, RunStatus};
use sqlx::{Executor, Row};

use super::receiver::Receiver;
use super::site::Release::{self, New, Old};
use super::site::{Site, start_worker};
use crate::common::patience::until;
use crate::common::programs::{Daemon, Finish};

/// The input of `work` says what its stage does.
const WORKFLOWS: &str = r#"
id: work
version: "VERSION"
stages:
  - id: act
    retry: {delay: 1m}
    exec:
      - sh
      - -c
      - |
        case $(cat) in
          *block*) while [ ! -e go ] && [ -e 1.yaml ]; do sleep 0.2; done ;;
          *retry*) test -e go ;;
          *fail*) test -e go || exit 65 ;;
        esac
---
id: limited
version: "VERSION"
maxConcurrentRuns: 5
stages:
  - {id: approve, signal: {timeout: 7d}}
"#;

const IS_MARKED: &str = "definition_id IN (SELECT id FROM definition WHERE version = '2')";

struct Fenced {
    site: Site,
    receiver: Receiver,
}

impl Fenced {
    async fn new() -> Self {
        let fenced = Self {
            site: Site::new().await,
            receiver: Receiver::closed().await,
        };
        for version in ["1", "2"] {
            fenced.site.0.write(
                &format!("{version}.yaml"),
                WORKFLOWS.replace("VERSION", version),
            );
        }
        fenced.worker(New, "-w 1.yaml -w 2.yaml").await.stop().await;
        fenced
            .site
            .sql("UPDATE definition SET engine = 2 WHERE version = '2'")
            .await;
        fenced
    }

    async fn worker(&self, release: Release, flags: &str) -> Daemon {
        let words = format!("worker --event-sink {} {flags}", self.receiver.url);
        start_worker(
            &mut self.site.hostpool(release, &words),
            &format!("{release:?}"),
        )
        .await
    }

    /// Has 0.1 create a run of a marked version, and waits until its job or result is as told.
    async fn run_with(&self, words: &str, table: &str, condition: &str) -> RunId {
        let id = self.site.create(Old, &format!("{words} --version 2")).await;
        self.site
            .wait_for(&format!("{table} WHERE run_id = '{id}' AND {condition}"))
            .await;
        id
    }

    /// Every row that the runs of marked versions have in `job` and `result`.
    async fn marked_rows(&self) -> Vec<String> {
        let rows = format!(
            "SELECT to_json(job)::text FROM job WHERE {IS_MARKED} UNION ALL
             SELECT to_json(result)::text FROM result WHERE {IS_MARKED} ORDER BY 1"
        );
        let rows = self
            .site
            .sql("")
            .await
            .fetch_all(sqlx::AssertSqlSafe(rows))
            .await;
        rows.unwrap().iter().map(|row| row.get(0)).collect()
    }

    async fn completes(&self, id: RunId) {
        self.receiver.gets_all_up_to(id, "workflow.completed").await;
    }
}

#[tokio::test]
async fn an_old_worker_only_delivers_their_events_and_does_its_own_work_beside_them() {
    let fenced = Fenced::new().await;
    let site = &fenced.site;
    let new = fenced.worker(New, "-w 2.yaml").await;
    let completed = fenced
        .run_with("work", "result", "status = 'COMPLETED'")
        .await;
    let running = fenced
        .run_with(r#"work --input "block""#, "job", "state = 'running'")
        .await;
    let due = fenced
        .run_with(r#"work --input "retry""#, "job", "state = 'waiting'")
        .await;
    new.kill().await;
    let ready = fenced.run_with("work", "job", "state = 'ready'").await;
    let held = fenced.run_with("limited", "job", "state = 'held'").await;
    // Past the lease and the retry's delay.
    site.0
        .database
        .advance(Duration::from_secs(600))
        .await
        .unwrap();
    let before = fenced.marked_rows().await;

    fenced.receiver.open();
    let flags = "-w 1.yaml --serves all --retention-older-than 1ms";
    let old = fenced.worker(Old, flags).await;
    fenced.completes(completed).await;
    fenced
        .receiver
        .gets_all_up_to(ready, "workflow.created")
        .await;
    // The second round begins after a whole tick, with all the marked runs' events delivered.
    for _ in 0..2 {
        for words in ["work --version 1", "limited --version 1"] {
            let id = site.create(Old, words).await;
            if words.starts_with("limited") {
                site.hostpool(Old, &format!("run signal {id} approve"))
                    .ok()
                    .await;
            }
            fenced.completes(id).await;
        }
        // Its retention stops at the first marked run, and `work` has the versions before that.
        let own = format!("run WHERE workflow = 'work' AND NOT {IS_MARKED}");
        until("0.1 has purged its own runs", async || {
            site.count(&own).await == 0
        })
        .await;
    }
    assert_eq!(fenced.marked_rows().await, before);

    site.0.write("go", "");
    let _new = fenced.worker(New, "-w 2.yaml").await;
    site.hostpool(New, &format!("run signal {held} approve"))
        .ok()
        .await;
    for id in [running, due, ready, held] {
        fenced.completes(id).await;
    }
    assert_eq!(site.count("stage WHERE worker_id = 'Old'").await, 0);
    old.stop().await;
}

#[tokio::test]
async fn old_commands_change_none_of_their_runs_but_for_a_signal() {
    let fenced = Fenced::new().await;
    let site = &fenced.site;
    fenced.receiver.open();
    let new = fenced.worker(New, "-w 1.yaml -w 2.yaml").await;
    let failed = fenced
        .run_with(r#"work --input "fail""#, "result", "status = 'FAILED'")
        .await;
    let waiting = fenced.run_with("limited", "job", "state = 'waiting'").await;
    fenced
        .receiver
        .gets_all_up_to(failed, "workflow.failed")
        .await;
    new.stop().await;
    let ready = fenced.run_with("work", "job", "state = 'ready'").await;
    let own = site.create(Old, "work --version 1").await;
    // A purge spares runs that may have undelivered events, whatever their engine.
    site.hostpool(New, "events discard --workflow work --undelivered")
        .ok()
        .await;
    let before = fenced.marked_rows().await;

    for words in [
        format!("cancel {ready}"),
        format!("cancel {waiting}"),
        "cancel --workflow limited".into(),
        format!("redrive {failed}"),
        "redrive --workflow work".into(),
        "purge --older-than 0".into(),
        format!("move {ready} --to-version 1"),
        format!("move {own} --to-version 2"),
    ] {
        let ended = site.hostpool(Old, &format!("run {words}")).exits(1).await;
        let printed = ended.stdout + &ended.stderr;
        assert!(
            printed.contains("needs a newer hostpool"),
            "{words}: {printed}"
        );
    }
    assert_eq!(fenced.marked_rows().await, before);
    assert_eq!(site.count(&format!("run WHERE {IS_MARKED}")).await, 3);

    site.hostpool(Old, &format!("run cancel {own}")).ok().await;
    site.hostpool(Old, &format!("run signal {waiting} approve --payload 7"))
        .ok()
        .await;
    site.hostpool(New, &format!("run cancel {ready}"))
        .ok()
        .await;
    site.hostpool(New, &format!("run redrive {failed}"))
        .ok()
        .await;
    site.0.write("go", "");
    let _new = fenced.worker(New, "-w 2.yaml").await;
    fenced.completes(failed).await;
    fenced.completes(waiting).await;
    let client = &site.0.client;
    assert_eq!(
        client.get(waiting).await.unwrap().output.unwrap().as_str(),
        "7"
    );
    assert_eq!(
        client.get(ready).await.unwrap().status,
        RunStatus::Cancelled
    );
}

#[tokio::test]
async fn this_release_stays_away_from_a_version_that_needs_a_later_one() {
    let fenced = Fenced::new().await;
    let site = &fenced.site;
    fenced.receiver.open();
    let ready = fenced.run_with("work", "job", "state = 'ready'").await;
    let ended = fenced.run_with("work", "job", "state = 'ready'").await;
    site.hostpool(New, &format!("run cancel {ended}"))
        .ok()
        .await;
    site.sql("UPDATE definition SET engine = 1000 WHERE version = '2'")
        .await;
    let before = fenced.marked_rows().await;

    let worker = fenced
        .worker(New, "-w 1.yaml --serves all --retention-older-than 1ms")
        .await;
    fenced
        .receiver
        .gets_all_up_to(ended, "workflow.cancelled")
        .await;
    let own = site.create(New, "work --version 1").await;
    fenced.completes(own).await;
    let own = format!("run WHERE id = '{own}'");
    until("it has purged its own run", async || {
        site.count(&own).await == 0
    })
    .await;
    for words in [
        format!("run cancel {ready}"),
        format!("run redrive {ended}"),
    ] {
        site.hostpool(New, &words)
            .refuses(1, &["needs a newer hostpool"])
            .await;
    }

    assert_eq!(fenced.marked_rows().await, before);
    let printed = worker.stop().await;
    assert!(!printed.contains("needs a newer"), "{printed}");
}
