//! Autoscaling, scaling to zero and parking.

use std::time::{Duration, Instant};

use kube::ResourceExt;
use serde_json::{Value, json};

use super::fixtures::*;
use super::harness::*;

fn wants(pods: u32) -> impl Fn(&Status) -> bool {
    move |status| status.in_phase("Current")["replicas"] == pods
}

#[tokio::test]
async fn a_burst_takes_a_pool_from_zero_to_five_pods_and_back_and_the_busy_pod_goes_last() {
    let test = Test::start().await;
    test.workflows(&[&work("work", "1", "a", 1.0), &work("slow", "1", "a", 600.0)])
        .await;
    let autoscaling = json!({"minReplicas": 0, "maxReplicas": 5, "scaleDownDelay": "2s"});
    let pool = test
        .pool(
            "p",
            json!({"autoscaling": autoscaling, "host": {"concurrency": 2}}),
        )
        .await;
    pool.until("it is idle", |status| has_reason(status, "Ready", "Idle"))
        .await;
    pool.pods.settled(0).await;

    let burst =
        sqlx::query_scalar("SELECT create_run('work', '{}'::text) FROM generate_series(1, 60)");
    let runs = burst.fetch_all(&test.database.sql).await.unwrap();
    let created = Instant::now();
    pool.until("it asks for five pods", wants(5)).await;
    took("asking for pods", created, 5);
    let slow = test.run_in_state("slow", "running").await;
    let busy = test.pod_running(slow).await;
    let pods: std::collections::BTreeSet<_> = test
        .unharmed(&runs)
        .await
        .into_iter()
        .map(|ran| ran.pod)
        .collect();
    assert!(pods.len() > 1, "{pods:?}");

    assert_eq!(pool.pods.settled(1).await[0].name_any(), busy);
    test.hostpool(&["run", "cancel", &slow.to_string()])
        .ok()
        .await;
    pool.pods.settled(0).await;
    pool.ready().await;
}

#[tokio::test]
async fn a_parked_revision_is_woken_by_a_signal_and_by_its_timer_with_the_image_that_it_had() {
    let test = Test::start().await;
    let nap = |version| after(json!({"sleep": "1h"}), "nap", version);
    test.workflows(&[&approval("1"), &nap("1")]).await;
    let image = load_as_if_pulled(&format!("localhost/{}", test.namespace)).await;
    let pool = test
        .pool(
            "p",
            json!({"image": image, "oldRevisions": {"scaleDownDelay": "1s"}}),
        )
        .await;
    let first = pool.ready().await;
    let old = first.current();
    let (signalled, sleeping) = (
        test.run_in_state("approval", "waiting").await,
        test.run_in_state("nap", "waiting").await,
    );
    test.workflows(&[&approval("2"), &nap("2")]).await;
    let is_in = async |phase: &str| in_phase(&pool, old, phase).await;
    is_in("Parked").await;
    pool.pods.settled(1).await;

    // The tag moves to an image without a worker.
    driver(&["image", &image]).ok().await;
    test.signal(signalled).await;
    let sent = Instant::now();
    is_in("Draining").await;
    took("waking for a signal", sent, 5);
    assert!(test.unharmed(&[signalled]).await[0].pod.contains(old));
    is_in("Parked").await;
    pool.pods.settled(1).await;

    // An hour passes, for the database, but for the last 20 s.
    let advance = async |seconds: u32| test.database.set_clock_ahead(seconds).await;
    let left = "SELECT extract(epoch FROM wake_at - clock())::int FROM job WHERE run_id = $1";
    let left: i32 = sqlx::query_scalar(left)
        .bind(sleeping)
        .fetch_one(&test.database.sql)
        .await
        .unwrap();
    advance(left.unsigned_abs() - 20).await;
    is_in("Draining").await;
    assert_eq!(
        test.database.count("job WHERE wake_at > clock()").await,
        1,
        "it is woken ahead of the timer"
    );
    advance(left.unsigned_abs()).await;
    assert!(test.unharmed(&[sleeping]).await[0].pod.contains(old));
    is_in("Drained").await;
}

