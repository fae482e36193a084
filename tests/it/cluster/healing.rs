//! What the operator puts right by itself.

use std::time::{Duration, Instant};

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use serde_json::json;

use super::fixtures::*;
use super::harness::*;

#[tokio::test]
async fn the_run_of_an_oom_killed_worker_finishes_long_before_its_lease_would_run_out() {
    let test = Test::start().await;
    test.workflows(&[
        &work("work", "1", "a", 0.0).replace("sleep 0", "mkdir /tmp/once && sleep 600")
    ])
    .await;
    let worker = json!({
        "name": "worker",
        "resources": {"limits": {"memory": "96Mi"}},
        "volumeMounts": [{"name": "memory", "mountPath": "/memory"}],
    });
    let template = json!({"spec": {"containers": [worker], "volumes": [{"name": "memory", "emptyDir": {"medium": "Memory"}}]}});
    let pool = test
        .pool("p", json!({"replicas": 2, "template": template}))
        .await;
    pool.ready().await;
    let run = test.run_in_state("work", "running").await;
    let victim = test.pod_running(run).await;
    let other = pool
        .pods
        .settled(2)
        .await
        .iter()
        .map(Pod::name_any)
        .find(|name| *name != victim)
        .unwrap();
    test.kubectl(&["exec", &other, "--", "mkdir", "/tmp/once"])
        .ok()
        .await;

    // A file takes the memory, so that the largest process, which the kernel picks, is the worker.
    test.kubectl(&[
        "exec",
        &victim,
        "--",
        "sh",
        "-c",
        "cat /dev/zero >/memory/ballast",
    ])
    .outcome("")
    .await
    .unwrap_err();
    let killed = Instant::now();
    until("the lease is released", async || {
        test.database.count("job WHERE losses = 0").await == 0
    })
    .await;
    took("releasing the lease", killed, 10);
    test.unharmed(&[run]).await;
    took("finishing the run", killed, 15);
    // The file outlives the container, so the latest end may be that of a restart, for the same
    // cause.
    let ends = test
        .kubectl(&["get", "pod", &victim, "-o", "jsonpath={..terminated}"])
        .ok()
        .await;
    assert!(ends.contains("OOM"), "{ends}");
}

#[tokio::test]
async fn the_job_of_a_pod_that_the_kubelet_evicts_is_released_at_once_with_an_event() {
    let test = Test::start().await;
    test.workflows(&[&work("work", "1", "a", 600.0)]).await;
    // A container's log counts as its storage, and is measured more often than a volume.
    let flood = "until [ -e /tmp/flood ]; do sleep 0.2; done
                 yes $(printf %01000d 0) | head -c 4000000
                 sleep 600";
    let sidecar = json!({
        "name": "noisy",
        "image": IMAGE,
        "command": ["sh", "-c", flood],
        "resources": {"limits": {"ephemeral-storage": "2Mi"}},
        "volumeMounts": [{"name": "hostpool-tmp", "mountPath": "/tmp"}],
        "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
    });
    let pool = test
        .pool(
            "p",
            json!({"template": {"spec": {"containers": [sidecar]}}}),
        )
        .await;
    pool.ready().await;
    let run = test.run_in_state("work", "running").await;
    let victim = test.pod_running(run).await;

    test.kubectl(&["exec", &victim, "--", "touch", "/tmp/flood"])
        .ok()
        .await;
    let elsewhere = format!("job j JOIN host h ON h.id = j.host_id WHERE h.pod <> '{victim}'");
    until("another pod runs the job", async || {
        test.database.count(&elsewhere).await == 1
    })
    .await;
    until("an Event says why", async || {
        test.event_reasons().await.contains("WorkerEvicted")
    })
    .await;
}

#[tokio::test]
async fn a_force_deleted_pod_keeps_its_leases() {
    let test = Test::start().await;
    test.workflows(&[&work("work", "1", "a", 600.0)]).await;
    let pool = test.pool("p", json!({})).await;
    pool.ready().await;
    let run = test.run_in_state("work", "running").await;
    let pod = pool.pods.settled(1).await.remove(0);

    // Frozen, it cannot hand its stage back: for all that Kubernetes can tell, it is still running
    // it.
    pod.signal("STOP").await.unwrap();
    test.kubectl(&["delete", "pod", &pod.name_any(), "--force"])
        .ok()
        .await;
    pool.pods.settled(1).await;
    pool.until("the operator has seen its successor", |status| {
        status.is("Ready") && status["hosts"][0]["pod"] != pod.name_any()
    })
    .await;
    assert_eq!(test.pod_running(run).await, pod.name_any());
}

