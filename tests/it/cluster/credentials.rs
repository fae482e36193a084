//! Secrets that change, and workers that are locked out.

use serde_json::json;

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
