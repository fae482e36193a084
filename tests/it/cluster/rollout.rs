//! Deploys by served version, under a steady stream of runs.

use std::time::{Duration, Instant};

use k8s_openapi::api::apps::v1::Deployment;
use kube::ResourceExt;
use kube::api::ListParams;
use serde_json::json;

use super::fixtures::*;
use super::harness::*;

#[tokio::test]
async fn each_run_finishes_on_its_own_version_and_then_the_old_pods_go() {
    let test = Test::start().await;
    test.workflows(&[&work("work", "1", "a", 0.0), &approval("1")])
        .await;
    let pool = test
        .pool(
            "p",
            json!({"replicas": 2, "oldRevisions": {"scaleDownDelay": "1h"}}),
        )
        .await;
    let first = pool.ready().await;
    let old = first.current();
    let stream = stream(&test);
    let waiting = [
        test.run_in_state("approval", "waiting").await,
        test.run_in_state("approval", "waiting").await,
    ];

    test.workflows(&[&work("work", "2", "a", 0.0), &approval("2")])
        .await;
    pool.replaces(&first).await;
    let held_by = json!([{"workflow": "approval", "version": "1", "openRuns": 2}]);
    let held = pool
        .until("the waiting runs alone hold it", |status| {
            status.revision(old)["heldBy"] == held_by
        })
        .await;
    assert_eq!(
        (
            &held.revision(old)["phase"],
            &held.revision(old)["replicas"]
        ),
        (&json!("Draining"), &json!(1))
    );
    until("the old revision's pod is counted too", async || {
        test.column("p", "PODS").await == "3"
    })
    .await;
    let drawn = test.steer("status").await.unwrap();
    assert!(
        drawn.contains("held by 2 open runs of approval@1"),
        "{drawn}"
    );

    for run in waiting {
        test.signal(run).await;
    }
    assert!(
        test.unharmed(&waiting)
            .await
            .iter()
            .all(|ran| ran.version == "1" && ran.pod.contains(old))
    );
    let ended = Instant::now();
    pool.until("nothing holds it", |status| {
        status.revision(old)["heldBy"].is_null()
    })
    .await;
    took("noticing the last run's end", ended, 5);
    pool.edit(json!({"oldRevisions": {"scaleDownDelay": "1s"}}))
        .await;
    pool.until("it is drained", |status| {
        status.revision(old)["phase"] == "Drained"
    })
    .await;
    pool.pods.settled(2).await;

    let on_old = [
        "run",
        "create",
        "work",
        "--input",
        "{}",
        "--version",
        "1",
        "--wait",
        "-o",
        "json",
    ];
    let revived = test.hostpool(&on_old).json().await;
    assert!(
        revived["output"].as_str().unwrap().contains(old),
        "{revived}"
    );

    pool.edit(json!({"oldRevisions": {"keepFor": "0"}, "rollout": {"watch": "0"}}))
        .await;
    pool.until("its template is gone", |status| {
        status.revision(old).is_null()
    })
    .await;
    let refusal = test.hostpool(&on_old).outcome("").await.unwrap_err();
    assert!(refusal.contains("retired"), "{refusal}");

    let ran = test.unharmed(&stream.stop().await).await;
    assert_eq!(
        (&*ran[0].version, &*ran.last().unwrap().version),
        ("1", "2")
    );
    let reasons = test.event_reasons().await;
    for reason in [
        "RevisionCandidate",
        "RevisionCurrent",
        "RevisionDraining",
        "RevisionDrained",
        "Available",
    ] {
        assert!(reasons.contains(reason), "{reasons}");
    }
}

#[tokio::test]
async fn five_code_only_deploys_leave_one_fleet_and_cost_no_attempt() {
    let test = Test::start().await;
    // Until the last deploy, this stage outlasts any shutdown.
    let deploy = async |code: u32| {
        let (slow, code) = (if code < 5 { 600.0 } else { 0.0 }, code.to_string());
        test.workflows(&[
            &work("work", "1", &code, 0.1),
            &work("slow", "1", &code, slow),
        ])
        .await;
    };
    deploy(0).await;
    let pool = test
        .pool(
            "p",
            json!({
                "replicas": 2,
                "host": {"shutdownTimeout": "1s"},
                "rollout": {"drainTimeout": "0"},
            }),
        )
        .await;
    let mut status = pool.ready().await;
    let stream = stream(&test);
    let slow = test.run_in_state("slow", "running").await;

    for code in 1..=5 {
        deploy(code).await;
        status = pool.replaces(&status).await;
    }
    assert!(
        pool.pods
            .settled(2)
            .await
            .iter()
            .all(|pod| pod.name_any().contains(status.current()))
    );
    assert_eq!(
        test.api::<Deployment>()
            .list(&ListParams::default().labels("hostpool.dev/pool"))
            .await
            .unwrap()
            .items
            .len(),
        1
    );
    assert_eq!(test.unharmed(&[slow]).await[0].code, "5");
    test.unharmed(&stream.stop().await).await;
}