#[tokio::test]
async fn every_pod_can_be_evicted_under_load_one_at_a_time() {
    let test = Test::start().await;
    test.workflows(&[&work("work", "1", "a", 0.5)]).await;
    let pool = test.pool("p", json!({"replicas": 2})).await;
    pool.ready().await;
    let stream = stream(&test);
    let drain = async |pods: Vec<Pod>| {
        for pod in pods {
            until("the budget allows the eviction", async || {
                pool.pods.evict(&pod.name_any()).await
            })
            .await;
        }
    };
    drain(pool.pods.settled(2).await).await;
    pool.edit(json!({"replicas": 1})).await;
    // Even the only pod.
    drain(pool.pods.settled(1).await).await;
    test.unharmed(&stream.stop().await).await;
}

#[tokio::test]
async fn common_metadata_reaches_the_children_and_restarts_nothing() {
    let test = Test::start().await;
    test.workflows(&[ECHO]).await;
    let labels = json!({"team": "billing", "tier": "gold", "hostpool.dev/pool": "other"});
    let common = json!({"labels": labels, "annotations": {"example.org/owner": "kim"}});
    let pool = test
        .pool("p", json!({"replicas": 2, "commonMetadata": common}))
        .await;
    let name = format!("p-{}", pool.ready().await.current());
    let names = |pods: Vec<Pod>| pods.iter().map(Pod::name_any).collect::<Vec<_>>();
    let pods = names(pool.pods.settled(2).await);
    let all_children_have = async |expected: &str| {
        let fields = r"jsonpath={range .items[*].metadata}{.labels.team},{.labels.tier},{.labels.by},{.annotations.example\.org/owner};{end}";
        test.kubectl(&["get", "whr,deployment,pdb,configmap", &name, "-o", fields])
            .ok()
            .await
            == expected.repeat(4)
    };
    assert!(all_children_have("billing,gold,,kim;").await);

    test.kubectl(&["label", "whr,deployment,pdb,configmap", &name, "by=hand"])
        .ok()
        .await;
    let common = json!({"labels": {"team": "shop", "tier": null}, "annotations": null});
    pool.edit(json!({"commonMetadata": common})).await;
    until("only what the pool gave has changed", async || {
        all_children_have("shop,,hand,;").await
    })
    .await;
    assert_eq!(names(pool.pods.settled(2).await), pods);
}

#[tokio::test]
async fn the_disruption_budget_decides_whether_a_drain_waits_for_a_sibling_that_is_not_ready() {
    let test = Test::start().await;
    test.workflows(&[ECHO]).await;
    let check = json!({"command": ["test", "!", "-e", "/tmp/ill"]});
    let probe = json!({"exec": check, "periodSeconds": 1, "failureThreshold": 1});
    let worker = json!({"name": "worker", "readinessProbe": probe});
    let template = json!({"spec": {"containers": [worker]}});
    let pool = test
        .pool("p", json!({"replicas": 2, "template": template}))
        .await;
    let name = format!("p-{}", pool.ready().await.current());
    let pods = pool.pods.settled(2).await;
    let (ill, healthy) = (pods[0].name_any(), pods[1].name_any());

    test.kubectl(&["exec", &ill, "--", "touch", "/tmp/ill"])
        .ok()
        .await;
    let one_is_healthy = "--for=jsonpath={.status.currentHealthy}=1";
    test.kubectl(&["wait", "pdb", &name, one_is_healthy])
        .ok()
        .await;
    assert!(!pool.pods.evict(&healthy).await);

    pool.edit(json!({"disruptionBudget": {"maxUnavailable": "100%"}}))
        .await;
    until("the healthy pod can be evicted", async || {
        pool.pods.evict(&healthy).await
    })
    .await;
}

