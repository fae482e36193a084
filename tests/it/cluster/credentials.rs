//! Secrets that change, and workers that are locked out.

use kube::ResourceExt;
use serde_json::json;
use url::Url;

use super::fixtures::*;
use super::harness::*;

#[tokio::test]
async fn a_pool_is_not_ready_while_only_the_operator_reaches_the_database() {
    let test = Test::start().await;
    test.workflows(&[ECHO]).await;
    let database = test.database_with_operator_role().await;
    let pool = test.pool("p", json!({"database": database})).await;
    pool.ready().await;

    test.database.set_reachable(false).await;
    test.database.set_clock_ahead(60).await;
    let status = pool
        .until("the workers are missed", |status| {
            has_reason(status, "Ready", "WorkersDisconnected")
        })
        .await;
    assert!(!status.is("Ready") && status.is("DatabaseReachable"));
    assert_eq!(status["readyReplicas"], 1);

    test.database.set_reachable(true).await;
    pool.ready().await;
}

#[tokio::test]
async fn a_parked_revision_follows_the_pool_to_a_secret_with_a_new_name_and_password() {
    let test = Test::start().await;
    test.workflows(&[&approval("1")]).await;
    let pool = test
        .pool("p", json!({"oldRevisions": {"scaleDownDelay": "1s"}}))
        .await;
    let first = pool.ready().await;
    let waiting = test.run_in_state("approval", "waiting").await;
    test.workflows(&[&approval("2")]).await;
    let parked = in_phase(&pool, first.current(), "Parked").await;

    let url = test.database.rotate_password().await;
    test.secret("rotated", &[("uri", &url)]).await;
    pool.edit(json!({"database": {"secretKeyRef": {"name": "rotated"}}}))
        .await;
    test.kubectl(&["delete", "secret", "database"]).ok().await;
    pool.replaces(&parked).await;

    test.signal(waiting).await;
    let ran = test.unharmed(&[waiting]).await;
    assert!(ran[0].pod.contains(first.current()), "{ran:?}");
    assert!(pool.status().await.is("VersionsServed"));
}

#[tokio::test]
async fn a_secret_in_env_from_restarts_the_pods_when_it_changes_but_not_when_it_is_made_anew() {
    let test = Test::without_operator().await;
    test.operator().install(&["secretPollInterval=1s"]).await;
    test.workflows(&[&work("work", "1", "$REGION", 0.0)]).await;
    test.secret("settings", &[("REGION", "north")]).await;
    let worker = json!({"name": "worker", "envFrom": [{"secretRef": {"name": "settings"}}]});
    let pool = test
        .pool("p", json!({"template": {"spec": {"containers": [worker]}}}))
        .await;
    pool.ready().await;
    let before = pool.pods.settled(1).await[0].name_any();

    test.kubectl(&["delete", "secret", "settings"]).ok().await;
    pool.until("the Secret is missed", |status| {
        has_reason(status, "Stalled", "SecretMissing")
    })
    .await;
    test.secret("settings", &[("REGION", "north")]).await;
    assert!(has_reason(&pool.ready().await, "Ready", "Available"));
    assert_eq!(pool.pods.settled(1).await[0].name_any(), before);

    test.secret("settings", &[("REGION", "south")]).await;
    until("a pod has the new value", async || {
        test.unharmed(&[test.run_of("work").await]).await[0].code == "south"
    })
    .await;
}

#[tokio::test]
async fn a_password_of_its_own_is_read_for_each_connection_and_restarts_nothing() {
    let test = Test::without_operator().await;
    test.operator().install(&["secretPollInterval=1s"]).await;
    test.workflows(&[ECHO]).await;
    let mut url: Url = test.database.pod_url().parse().unwrap();
    test.secret("token", &[("token", url.password().unwrap())])
        .await;
    url.set_password(None).unwrap();
    test.secret("database", &[("uri", url.as_str())]).await;
    let database = json!({
        "secretKeyRef": {"name": "database", "key": "uri"},
        "passwordSecretKeyRef": {"name": "token", "key": "token"},
    });
    let pool = test.pool("p", json!({"database": database})).await;
    pool.ready().await;
    let pod = pool.pods.settled(1).await[0].name_any();

    let password = "new+token/with?odd&signs=";
    let role = &test.database.name;
    test.database
        .execute(&format!("ALTER ROLE {role} PASSWORD '{password}'"))
        .await;
    test.secret("token", &[("token", password)]).await;
    // The kubelet refreshes a pod's files about once a minute, or when the pod changes.
    until("the file has the new password", async || {
        let change = format!("poked={}", rand::random::<u32>());
        test.kubectl(&["annotate", "--overwrite", "pod", &pod, &change])
            .ok()
            .await;
        let read = ["exec", &pod, "--", "cat", "/etc/hostpool/database/password"];
        test.kubectl(&read).ok().await == password
    })
    .await;

    test.database.set_reachable(false).await;
    pool.until("the operator is cut off", |status| {
        !status.is("DatabaseReachable")
    })
    .await;
    test.database.set_reachable(true).await;
    test.database.completed(&[test.run_of("echo").await]).await;
    assert!(has_reason(&pool.ready().await, "Ready", "Available"));
    let after = pool.pods.settled(1).await.remove(0);
    assert_eq!((after.name_any(), after.restarts()), (pod, 0));
}
