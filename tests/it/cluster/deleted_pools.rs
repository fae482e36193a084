//! Pools that are deleted, and then made again or renamed.

use serde_json::json;

use super::fixtures::*;
use super::harness::*;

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
