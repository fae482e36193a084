//! The document pipeline and the order saga of `examples/workflows`.

use std::time::Duration;

use hostpool::testing::TestKit;
use hostpool::{NewRun, Registry, RunStatus};
use serde_json::json;

use super::{awaits_something, end_of, log_of};
use crate::engine::support::within;

async fn examples() -> TestKit {
    let registry = Registry::new().load("examples/workflows").unwrap();
    TestKit::start(registry).await.unwrap()
}

#[tokio::test]
async fn a_document_is_filed_with_its_unreadable_pages_named() {
    let kit = examples().await;
    for (pages, filed) in [
        (
            json!(["DEAR SIR", "", "KIND REGARDS TO ALL"]),
            r#"{"tenant":"acme","words":[2,4],"unreadable":[2]}"#,
        ),
        (json!([]), r#"{"tenant":"acme","words":[],"unreadable":[]}"#),
    ] {
        let run = NewRun::new("document", json!({"customer": "acme", "pages": pages}));
        let id = kit.client().create(run).await.unwrap().run_id;
        let run = within("the run", kit.client().wait(id)).await.unwrap();
        assert_eq!(end_of(&run), filed);
    }
}

#[tokio::test]
async fn an_order_is_shipped_or_leaves_nothing_behind() {
    const RESERVED: &str = r#"reserved {"reservation":"o"}"#;
    const RELEASED: &str = r#"released {"reservation":"o"}"#;

    const FAILED: &str = r#"told the customer "o is FAILED""#;

    let kit = examples().await;
    let client = kit.client();
    let create = async |input| {
        let created = client.create(NewRun::new("order", input)).await;
        created.unwrap().run_id
    };
    let large = async || {
        let id = create(json!({"id": "o", "cents": 200_000, "address": "here"})).await;
        awaits_something(client, id).await;
        id
    };
    let expect = async |id, status, log: &[&str]| {
        let run = within("the run", client.wait(id)).await.unwrap();
        assert_eq!(log_of(client, id).await, log);
        assert_eq!(run.status, status);
        run
    };

    let small = create(json!({"id": "o", "cents": 5, "address": "here"})).await;
    let run = expect(small, RunStatus::Completed, &[RESERVED, "charged 5"]).await;
    assert_eq!(end_of(&run), r#"{"order":"o","cents":5}"#);

    let lost = create(json!({"id": "o", "cents": 5})).await;
    let log = [RESERVED, "charged 5", "refunded 5", RELEASED, FAILED];
    let error = end_of(&expect(lost, RunStatus::Failed, &log).await);
    assert!(
        error.contains("ship-parcel") && error.contains("there is no address"),
        "{error}"
    );

    let approved = large().await;
    client.signal(approved, "approve", true).await.unwrap();
    expect(
        approved,
        RunStatus::Completed,
        &[RESERVED, "charged 200000"],
    )
    .await;

    let cancelled = large().await;
    client.cancel(cancelled, None).await.unwrap();
    let log = [RESERVED, RELEASED, r#"told the customer "o is CANCELLED""#];
    expect(cancelled, RunStatus::Cancelled, &log).await;

    let ignored = large().await;
    kit.advance(Duration::from_secs(4 * 86_400)).await.unwrap();
    let log = [RESERVED, "the order was not approved", RELEASED, FAILED];
    expect(ignored, RunStatus::Failed, &log).await;
}
