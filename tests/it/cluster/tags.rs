//! An image's tag that moves while its revision has pods. The other image is an example's worker,
//! which has one more workflow.

use kube::ResourceExt;
use serde_json::json;

use super::fixtures::*;
use super::harness::*;

#[tokio::test]
async fn a_pod_that_gets_another_image_under_the_same_tag_is_given_the_right_one() {
    let test = Test::start().await;
    test.workflows(&[&work("work", "1", "a", 0.0)]).await;
    let repository = format!("localhost/{}", test.namespace);
    let image = load_as_if_pulled(&repository).await;
    let pool = test.pool("p", json!({"image": image})).await;
    pool.ready().await;
    let first_pod = pool.pods.settled(1).await[0].name_any();

    load_example("expenses", &image).await;
    add_digest(&repository, &image).await;
    pool.edit(json!({"replicas": 2})).await;
    let digests = r"jsonpath={.items[*].status.containerStatuses[0].imageID}";
    until("both pods run one image", async || {
        let get = ["get", "pods", "-l", "hostpool.dev/pool=p", "-o", digests];
        let digests = test.kubectl(&get).ok().await;
        digests
            .split_once(' ')
            .is_some_and(|(one, other)| one == other)
    })
    .await;
    let status = pool.ready().await;
    assert!(status.is("VersionsServed"), "{status:?}");
    let ran = test.unharmed(&[test.run_of("work").await]).await;
    assert_eq!(ran[0].version, "1");
    assert!(
        pool.pods
            .list()
            .await
            .iter()
            .any(|pod| pod.name_any() == first_pod && pod.restarts() == 0)
    );
}

#[tokio::test]
async fn without_a_digest_such_a_pod_takes_nothing_moves_no_route_and_is_not_counted() {
    let test = Test::start().await;
    test.workflows(&[&approval("1")]).await;
    let image = format!("localhost/{}:1", test.namespace);
    driver(&["image", &image, BINARIES[0]]).ok().await;
    let pool = test.pool("p", json!({"image": image})).await;
    pool.ready().await;
    let first_pod = pool.pods.settled(1).await[0].name_any();
    let run = test.run_in_state("approval", "waiting").await;

    load_example("expenses", &image).await;
    pool.edit(json!({"replicas": 2})).await;
    let status = pool
        .until("the new pod is found out", |status| {
            has_reason(status, "VersionsServed", "ImageChanged")
        })
        .await;
    assert!(
        !status.is("Ready") && status["readyReplicas"] == 1,
        "{status:?}"
    );
    let routed = "workflow WHERE name = 'expense' AND (route IS NOT NULL OR owner IS NOT NULL)";
    assert_eq!(test.database.count(routed).await, 0);

    pool.pods.delete_and_wait(&first_pod).await;
    test.signal(run).await;
    until("the run shows as unserved", async || {
        test.column("p", "UNSERVED").await == "1"
    })
    .await;
    assert!(test.steer("why").await.unwrap().contains("has moved"));

    // As the runbook says.
    driver(&["image", &image, BINARIES[0]]).ok().await;
    test.steer("restart").await.unwrap();
    test.unharmed(&[run]).await;
    assert!(pool.ready().await.is("VersionsServed"));
}
