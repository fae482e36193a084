//! Specs that cannot be carried out, and what goes on meanwhile.

use serde_json::{Value, json};

use super::fixtures::*;
use super::harness::*;

#[tokio::test]
async fn a_contradictory_pool_is_refused_and_a_malformed_one_harms_no_other() {
    let test = Test::start().await;
    let misspelt = json!({"spec": {"nodeSelecter": {"disk": "ssd"}}});
    let pool = test
        .pool("p", json!({"workflows": null, "template": misspelt}))
        .await;
    let status = pool
        .until("it is stalled", |status| {
            has_reason(status, "Stalled", "InvalidSpec")
        })
        .await;
    assert!(
        message(&status, "Stalled").contains("nodeSelecter"),
        "{status:?}"
    );
    assert_eq!(
        test.kubectl(&[
            "get",
            "whr,deployments,pdb",
            "-l",
            "hostpool.dev/pool",
            "-o",
            "name"
        ])
        .ok()
        .await,
        ""
    );

    let refusals: [(Value, &str); 8] = [
        (
            json!({"autoscaling": {"minReplicas": 3, "maxReplicas": 2}}),
            "lower `minReplicas`",
        ),
        (json!({"rollout": {"maxSurge": "0%"}}), "raise `maxSurge`"),
        (
            json!({"rollout": {"maxSurge": "lots"}}),
            "write a number of pods",
        ),
        (
            json!({"rollout": {"steps": [{"percent": 50}, {"percent": 10}]}}),
            "order the steps",
        ),
        (
            json!({"serves": {"all": true, "definitions": [{"workflow": "w", "version": "1"}]}}),
            "set either `all: true`",
        ),
        (
            json!({"eventSink": {"url": "hooks.example.org"}}),
            "start the URL with",
        ),
        (
            json!({"host": {"staleLeaseThreshold": "30s"}}),
            "make `jobHeartbeatInterval`",
        ),
        (json!({"wakeAhead": "soon"}), "spec.wakeAhead"),
    ];
    for (spec, advice) in refusals {
        let patch = json!({"spec": spec}).to_string();
        let refusal = test
            .kubectl(&["patch", "whp", "p", "--type=merge", "-p", &patch])
            .outcome("")
            .await
            .unwrap_err();
        assert!(refusal.contains(advice), "{refusal}");
    }

    // The schema lets this through, but no duration is that long.
    pool.edit(json!({"wakeAhead": "999999999d"})).await;
    let names_it = |status: &Status| message(status, "Stalled").starts_with("spec.wakeAhead: ");
    let malformed = pool.until("the field is named", names_it).await;
    test.workflows(&[&work("work", "1", "a", 0.0)]).await;
    test.pool("neighbour", json!({})).await.ready().await;
    assert_eq!(*pool.status().await, *malformed);
}

#[tokio::test]
async fn a_sleeping_pool_still_wakes_while_its_new_spec_is_denied_or_has_a_wrong_database() {
    let test = Test::start().await;
    test.workflows(&[&work("work", "1", "a", 0.0)]).await;
    // Text that a YAML reader would refuse.
    test.kubectl(&[
        "patch",
        "configmap",
        "workflows",
        "-p",
        r#"{"data": {"notes.txt": "\u007f\u0092"}}"#,
    ])
    .ok()
    .await;
    let sleepy =
        json!({"autoscaling": {"minReplicas": 0, "maxReplicas": 1, "scaleDownDelay": "0"}});
    let pool = test.pool("p", sleepy).await;
    let first = pool.ready().await;
    let wakes = async || {
        pool.until("it sleeps", |status| {
            status.revision(first.current())["replicas"] == 0
        })
        .await;
        test.unharmed(&[test.run_of("work").await]).await;
    };

    test.kubectl(&["create", "quota", "full", "--hard=count/deployments.apps=2"])
        .ok()
        .await;
    test.kubectl(&["wait", "quota/full", "--for=jsonpath={.status.used}"])
        .ok()
        .await;
    pool.edit(json!({"host": {"concurrency": 3}})).await;
    let status = pool
        .until("it is denied", |status| {
            has_reason(status, "Stalled", "InvalidSpec")
        })
        .await;
    assert!(message(&status, "Stalled").contains("quota"), "{status:?}");
    wakes().await;
    test.kubectl(&["delete", "quota", "full"]).ok().await;

    test.secret(
        "mistyped",
        &[(
            "uri",
            &test.database.pod_url().replace("password-of", "wrong"),
        )],
    )
    .await;
    pool.edit(json!({"database": {"secretKeyRef": {"name": "mistyped"}}, "rollout": {"progressDeadline": "3s"}})).await;
    let status = pool
        .until("it is rolled back", |status| {
            has_reason(status, "Stalled", "ProgressDeadlineExceeded")
        })
        .await;
    assert_eq!(status.current(), first.current());
    wakes().await;
}

#[tokio::test]
async fn a_pool_is_not_ready_before_an_operator_has_seen_it_nor_with_another_template_under_its_name()
 {
    let test = Test::without_operator().await;
    test.workflows(&[ECHO]).await;
    let pool = test.pool("p", json!({})).await;
    assert_eq!(
        pool.status().await["observedGeneration"],
        -1,
        "kstatus takes a pool without it for ready"
    );
    test.operator().install(&["secretPollInterval=1s"]).await;
    let record = format!("whr/p-{}", pool.ready().await.current());

    test.kubectl(&[
        "patch",
        &record,
        "--type=merge",
        "-p",
        r#"{"spec": {"profile": {"digest": "another"}}}"#,
    ])
    .ok()
    .await;
    let status = pool
        .until("the clash is found", |status| {
            has_reason(status, "Stalled", "InvalidSpec")
        })
        .await;
    assert!(
        message(&status, "Stalled").contains("another template has the name"),
        "{status:?}"
    );
}