#[tokio::test]
async fn pool_wait_waits_for_the_files_that_are_applied_now_and_fails_with_their_rollback() {
    let test = Test::start().await;
    let wait = async |timeout: &str| {
        let mut wait = test.hostpool(&["pool", "wait", "p", "-n", &test.namespace]);
        wait.args(["--timeout", timeout]).outcome("").await
    };
    test.workflows(&[&work("work", "1", "a", 0.0)]).await;
    let pool = test
        .pool("p", json!({"rollout": {"gate": {"workflow": "work"}}}))
        .await;
    let said = wait("90s").await.unwrap();
    let first = pool.status().await;
    assert!(
        first.is("Ready") && said.contains(first.current()),
        "{said}"
    );

    // Without an operator, Ready goes on describing the old files.
    test.operator().install(&["replicaCount=0"]).await;
    test.operator().pods().settled(0).await;
    test.workflows(&[&work("work", "1", "b", 0.0)]).await;
    assert!(pool.status().await.is("Ready"));
    let refusal = wait("2s").await.unwrap_err();
    assert!(refusal.contains("is not ready after 2s"), "{refusal}");

    pool.edit(json!({"paused": true})).await;
    test.operator().install(&[]).await;
    let paused = pool
        .until("it is paused", |status| {
            has_reason(status, "Ready", "Paused")
        })
        .await;
    assert_eq!(paused.list("revisions").len(), 1);
    pool.edit(json!({"paused": false})).await;
    wait("90s").await.unwrap();
    assert_ne!(pool.status().await.current(), first.current());

    test.workflows(&[&work("work", "1", "c", 0.0).replace("sleep 0", "exit 65")])
        .await;
    let refusal = wait("90s").await.unwrap_err();
    assert!(refusal.contains("is stalled (GateFailed)"), "{refusal}");
}

#[tokio::test]
async fn a_rollout_carries_on_when_the_leader_is_killed_at_each_phase() {
    let test = Test::without_operator().await;
    test.operator()
        .install(&["replicaCount=2", "leaseDuration=3s"])
        .await;
    let deploy = async |version| {
        test.workflows(&[&work("work", version, "a", 0.0), &approval(version)])
            .await
    };
    deploy("1").await;
    let pool = test
        .pool(
            "p",
            json!({"replicas": 2, "oldRevisions": {"scaleDownDelay": "1s"}}),
        )
        .await;
    let first = pool.ready().await;
    let stream = stream(&test);
    let waiting = test.run_in_state("approval", "waiting").await;
    let kill_at = async |what: &str, holds: fn(&Status) -> bool| {
        pool.until(what, holds).await;
        let killed = test.operator().kill_leader().await;
        until("another leads", async || {
            test.operator().leader().await.name_any() != killed
        })
        .await;
    };

    pool.edit(json!({"rollout": {"gate": {"workflow": "approval"}, "steps": [{"percent": 50}]}}))
        .await;
    deploy("2").await;
    kill_at("there is a candidate", |status| {
        !status.in_phase("Candidate").is_null()
    })
    .await;
    kill_at("the gate runs", |status| {
        has_reason(status, "Ready", "GateRunning")
    })
    .await;
    let gates = sqlx::query_scalar("SELECT id FROM run WHERE idempotency_key LIKE 'gate/%'")
        .fetch_all(&test.database.sql)
        .await
        .unwrap();
    let [gate] = gates[..] else {
        panic!("there should be one gate run: {gates:?}")
    };
    assert_eq!(
        test.database
            .count("run r JOIN definition d ON d.id = r.definition_id WHERE d.version = '2'")
            .await,
        1
    );
    test.signal(gate).await;

    kill_at("the step waits", |status| {
        has_reason(status, "Ready", "AwaitingPromotion")
    })
    .await;
    assert_eq!(
        test.database
            .count("workflow WHERE ramp_percent = 50")
            .await,
        2
    );
    test.steer("promote").await.unwrap();
    kill_at("the step is over", |status| status["rollout"].is_null()).await;
    kill_at("the old revision is held", |status| {
        status
            .list("revisions")
            .iter()
            .any(|revision| revision["heldBy"].is_array())
    })
    .await;

    test.signal(waiting).await;
    assert_eq!(test.unharmed(&[waiting]).await[0].version, "1");
    pool.until("the rollout is over", |status| {
        status.is("Ready") && status.revision(first.current())["phase"] == "Drained"
    })
    .await;
    pool.pods.settled(2).await;
    assert_eq!(
        test.unharmed(&stream.stop().await)
            .await
            .last()
            .unwrap()
            .version,
        "2"
    );
}

