//! From release 0.1's chart, operator and workers to today's.

use kube::ResourceExt;
use serde_json::{Value, json};
use tokio::sync::OnceCell;
use uuid::Uuid;

use super::fixtures::*;
use super::harness::*;
use crate::common::old_release;

const OLD_REPOSITORY: &str = "localhost/hostpool-old";
const OLD_IMAGE: &str = "localhost/hostpool-old:0.1.0";
/// How many migrations release 0.1 has.
const OLD_MIGRATIONS: i64 = 2;

/// A pool that 0.1 has run so far, with one pod and a parked revision.
struct OldPool {
    pool: Pool,
    status: Status,
    parked_revision: String,
    /// It waits for a signal, on the parked revision's version.
    parked_run: Uuid,
}

async fn install_old_operator(test: &Test, installs_crds: bool) {
    static IMAGE_LOADED: OnceCell<String> = OnceCell::const_new();
    let binaries = ["hostpool", "hostpool-operator"].map(old_release::binary);
    IMAGE_LOADED
        .get_or_init(async || driver(&["image", OLD_IMAGE]).args(binaries).ok().await)
        .await;
    let chart = old_release::path("source/charts/hostpool");
    let values = format!("image.repository={OLD_REPOSITORY},crds.install={installs_crds}");
    test.operator()
        .install_with("helm", chart.to_str().unwrap(), &[&values])
        .await;
}

async fn install_old_release(test: &Test, mut spec: Value) -> OldPool {
    install_old_operator(test, false).await;
    deploy(test, "1").await;
    spec["image"] = OLD_IMAGE.into();
    spec["oldRevisions"] = json!({"scaleDownDelay": "1s"});
    let pool = test.pool("p", spec).await;
    let parked_revision = pool.ready().await.current().to_owned();
    let parked_run = test.run_in_state("approval", "waiting").await;
    deploy(test, "2").await;
    let status = in_phase(&pool, &parked_revision, "Parked").await;
    pool.pods.settled(1).await;
    assert_eq!(test.database.count("migration").await, OLD_MIGRATIONS);
    OldPool {
        pool,
        status,
        parked_revision,
        parked_run,
    }
}

async fn deploy(test: &Test, version: &str) {
    test.workflows(&[&work("work", version, "a", 0.0), &approval(version)])
        .await;
}

/// Sends the signal as a user of 0.1 would. Today's command needs today's schema.
async fn signal_with_old_release(test: &Test, run: Uuid) {
    command(
        &old_release::binary("hostpool"),
        &["run", "signal", &run.to_string(), "go"],
    )
    .env("DATABASE_URL", test.database.url())
    .ok()
    .await;
}

fn revision_names(status: &Status) -> Vec<&Value> {
    status
        .list("revisions")
        .iter()
        .map(|revision| &revision["name"])
        .collect()
}

async fn assert_schema_is_up_to_date(test: &Test) {
    let before = test.database.count("migration").await;
    assert!(before > OLD_MIGRATIONS);
    test.hostpool(&["migrate"]).ok().await;
    assert_eq!(test.database.count("migration").await, before);
}

