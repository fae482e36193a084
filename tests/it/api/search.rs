//! Labels, search, bulk changes, and a key in the place of an id.

use serde_json::json;

use super::*;

/// Creates a run that does not start, and returns its id.
async fn create_held(api: &Api, workflow: &str, key: &str, labels: Value) -> Value {
    let body = json!({
        "workflow": workflow, "input": {"amount": 1}, "labels": labels,
        "startAt": "2999-01-01T00:00:00Z",
    });
    let request = api.request(Method::POST, "/v1/runs").body(body.to_string());
    send(request.header("Idempotency-Key", key)).await.json(201)["runId"].take()
}

#[tokio::test]
async fn a_filter_lists_cancels_redrives_and_purges_a_page_at_a_time() {
    let (local, _worker) = Local::with_worker().await;
    let api = Api::start(&local).await;
    let labels = json!({"tenant": "a&b c", "team": "x"});
    for key in ["1", "2", "3"] {
        create_held(&api, "echo", key, labels.clone()).await;
    }
    let spared = create_held(&api, "echo", "4", json!({"team": "x"})).await;
    let filter = "label=team=x&since=1h&label=tenant%3Da%26b+c";

    let page = api.get(&format!("/v1/runs?{filter}")).await.json(200);
    assert_eq!(page["runs"].as_array().unwrap().len(), 3);
    assert_eq!(page["runs"][0]["labels"], labels);
    let bulk = async |request: &str| api.post(&format!("/v1/bulk/{request}"), "").await;
    assert_eq!(
        bulk(&format!("cancel?{filter}")).await.json(200),
        json!({"matched": 3, "changed": 3, "cleaningUp": 0, "nextCursor": null})
    );
    let purge = "purge?endedSince=1h&error=CANCELLED&limit=1";
    let first = bulk(purge).await.json(200);
    let cursor = first["nextCursor"].as_str().unwrap();
    let second = bulk(&format!("{purge}&cursor={cursor}")).await.json(200);
    assert_eq!([&first["changed"], &second["changed"]], [1, 1]);
    assert_eq!(
        bulk("redrive?status=CANCELLED").await.json(200)["changed"],
        1
    );
    let left = api.get("/v1/runs").await.json(200);
    assert_eq!(left["runs"].as_array().unwrap().len(), 2);
    assert!(left["runs"][0]["runId"] == spared && left["runs"][0]["status"] == "PENDING");

    bulk("purge")
        .await
        .assert_problem(422, "INVALID_INPUT", "give a filter");
    bulk("purge?lable=a=b")
        .await
        .assert_problem(400, "MALFORMED_REQUEST", "lable");
    bulk("purge?status=PENDING")
        .await
        .assert_problem(422, "INVALID_INPUT", "finished runs");
    let wrong = api.get("/v1/runs?label=tenant").await;
    wrong.assert_problem(400, "MALFORMED_REQUEST", "NAME=VALUE");
    let wrong = api
        .post("/v1/runs", json!({"workflow": "echo", "labels": {"a": ""}}))
        .await;
    wrong.assert_problem(422, "INVALID_INPUT", "the value of the label a");
}

#[tokio::test]
async fn a_key_works_wherever_an_id_does() {
    let (local, _worker) = Local::with_worker().await;
    let api = Api::start(&local).await;
    let id = create_held(&api, "echo", "file/7 a", json!({})).await;
    let path = "/v1/runs/file%2F7%20a";
    assert_eq!(api.get(path).await.json(200)["runId"], id);

    let other = create_held(&api, "approval", "file/7 a", json!({})).await;
    api.get(path)
        .await
        .assert_problem(409, "CONFLICT", "approval, echo");
    let waited = api
        .get(&format!("{path}/wait?timeout=0&workflow=approval"))
        .await;
    assert_eq!(waited.json(200)["runId"], other);

    let delete = || send(api.request(Method::DELETE, &format!("{path}?workflow=echo")));
    delete()
        .await
        .assert_problem(409, "CONFLICT", "cancel it first");
    api.post(&format!("{path}/cancel?workflow=echo"), "")
        .await
        .json(200);
    assert_eq!(delete().await.status, 204);
    delete()
        .await
        .assert_problem(404, "NOT_FOUND", "no run of echo with the key");
    assert_eq!(api.get(path).await.json(200)["runId"], other);
}