#[tokio::test]
async fn a_rotated_password_restarts_the_pods_in_place() {
    let test = Test::without_operator().await;
    test.operator().install(&["secretPollInterval=1s"]).await;
    test.workflows(&[&work("work", "1", "a", 0.2)]).await;
    let pool = test.pool("p", json!({"replicas": 2})).await;
    let first = pool.ready().await;
    let old: Vec<_> = pool
        .pods
        .settled(2)
        .await
        .iter()
        .map(Pod::name_any)
        .collect();
    let stream = stream(&test);

    test.secret(
        "database",
        &[("uri", &test.database.rotate_password().await)],
    )
    .await;
    until("all pods are new", async || {
        pool.pods
            .list()
            .await
            .iter()
            .all(|pod| !old.contains(&pod.name_any()))
    })
    .await;
    test.unharmed(&stream.stop().await).await;

    // Whoever still had the old password could not come back from this.
    test.database.set_reachable(false).await;
    pool.until("the operator is cut off", |status| {
        !status.is("DatabaseReachable")
    })
    .await;
    test.database.set_reachable(true).await;
    let status = pool.ready().await;
    assert_eq!(
        (status.current(), status.list("revisions").len()),
        (first.current(), 1)
    );
    test.database.completed(&[test.run_of("work").await]).await;
    let everything = test
        .kubectl(&["get", "whp,whr,deployments,pods,events", "-o", "json"])
        .ok()
        .await;
    assert!(!everything.contains("rotated-") && !everything.contains("password-of"));
}

#[tokio::test]
async fn edited_and_deleted_children_and_a_wiped_status_are_put_right() {
    let test = Test::start().await;
    test.workflows(&[&work("work", "1", "a", 0.0)]).await;
    let pool = test.pool("p", json!({})).await;
    let first = pool.ready().await;
    let name = format!("p-{}", first.current());
    let spec = async || {
        test.api::<Deployment>()
            .get_opt(&name)
            .await
            .unwrap()
            .and_then(|deployment| deployment.spec)
    };
    let wanted = spec().await;

    test.kubectl(&["set", "env", "deployment", &name, "EXTRA=1"])
        .ok()
        .await;
    test.kubectl(&["scale", "deployment", &name, "--replicas=0"])
        .ok()
        .await;
    until("the edits are undone", async || spec().await == wanted).await;

    // The original files are gone too, so only the record can supply them.
    test.kubectl(&["delete", "configmap", "workflows"])
        .ok()
        .await;
    pool.until("the ConfigMap is missed", |status| {
        has_reason(status, "Stalled", "ConfigMapMissing")
    })
    .await;
    test.kubectl(&[
        "patch",
        "whp",
        "p",
        "--subresource=status",
        "--type=json",
        "-p",
        r#"[{"op": "remove", "path": "/status"}]"#,
    ])
    .ok()
    .await;
    let old: Vec<_> = pool.pods.list().await.iter().map(Pod::name_any).collect();
    test.kubectl(&["delete", "configmap,pdb,deployment", &name, "--wait=false"])
        .ok()
        .await;
    until("all pods are new", async || {
        pool.pods
            .list()
            .await
            .iter()
            .all(|pod| !old.contains(&pod.name_any()))
    })
    .await;
    test.unharmed(&[test.run_of("work").await]).await;
    test.kubectl(&["get", "configmap,pdb,deployment", &name])
        .ok()
        .await;
    pool.until("the status is back", |status| {
        status.current() == first.current()
    })
    .await;
}

#[tokio::test]
async fn a_standby_takes_over_at_once_from_a_stopped_leader_and_after_the_lease_from_a_killed_one()
{
    let test = Test::without_operator().await;
    test.operator().install(&["replicaCount=2"]).await;
    let holder = async || {
        test.api::<Lease>()
            .get("hostpool-operator")
            .await
            .unwrap()
            .spec?
            .holder_identity
    };
    let taken_from = async |leader: &str| {
        until("another holds the Lease", async || {
            holder()
                .await
                .is_some_and(|holder| !holder.starts_with(leader))
        })
        .await;
    };

    test.operator().pods().settled(2).await;
    let leader = test.operator().leader().await;
    let process = holder().await.unwrap();
    leader.signal("TERM").await.unwrap();
    let stopped = Instant::now();
    taken_from(&process).await;
    took("a clean hand-over", stopped, 8);

    test.operator().pods().settled(2).await;
    let leader = test.operator().kill_leader().await;
    let killed = Instant::now();
    taken_from(&leader).await;
    took("a hand-over after a crash", killed, 30);
    assert!(
        killed.elapsed() > Duration::from_secs(8),
        "the standby did not wait for the Lease to run out"
    );
}
