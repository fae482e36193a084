//! Pools that are deleted, and then made again or renamed.

use std::path::Path;

use serde_json::{Value, json};

use super::fixtures::*;
use super::harness::*;
use crate::common::manual::blocks;

#[tokio::test]
async fn a_renamed_pool_takes_over_its_workflows_and_names_an_owner_that_it_cannot_see() {
    let test = Test::start().await;
    test.workflows(&[&work("work", "1", "a", 0.0)]).await;
    test.pool("before", json!({})).await.ready().await;
    test.kubectl(&["delete", "whp", "before"]).ok().await;
    test.workflows(&[&work("work", "2", "a", 0.0)]).await;
    let pool = test.pool("p", json!({})).await;
    let owned = format!("workflow WHERE owner = '{}/p'", test.namespace);
    until("it owns the workflow", async || {
        test.database.count(&owned).await == 1
    })
    .await;
    let ran = test.unharmed(&[test.run_of("work").await]).await;
    assert_eq!(ran[0].version, "2");

    test.database
        .execute("UPDATE workflow SET owner = 'elsewhere/p'")
        .await;
    test.workflows(&[&work("work", "3", "a", 0.0)]).await;
    let stalled = pool
        .until("it is stalled", |status| {
            has_reason(status, "Stalled", "OwnedByAnotherPool")
        })
        .await;
    let advice = message(&stalled, "Stalled");
    assert!(advice.contains("the pool elsewhere/p"), "{advice}");
    let command: Vec<_> = advice.split('`').nth(1).unwrap().split(' ').collect();
    test.hostpool(&command[1..]).ok().await;
    pool.ready().await;
    let ran = test.unharmed(&[test.run_of("work").await]).await;
    assert_eq!(ran[0].version, "3");
}

/// The objects of a kind, as the manual's backup has them.
async fn back_up(test: &Test, kind: &str) -> String {
    let mut list = test.kubectl(&["get", kind, "-o", "json"]).json().await;
    for object in list["items"].as_array_mut().unwrap() {
        for field in ["uid", "resourceVersion", "ownerReferences"] {
            object["metadata"][field] = Value::Null;
        }
    }
    list.to_string()
}

#[tokio::test]
async fn runs_of_an_old_version_complete_after_their_pool_is_made_again_or_restored() {
    let test = Test::start().await;
    let spec = json!({"oldRevisions": {"scaleDownDelay": "1s"}});
    test.workflows(&[&approval("1")]).await;
    let pool = test.pool("p", spec.clone()).await;
    let first = pool.ready().await;
    let old = first.current();
    let runs = [
        test.run_in_state("approval", "waiting").await,
        test.run_in_state("approval", "waiting").await,
    ];
    test.workflows(&[&approval("2")]).await;
    let second = in_phase(&pool, old, "Parked").await;
    let records = back_up(&test, "whr").await;
    let delete_pool = async || {
        test.kubectl(&["delete", "whp", "p", "--cascade=foreground"])
            .ok()
            .await
    };

    delete_pool().await;
    test.pool("p", spec.clone()).await;
    assert_eq!(pool.ready().await.current(), second.current());
    test.signal(runs[0]).await;
    assert!(test.unharmed(&runs[..1]).await[0].pod.contains(old));

    // The records come back after the pool, whose spec has moved on since the backup.
    delete_pool().await;
    test.kubectl(&["delete", "whr", "-l", "hostpool.dev/pool=p"])
        .ok()
        .await;
    test.workflows(&[&approval("3")]).await;
    test.pool("p", spec).await;
    let third = pool
        .until("the run is unserved", |status| {
            status.is("Ready") && has_reason(status, "VersionsServed", "UnservedRuns")
        })
        .await;
    test.kubectl(&["create", "-f", "-"])
        .outcome(&records)
        .await
        .unwrap();
    pool.until("the old revision is back", |status| {
        assert_eq!(status.current(), third.current());
        status.revision(old)["phase"] == "Parked"
    })
    .await;
    test.signal(runs[1]).await;
    assert!(test.unharmed(&runs[1..]).await[0].pod.contains(old));
}

#[tokio::test]
async fn a_pool_that_is_made_again_on_another_database_starts_afresh() {
    let test = Test::start().await;
    test.workflows(&[&approval("1")]).await;
    let pool = test.pool("p", json!({})).await;
    let first = pool.ready().await;
    test.run_in_state("approval", "waiting").await;
    test.workflows(&[&approval("2")]).await;
    pool.replaces(&first).await;
    test.kubectl(&["delete", "whp", "p", "--cascade=foreground"])
        .ok()
        .await;

    let other = Database::create().await;
    test.secret("database", &[("uri", &other.pod_url())]).await;
    let fresh = test.pool("p", json!({})).await.ready().await;
    assert_eq!(fresh.list("revisions").len(), 1);
    test.kubectl(&["get", &format!("whr/p-{}", first.current())])
        .ok()
        .await;
}

#[tokio::test]
async fn the_runbooks_backup_brings_back_the_database_the_pool_and_its_parked_revision() {
    let test = Test::start().await;
    test.workflows(&[&approval("1")]).await;
    let pool = test
        .pool("p", json!({"oldRevisions": {"scaleDownDelay": "1s"}}))
        .await;
    let first = pool.ready().await;
    let run = test.run_in_state("approval", "waiting").await;
    test.workflows(&[&approval("2")]).await;
    let second = in_phase(&pool, first.current(), "Parked").await;

    let folder = tempfile::tempdir().unwrap();
    let binaries = Path::new(BINARIES[0]).parent().unwrap().display();
    let path = format!("{binaries}:{}", std::env::var("PATH").unwrap());
    let follow_runbook = async |program: &str| {
        let mut scripts = blocks("docs/runbook.md", "sh").into_iter();
        let script = scripts.find(|script| script.contains(program)).unwrap();
        let script = script
            .replace("NAMESPACE", &test.namespace)
            .replace("NAME", "p");
        command("bash", &["-euo", "pipefail", "-c", &script])
            .env("DATABASE_URL", test.database.url())
            .env("PATH", &path)
            .current_dir(&folder)
            .ok()
            .await
    };
    follow_runbook("pg_dump").await;
    test.kubectl(&["delete", "whp", "p", "--cascade=foreground"])
        .ok()
        .await;
    test.kubectl(&["delete", "whr", "--all"]).ok().await;
    pool.pods.settled(0).await;
    test.database.execute("DROP SCHEMA hostpool CASCADE").await;

    follow_runbook("pg_restore").await;
    assert_eq!(pool.ready().await.current(), second.current());
    test.signal(run).await;
    assert!(test.unharmed(&[run]).await[0].pod.contains(first.current()));
    let new = test.run_in_state("approval", "waiting").await;
    test.signal(new).await;
    assert_eq!(test.unharmed(&[new]).await[0].version, "2");
}