#[tokio::test]
async fn a_pool_whose_pinned_digest_cannot_be_pulled_wakes_with_its_tag() {
    let test = Test::start().await;
    test.workflows(&[ECHO]).await;
    let autoscaling = json!({"minReplicas": 0, "maxReplicas": 1, "scaleDownDelay": "0"});
    let worker = json!({"name": "worker", "imagePullPolicy": "Never"});
    let template = json!({"spec": {"containers": [worker]}});
    let pool = test
        .pool(
            "p",
            json!({"autoscaling": autoscaling, "template": template}),
        )
        .await;
    let idle = pool
        .until("it is idle", |status| has_reason(status, "Ready", "Idle"))
        .await;

    let digest = format!("localhost/missing@sha256:{}", "0".repeat(64));
    let state = json!({"resolvedImage": digest, "launch": {"pinnedImage": digest}});
    let patch = json!({"spec": {"state": state}}).to_string();
    let name = format!("p-{}", idle.current());
    test.kubectl(&["patch", "whr", &name, "--type=merge", "-p", &patch])
        .ok()
        .await;
    let is_pinned = format!("--for=jsonpath={{.spec.template.spec.containers[0].image}}={digest}");
    test.kubectl(&["wait", "deployment", &name, &is_pinned])
        .ok()
        .await;
    pool.pods.settled(0).await;
    test.database.completed(&[test.run_of("echo").await]).await;
}

#[tokio::test]
async fn an_idle_pool_wakes_for_an_undelivered_event_and_for_retention() {
    let test = Test::start().await;
    let receiver = Receiver::start().await;
    test.workflows(&[&work("work", "1", "a", 0.0)]).await;
    let spec = json!({
        "autoscaling": {"minReplicas": 0, "maxReplicas": 1, "scaleDownDelay": "1s"},
        "eventSink": {"url": receiver.url()},
        "host": {"orchestrationInterval": "1s", "retention": {"olderThan": "1h"}},
    });
    let pool = test.pool("p", spec).await;
    let falls_asleep = async || {
        pool.until("it is idle", |status| has_reason(status, "Ready", "Idle"))
            .await;
        pool.pods.settled(0).await;
    };
    falls_asleep().await;

    // This run is far from due: only its first event needs a pod.
    let later = [
        "run",
        "create",
        "work",
        "--input",
        "{}",
        "--start-at",
        "2999-01-01T00:00:00Z",
        "-o",
        "json",
    ];
    let run = test.hostpool(&later).json().await["runId"]
        .as_str()
        .unwrap()
        .to_owned();
    test.hostpool(&["run", "cancel", &run]).ok().await;
    until("its events arrive", async || {
        receiver.events().values().flatten().count() == 2
    })
    .await;
    falls_asleep().await;

    test.database.set_clock_ahead(2 * 3600).await;
    until("the run is purged", async || {
        test.database.count("run").await == 0
    })
    .await;
}

#[tokio::test]
async fn idle_pools_share_one_connection_and_cause_no_writes() {
    let test = Test::start().await;
    test.workflows(&[&work("work", "1", "a", 0.0)]).await;
    let pools = [
        test.pool("p", json!({"replicas": 0})).await,
        test.pool("q", json!({"replicas": 0})).await,
    ];
    for pool in &pools {
        pool.until("it is idle", |status| {
            has_reason(status, "Ready", "Idle") && status["replicas"] == 0
        })
        .await;
    }
    until("only the operator is connected", async || {
        test.database
            .count(&format!(
                "pg_stat_activity WHERE usename = '{}'",
                test.database.name
            ))
            .await
            == 1
    })
    .await;

    test.kubectl(&["scale", "whp", "p", "--replicas=1"])
        .ok()
        .await;
    pools[0]
        .until("it has a pod", |status| {
            status.is("Ready") && status["readyReplicas"] == 1
        })
        .await;
    let scale: Value = test
        .kubectl(&["get", "whp", "p", "--subresource=scale", "-o", "json"])
        .json()
        .await;
    assert_eq!(
        test.pods(scale["status"]["selector"].as_str().unwrap())
            .list()
            .await
            .len(),
        1
    );

    let path = format!(
        "/api/v1/namespaces/{}/pods/{}:8080/proxy/metrics",
        test.namespace,
        test.operator().leader().await.name_any()
    );
    let metrics = async || test.kubectl(&["get", "--raw", &path]).ok().await;
    let writes = async || {
        metrics()
            .await
            .lines()
            .find(|line| line.starts_with("hostpool_operator_api_writes_total"))
            .unwrap()
            .to_owned()
    };
    assert!(metrics().await.contains(&format!(
        "hostpool_pool_ready{{pool=\"{}/p\"}} 1",
        test.namespace
    )));
    // The Events of the last change follow its status.
    tokio::time::sleep(Duration::from_secs(1)).await;
    let before = writes().await;
    tokio::time::sleep(Duration::from_secs(5)).await;
    assert_eq!(writes().await, before);
}