#[tokio::test]
async fn nothing_is_retired_while_the_database_is_unreachable_or_another_one() {
    let test = Test::without_operator().await;
    test.operator().install(&["secretPollInterval=1s"]).await;
    test.workflows(&[&work("work", "1", "a", 0.0)]).await;
    let pool = test
        .pool("p", json!({"oldRevisions": {"scaleDownDelay": "1h"}}))
        .await;
    let first = pool.ready().await;
    let stream = stream(&test);
    test.workflows(&[&work("work", "2", "a", 0.0)]).await;
    pool.replaces(&first).await;
    let pods = async || {
        pool.pods
            .settled(2)
            .await
            .iter()
            .map(|pod| (pod.name_any(), pod.restarts()))
            .collect::<Vec<_>>()
    };
    let before = pods().await;
    let keeps_everything = async |reason: &str| {
        // Nothing is to happen, so there is nothing to wait for but some passes.
        tokio::time::sleep(Duration::from_secs(3)).await;
        let status = pool.status().await;
        assert!(
            has_reason(&status, "DatabaseReachable", reason) && !status.is("Ready"),
            "{status:?}"
        );
        assert!(!status.to_string().contains("password-of"), "{status:?}");
        assert_eq!(pods().await, before);
    };

    test.database.set_reachable(false).await;
    pool.until("it is unreachable", |status| {
        has_reason(status, "DatabaseReachable", "DatabaseUnreachable")
    })
    .await;
    let old_revisions = json!({"scaleDownDelay": "0", "keepFor": "0"});
    pool.edit(json!({"oldRevisions": old_revisions, "rollout": {"watch": "0"}}))
        .await;
    keeps_everything("DatabaseUnreachable").await;

    let other = Database::create().await;
    test.secret("database", &[("uri", &other.pod_url())]).await;
    pool.until("its tables are missed", |status| {
        has_reason(status, "Stalled", "SchemaMissing")
    })
    .await;
    test.database.set_reachable(true).await;
    let as_its_owner = format!("{}?options=-c%20role%3D{}", other.url(), other.name);
    test.hostpool(&["migrate"])
        .env("DATABASE_URL", as_its_owner)
        .ok()
        .await;
    pool.until("it has changed", |status| {
        has_reason(status, "Stalled", "DatabaseChanged")
    })
    .await;
    keeps_everything("DatabaseChanged").await;

    test.secret("database", &[("uri", &test.database.pod_url())])
        .await;
    pool.until("the old revision goes", |status| {
        status.is("Ready") && status.list("revisions").len() == 1
    })
    .await;
    test.database.completed(&stream.stop().await).await;
}

#[tokio::test]
async fn two_pools_share_a_database_and_a_deleted_pool_leaves_its_runs_to_the_next() {
    let test = Test::start().await;
    test.workflows(&[&work("work", "1", "a", 0.0), &work("work", "2", "a", 0.0)])
        .await;
    let serving =
        |version| json!({"serves": {"definitions": [{"workflow": "work", "version": version}]}});
    let one = test.pool("one", serving("1")).await;
    one.ready().await;
    let two = test.pool("two", serving("2")).await;
    assert_eq!(
        two.ready().await.in_phase("Current")["serves"],
        json!([{"workflow": "work", "version": "2"}])
    );
    let on_two = async || {
        let run = test
            .hostpool(&[
                "run",
                "create",
                "work",
                "--input",
                "{}",
                "--version",
                "2",
                "-o",
                "json",
            ])
            .json()
            .await;
        run["runId"].as_str().unwrap().parse().unwrap()
    };

    let stream = stream(&test);
    let mut runs = Vec::new();
    for _ in 0..5 {
        runs.push(on_two().await);
    }
    assert!(
        test.unharmed(&runs)
            .await
            .iter()
            .all(|ran| ran.pod.starts_with("two-"))
    );
    assert!(
        test.unharmed(&stream.stop().await)
            .await
            .iter()
            .all(|ran| ran.version == "1" && ran.pod.starts_with("one-"))
    );

    test.kubectl(&["delete", "whp", "two", "--cascade=foreground"])
        .ok()
        .await;
    two.pods.settled(0).await;
    let stranded = on_two().await;
    let status = one
        .until("the run is unserved", |status| {
            has_reason(status, "VersionsServed", "UnservedRuns")
        })
        .await;
    assert_eq!(
        status["unserved"],
        json!([{"workflow": "work", "version": "2", "openRuns": 1}])
    );
    assert_eq!(test.column("one", "UNSERVED").await, "1");
    test.pool("two", serving("2")).await;
    test.unharmed(&[stranded]).await;
    one.until("all is served", |status| status.is("VersionsServed"))
        .await;
}
