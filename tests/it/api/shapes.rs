//! Messages, clean-ups and children.

use serde_json::json;

use super::*;

#[tokio::test]
async fn a_message_creates_its_run_is_sent_once_and_is_listed() {
    let (local, _host) = Local::with_family().await;
    let api = Api::start(&local).await;
    let with_key = async |path: &str, key: &str, body: &Value| {
        let request = api.request(Method::POST, path).body(body.to_string());
        send(request.header("Idempotency-Key", key)).await
    };
    let first = json!({
        "workflow": "item", "key": "t7", "input": "listen", "labels": {"tenant": "acme"},
        "channel": "notes", "payload": {"n": 1},
    });
    let id = with_key("/v1/messages", "m1", &first).await.json(201)["runId"].take();
    assert_eq!(
        with_key("/v1/messages", "m1", &first).await.json(200),
        json!({"runId": id, "number": 1, "isNew": false})
    );
    let notes = "/v1/runs/t7/messages/notes";
    with_key(notes, "m1", &json!(2))
        .await
        .assert_problem(409, "IDEMPOTENCY_CONFLICT", "message 1");
    assert_eq!(
        with_key(notes, "m2", &json!(2)).await.json(201)["number"],
        2
    );

    let ended = api.get("/v1/runs/t7/wait").await.json(200);
    assert_eq!(ended["output"], json!([{"n": 1}, 2]));
    assert_eq!(ended["labels"], first["labels"]);
    assert_eq!(
        with_key(notes, "m2", &json!(2)).await.json(200)["isNew"],
        false
    );
    api.post(notes, "3")
        .await
        .assert_problem(409, "CONFLICT", "COMPLETED");

    let page = api.get("/v1/runs/t7/messages?limit=1").await.json(200);
    assert_eq!(page["messages"][0]["takenBy"], "work/first");
    let next = format!("/v1/runs/t7/messages?cursor={}", page["nextCursor"]);
    assert_eq!(api.get(&next).await.json(200)["messages"][0]["payload"], 2);

    for (field, value, status, code, cause) in [
        ("workflow", "nothing", 404, "UNKNOWN_WORKFLOW", "nothing"),
        ("key", "", 422, "INVALID_INPUT", "idempotency key"),
        ("key", "a\0b", 422, "INVALID_INPUT", ""),
        ("channel", "", 422, "INVALID_INPUT", "channel"),
    ] {
        let mut wrong = first.clone();
        wrong[field] = value.into();
        api.post("/v1/messages", wrong)
            .await
            .assert_problem(status, code, cause);
    }
}

#[tokio::test]
async fn a_cancellation_says_that_the_run_is_still_cleaning_up_and_force_ends_it() {
    let (local, _host) = Local::with_family().await;
    let api = Api::start(&local).await;
    let slow = json!({"items": ["listen"], "refund": "slow"});
    let run = format!("/v1/runs/{}", local.packing_order(slow.clone()).await);
    let packing = api.get(&run).await.json(200);
    assert_eq!(packing["stages"][1]["awaitsChildren"], json!(["items"]));
    assert_eq!(packing["stages"][2]["undoes"], "charge");
    let children = &packing["children"][0];
    assert!(
        children["step"] == "items" && children["open"] == 1,
        "{packing}"
    );

    let cancel = async |body| api.post(&format!("{run}/cancel"), body).await.json(200);
    assert_eq!(
        cancel("").await,
        json!({"accepted": true, "cleaningUp": true})
    );
    assert_eq!(
        cancel("").await,
        json!({"accepted": false, "cleaningUp": true})
    );
    assert_eq!(api.get(&run).await.json(200)["endingAs"], "CANCELLED");
    assert_eq!(
        cancel(r#"{"force": true}"#).await,
        json!({"accepted": true, "cleaningUp": false})
    );
    assert_eq!(api.get(&run).await.json(200)["status"], "CANCELLED");

    local.packing_order(slow).await;
    for (force, cleaning_up) in [(false, 1), (true, 0)] {
        let answer = api
            .post("/v1/bulk/cancel?workflow=order", json!({"force": force}))
            .await;
        assert_eq!(
            answer.json(200),
            json!({"matched": 1, "changed": 1, "cleaningUp": cleaning_up, "nextCursor": null})
        );
    }
}

#[tokio::test]
async fn a_failed_cleanup_of_a_run_from_sql_is_found_and_redriven() {
    let (local, _host) = Local::with_family().await;
    let api = Api::start(&local).await;
    let create = r#"SELECT hostpool.create_run('order', '{"items": ["bad"], "refund": "broken"}'::json, 'o1')"#;
    local.psql(&[create]).ok().await;
    let ended = async || api.get("/v1/runs/o1/wait").await.json(200);
    assert_eq!(ended().await["failedCleanups"], json!(["refund"]));
    local.ended_order(json!({"items": ["bad"]})).await;
    let completed = local.ended_order(json!({"notify": "broken"})).await.run_id;
    let listed = async || {
        let page = api.get("/v1/runs?failedCleanup=true").await.json(200);
        let runs = page["runs"].as_array().unwrap().iter();
        runs.map(|run| run["failedCleanups"].clone())
            .collect::<Value>()
    };
    assert_eq!(listed().await, json!([["notify"], ["refund"]]));

    local.write("mended", "");
    let redrive = async |body| api.post("/v1/runs/o1/redrive", body).await;
    redrive(json!({"cleanup": true, "fromStart": true}))
        .await
        .assert_problem(422, "INVALID_INPUT", "cleanup");
    redrive(json!({"cleanup": true})).await.json(200);
    let run = ended().await;
    assert!(
        run["status"] == "FAILED" && run["stages"][0]["status"] == "UNDONE",
        "{run}"
    );
    let bulk = api.post("/v1/bulk/redrive", json!({"cleanup": true})).await;
    assert_eq!(
        bulk.json(200),
        json!({"matched": 1, "changed": 1, "nextCursor": null})
    );
    local.client.wait(completed).await.unwrap();
    assert_eq!(listed().await, json!([]));
}