#[tokio::test]
async fn a_pool_of_the_old_release_goes_on_scaling_parking_and_waking_and_then_moves_to_this_one() {
    let test = Test::without_operator().await;
    // The new operator follows this Secret, which the old one did not.
    test.secret("settings", &[("REGION", "north")]).await;
    let worker = json!({"name": "worker", "envFrom": [{"secretRef": {"name": "settings"}}]});
    let old = install_old_release(
        &test,
        json!({"template": {"spec": {"containers": [worker]}}}),
    )
    .await;
    let pool = &old.pool;
    let first_pod = pool.pods.settled(1).await.remove(0);
    let stream = stream(&test);

    // The migration takes as long as this lock is held, and the operator works meanwhile.
    let mut obstacle = test.database.sql.begin().await.unwrap();
    sqlx::query("LOCK TABLE migration IN SHARE MODE")
        .execute(&mut *obstacle)
        .await
        .unwrap();
    test.operator().install(&[]).await;
    pool.until("the schema is being migrated", |status| {
        has_reason(status, "DatabaseReachable", "Migrating")
    })
    .await;
    pool.edit(json!({"replicas": 2})).await;
    let migrating = pool
        .until("it has scaled", |status| status["readyReplicas"] == 2)
        .await;
    assert!(
        has_reason(&migrating, "DatabaseReachable", "Migrating"),
        "{migrating:?}"
    );
    obstacle.rollback().await.unwrap();
    let upgraded = pool
        .until("the schema is migrated", |status| {
            status.is("Ready") && has_reason(status, "DatabaseReachable", "AsExpected")
        })
        .await;
    assert_schema_is_up_to_date(&test).await;
    assert_eq!(revision_names(&upgraded), revision_names(&old.status));
    in_phase(pool, &old.parked_revision, "Parked").await;
    let pods = pool.pods.settled(2).await;
    assert!(
        pods.iter()
            .any(|pod| pod.uid() == first_pod.uid() && pod.restarts() == 0),
        "a worker was restarted"
    );

    test.signal(old.parked_run).await;
    let ran = test.unharmed(&[old.parked_run]).await;
    assert!(ran[0].pod.contains(&old.parked_revision), "{ran:?}");
    in_phase(pool, &old.parked_revision, "Drained").await;

    // Another revision of the old image parks, and sleeps through the move to today's image.
    pool.edit(json!({"replicas": 1})).await;
    let waiting = test.run_in_state("approval", "waiting").await;
    deploy(&test, "3").await;
    let last_on_old_image = pool.replaces(&upgraded).await;
    in_phase(pool, upgraded.current(), "Parked").await;
    pool.edit(json!({"image": IMAGE})).await;
    let moved = pool.replaces(&last_on_old_image).await;
    in_phase(pool, last_on_old_image.current(), "Drained").await;

    test.signal(waiting).await;
    let ran = test.unharmed(&[waiting, test.run_of("work").await]).await;
    assert!(ran[0].pod.contains(upgraded.current()), "{ran:?}");
    assert!(ran[1].pod.contains(moved.current()), "{ran:?}");
    test.unharmed(&stream.stop().await).await;
    let reasons = test.event_reasons().await;
    assert!(!reasons.contains("DatabaseChanged"), "{reasons}");
}

#[tokio::test]
async fn an_operator_that_may_not_migrate_says_so_keeps_runs_going_and_starts_a_worker_that_may() {
    let test = Test::without_operator().await;
    let database = test.database_with_operator_role().await;
    let old = install_old_release(&test, json!({"database": database})).await;
    let pool = &old.pool;

    test.operator().install(&[]).await;
    let denied = pool
        .until("the right is missed", |status| {
            has_reason(status, "DatabaseReachable", "MigrationDenied")
        })
        .await;
    let advice = format!("run `hostpool migrate` as the role {}", test.database.name);
    assert!(
        message(&denied, "DatabaseReachable").contains(&advice),
        "{denied:?}"
    );
    assert!(test.steer("why").await.unwrap().contains(&advice));

    signal_with_old_release(&test, old.parked_run).await;
    let ran = test
        .unharmed(&[old.parked_run, test.run_of("work").await])
        .await;
    assert!(ran[0].pod.contains(&old.parked_revision), "{ran:?}");
    assert_eq!(test.database.count("migration").await, OLD_MIGRATIONS);

    pool.edit(json!({"image": IMAGE})).await;
    let moved = pool.replaces(&denied).await;
    assert!(
        has_reason(&moved, "DatabaseReachable", "AsExpected"),
        "{moved:?}"
    );
    assert_schema_is_up_to_date(&test).await;
    in_phase(pool, &old.parked_revision, "Drained").await;
}

#[tokio::test]
async fn the_chart_upgrades_the_old_releases_crds_and_a_pool_keeps_its_revision_and_its_pod() {
    let test = Test::exclusive().await;
    kubectl(&["delete", "-f", "crds"]).ok().await;
    install_old_operator(&test, true).await;
    kubectl(&["wait", "-f", "crds", "--for=condition=Established"])
        .ok()
        .await;
    deploy(&test, "1").await;
    let pool = test.pool("p", json!({"image": OLD_IMAGE})).await;
    let before = pool.ready().await;
    let pod = pool.pods.settled(1).await.remove(0);
    let new_fields = json!({"spec": {"paused": true, "rollout": {"watch": "1m"}}}).to_string();
    let set_new_fields = async || {
        test.kubectl(&["patch", "whp", "p", "--type=merge", "-p", &new_fields])
            .ok()
            .await;
        test.kubectl(&["get", "whp", "p", "-o", "json"])
            .json()
            .await["spec"]["paused"]
            == true
    };
    assert!(!set_new_fields().await, "the CRD is not the old one");

    test.operator().install(&["crds.install=true"]).await;
    until("the new fields are kept", set_new_fields).await;
    let after = pool
        .until("the new operator has written the status", |status| {
            status.is("Ready") && status["operatorLease"].is_string()
        })
        .await;
    assert_eq!(revision_names(&after), revision_names(&before));
    assert_eq!(test.column("p", "PODS").await, "1");
    let ran = test.unharmed(&[test.run_of("work").await]).await;
    assert_eq!(ran[0].pod, pod.name_any());
}
