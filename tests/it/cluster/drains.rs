//! Stages that outlast deploys and scale-ins.

use kube::ResourceExt;
use serde_json::json;

use super::fixtures::*;
use super::harness::*;

#[tokio::test]
async fn long_stages_finish_on_their_pods_through_a_scale_in_and_a_deploy() {
    let test = Test::start().await;
    let deploy = async |code: &str| {
        let slow = work("slow", "1", code, 0.0)
            .replace("sleep 0", "until [ -e /tmp/go ]; do sleep 0.2; done");
        test.workflows(&[&slow, &work("work", "1", code, 0.0)])
            .await;
    };
    deploy("a").await;
    let host = json!({"concurrency": 2, "shutdownTimeout": "1s"});
    let pool = test.pool("p", json!({"host": host})).await;
    let first = pool.ready().await;
    let old = first.current();
    // The first pod is full, so the second has a stage and a free slot.
    let mut slow = vec![
        test.run_in_state("slow", "running").await,
        test.run_in_state("slow", "running").await,
    ];
    pool.edit(json!({"replicas": 2})).await;
    slow.push(test.run_in_state("slow", "running").await);
    let pods = [
        test.pod_running(slow[0]).await,
        test.pod_running(slow[2]).await,
    ];

    pool.edit(json!({"replicas": 1})).await;
    pool.until("a pod is finishing", |status| {
        status.is("Ready") && status.revision(old)["finishingReplicas"] == 1
    })
    .await;
    let has_learnt = format!(
        "host WHERE pod = '{}' AND seen_at > draining_since",
        pods[1]
    );
    until("the less busy worker drains", async || {
        test.database.count(&has_learnt).await == 1
    })
    .await;
    let later = test.run_of("work").await;

    deploy("b").await;
    let second = pool.replaces(&first).await;
    assert_eq!(test.unharmed(&[later]).await[0].code, "b");
    pool.until("both old pods are finishing", |status| {
        status.revision(old)["finishingReplicas"] == 2
    })
    .await;
    assert!(
        test.steer("why")
            .await
            .unwrap()
            .contains("keeps 2 more pods")
    );

    let let_finish = async |pod: &str| {
        test.kubectl(&["exec", pod, "--", "touch", "/tmp/go"])
            .ok()
            .await
    };
    let_finish(&pods[0]).await;
    assert!(
        test.unharmed(&slow[..2])
            .await
            .iter()
            .all(|ran| ran.pod == pods[0])
    );
    pool.pods.settled(2).await;
    let_finish(&pods[1]).await;
    assert_eq!(test.unharmed(&slow[2..]).await[0].pod, pods[1]);
    assert_eq!(
        in_phase(&pool, old, "Drained").await.current(),
        second.current()
    );
}

#[tokio::test]
async fn a_restart_waits_for_a_running_stage_until_the_drain_timeout() {
    let test = Test::start().await;
    let slow =
        work("slow", "1", "a", 0.0).replace("sleep 0", "until [ -e /tmp/go ]; do sleep 0.2; done");
    test.workflows(&[&slow]).await;
    let pool = test
        .pool("p", json!({"host": {"shutdownTimeout": "1s"}}))
        .await;
    pool.ready().await;
    let restart_during_a_stage = async || {
        let run = test.run_in_state("slow", "running").await;
        let pod = test.pod_running(run).await;
        test.steer("restart").await.unwrap();
        pool.until("the old pod is finishing beside a new one", |status| {
            has_reason(status, "Ready", "Available")
                && status.revision(status.current())["finishingReplicas"] == 1
        })
        .await;
        (run, pod)
    };
    let let_finish = async |pod: &str| {
        test.kubectl(&["exec", pod, "--", "touch", "/tmp/go"])
            .ok()
            .await
    };

    let (run, pod) = restart_during_a_stage().await;
    let_finish(&pod).await;
    assert_eq!(test.unharmed(&[run]).await[0].pod, pod);
    assert_ne!(pool.pods.settled(1).await[0].name_any(), pod);

    let (run, pod) = restart_during_a_stage().await;
    pool.edit(json!({"rollout": {"drainTimeout": "1s"}})).await;
    let successor = pool.pods.settled(1).await[0].name_any();
    assert_ne!(successor, pod);
    let_finish(&successor).await;
    assert_eq!(test.unharmed(&[run]).await[0].pod, successor);
    let history = format!("journal WHERE kind = 'attempt' AND entry LIKE '%{pod}%INTERRUPTED%'");
    assert_eq!(test.database.count(&history).await, 1);
}
