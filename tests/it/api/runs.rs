//! What the API does.

use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::*;

#[tokio::test]
async fn a_run_is_created_once_for_its_key_and_comes_back_as_it_went_in() {
    let (local, _worker) = Local::with_worker().await;
    let api = Api::start(&local).await;
    let input = format!(
        r#"{{"z":12345678901234567890123.10,"nul":"\u0000","text":{}}}"#,
        json!(HOSTILE)
    );
    let create = async |input: &str| {
        let body =
            format!("\u{feff}{{\"workflow\": \"echo\",\r\n\"priority\": 9, \"input\": {input}}}");
        send(
            api.request(Method::POST, "/v1/runs")
                .header("Idempotency-Key", "'; DROP TABLE run; --")
                .body(body),
        )
        .await
    };

    let created = create(&input).await;
    let id = created.json(201)["runId"].clone();
    assert_eq!(
        create(&input).await.json(200),
        json!({"runId": id, "version": "1", "isNew": false})
    );
    create("null")
        .await
        .assert_problem(409, "IDEMPOTENCY_CONFLICT", "different input");

    let path = created.headers["location"].to_str().unwrap();
    let ended = api.get(&format!("{path}/wait")).await;
    assert!(
        ended.text.contains(&format!(r#""output":{input}"#)),
        "{ended:?}"
    );
    assert_eq!(
        (&ended.json(200)["runId"], &ended.json(200)["priority"]),
        (&id, &json!(9))
    );
    assert_eq!(
        id.as_str()
            .unwrap()
            .parse::<uuid::Uuid>()
            .unwrap()
            .get_variant(),
        uuid::Variant::RFC4122
    );
    assert_eq!(api.get(path).await.text, ended.text);
    assert_eq!(
        api.get(&format!("{path}/stages/echo/output")).await.text,
        input
    );
    assert_eq!(
        (
            &ended.headers["content-type"],
            &ended.headers["x-content-type-options"]
        ),
        (
            &"application/json".parse().unwrap(),
            &"nosniff".parse().unwrap()
        )
    );
}

#[tokio::test]
async fn a_cursor_visits_every_run_once_while_more_arrive() {
    let (local, _worker) = Local::with_worker().await;
    let api = Api::start(&local).await;
    let batch = api
        .post(
            "/v1/batches",
            json!({"workflow": "echo", "inputs": [1, 2, 3, 4, 5, null]}),
        )
        .await
        .json(201);
    let id_of = |run: &Value| run["runId"].clone();

    let (mut listed, mut pages, mut cursor) = (vec![], 0, Some(String::new()));
    while let Some(query) = cursor {
        let page = api
            .get(&format!("/v1/runs?workflow=echo&limit=3{query}"))
            .await
            .json(200);
        listed.extend(page["runs"].as_array().unwrap().iter().map(id_of));
        (pages, cursor) = (
            pages + 1,
            page["nextCursor"]
                .as_str()
                .map(|cursor| format!("&cursor={cursor}")),
        );
        local.create("echo", json!("later")).await;
    }
    assert_eq!(
        (pages, listed),
        (
            2,
            batch.as_array().unwrap().iter().rev().map(id_of).collect()
        )
    );
    let failed = local.failed_run("boom").await;
    assert_eq!(
        api.get("/v1/runs?status=FAILED").await.json(200)["runs"][0]["runId"],
        json!(failed)
    );
}

#[tokio::test]
async fn a_waiting_run_is_signalled_and_its_log_is_read_in_pages() {
    let (local, _worker) = Local::with_worker().await;
    let (api, run) = (
        Api::start(&local).await,
        format!("/v1/runs/{}", local.waiting_run().await),
    );
    assert_eq!(
        api.get(&format!("{run}/wait?timeout=0")).await.json(200)["stages"][1]["awaits"],
        json!(["approve"])
    );
    assert_eq!(
        api.get(&format!("{run}/history")).await.json(200)["steps"][0]["kind"],
        "signal"
    );
    let first = api.get(&format!("{run}/logs")).await.json(200);
    assert_eq!(first["entries"][0]["message"], "preparing");

    let (wait, approve) = (
        format!("{run}/wait?timeout=300"),
        format!("{run}/signals/approve"),
    );
    let (ended, sent) = tokio::join!(api.get(&wait), api.post(&approve, "[7]"));
    assert_eq!(sent.json(200)["accepted"], true);
    assert_eq!(api.post(&approve, "").await.json(200)["accepted"], false);
    assert_eq!(ended.json(200)["output"], json!([7]));
    let rest = api
        .get(&format!("{run}/logs?cursor={}", first["nextCursor"]))
        .await
        .json(200);
    assert_eq!(
        (
            rest["entries"].as_array().unwrap().len(),
            &rest["entries"][0]["message"]
        ),
        (1, &json!("paying"))
    );
    api.post(&format!("{run}/signals/late"), "")
        .await
        .assert_problem(409, "CONFLICT", "");
}

#[tokio::test]
async fn a_run_is_cancelled_and_a_failed_one_redriven() {
    let (local, _worker) = Local::with_worker().await;
    let (api, run) = (
        Api::start(&local).await,
        format!("/v1/runs/{}", local.waiting_run().await),
    );
    api.post(&format!("{run}/redrive"), "")
        .await
        .assert_problem(409, "CONFLICT", "");
    assert_eq!(
        api.post(&format!("{run}/cancel"), json!({"reason": HOSTILE}))
            .await
            .json(200)["accepted"],
        true
    );
    assert_eq!(
        api.post(&format!("{run}/cancel"), "").await.json(200)["accepted"],
        false
    );
    assert_eq!(api.get(&run).await.json(200)["error"]["message"], HOSTILE);

    let run = format!("/v1/runs/{}", local.failed_run("boom").await);
    local.write("mended", "");
    api.post(&format!("{run}/redrive"), json!({"fromStage": "second"}))
        .await
        .json(200);
    assert_eq!(
        api.get(&format!("{run}/wait")).await.json(200)["status"],
        "COMPLETED"
    );
    assert_eq!(
        api.get(&format!("{run}/history")).await.json(200)["attempts"][0]["stageId"],
        "second"
    );
}

#[tokio::test]
async fn the_fleet_and_its_dead_letters_are_seen_and_released() {
    let (local, _worker, webhook, runs) = Local::with_dead_letters(2).await;
    let api = Api::start(&local).await;
    assert_eq!(
        api.get("/v1/workflows")
            .await
            .json(200)
            .as_array()
            .unwrap()
            .len(),
        3
    );
    let worker = api.get("/v1/hosts").await.json(200)[0]["workerId"].clone();
    assert_eq!(
        api.get("/v1/versions?workflow=echo").await.json(200)[0]["servedBy"],
        json!([worker])
    );
    assert_eq!(api.get("/v1/events").await.json(200)[1]["deadLetters"], 2);
    assert_eq!(
        api.get("/v1/dead-letters?limit=1").await.json(200)[0]["runId"],
        json!(runs[0])
    );

    webhook.mend();
    api.post("/v1/dead-letters/discard", "{}")
        .await
        .assert_problem(422, "INVALID_INPUT", "workflow or runId");
    assert_eq!(
        api.post("/v1/dead-letters/discard", json!({"runId": runs[0]}))
            .await
            .json(200)["count"],
        1
    );
    assert_eq!(
        api.post("/v1/dead-letters/replay", "").await.json(200)["count"],
        1
    );
    assert!(!webhook.got_first_event_of(runs[0]).await);
    assert!(webhook.got_first_event_of(runs[1]).await);
}

#[tokio::test]
async fn each_mistake_is_a_problem_that_names_its_cause_and_creates_nothing() {
    let (local, _worker) = Local::with_worker().await;
    let api = Api::start(&local).await;
    let deep = format!(
        r#"{{"workflow": "echo", "input": {}{}}}"#,
        "[".repeat(100_000),
        "]".repeat(100_000)
    );
    let bodies = [
        (
            r#"{"workflow": "ecoh"}"#,
            404,
            "UNKNOWN_WORKFLOW",
            "did you mean echo?",
        ),
        (
            r#"{"workflow": "echo", "version": "9"}"#,
            404,
            "UNKNOWN_VERSION",
            "9",
        ),
        (
            r#"{"workflow": "approval", "input": {}}"#,
            422,
            "INVALID_INPUT",
            "amount",
        ),
        (r#"{"workflow": "e\u0000"}"#, 422, "INVALID_INPUT", "NUL"),
        (
            r#"{"workflow": "echo", "imput": 1}"#,
            400,
            "MALFORMED_REQUEST",
            "imput",
        ),
        (
            r#"{"workflow": "echo", "priority": "high"}"#,
            400,
            "MALFORMED_REQUEST",
            "priority",
        ),
        (
            r#"{"workflow": "echo"} {}"#,
            400,
            "MALFORMED_REQUEST",
            "trailing",
        ),
        (r#"["echo"]"#, 400, "MALFORMED_REQUEST", "object"),
        (&deep, 400, "MALFORMED_REQUEST", "nested deeper"),
    ];
    for (body, status, code, cause) in bodies {
        api.post("/v1/runs", body)
            .await
            .assert_problem(status, code, cause);
    }
    let half_bad = json!({"workflow": "approval", "inputs": [{"amount": 1}, {}]});
    api.post("/v1/batches", half_bad)
        .await
        .assert_problem(422, "INVALID_INPUT", "input 2");
    api.get("/v1/runs/12")
        .await
        .assert_problem(404, "NOT_FOUND", "12");
    api.get("/v1/runs?limit=1001")
        .await
        .assert_problem(400, "MALFORMED_REQUEST", "1 to 1000");
    api.get("/v1/runs?stauts=FAILED")
        .await
        .assert_problem(400, "MALFORMED_REQUEST", "stauts");
    api.get("/v1/runs/01900000-0000-7000-8000-000000000000/wait")
        .await
        .assert_problem(404, "NOT_FOUND", "no run");
    api.get("/v1/jobs")
        .await
        .assert_problem(404, "NOT_FOUND", "/v1/jobs");
    api.post("/v1/hosts", "")
        .await
        .assert_problem(405, "METHOD_NOT_ALLOWED", "POST");
    assert_eq!(
        api.get("/v1/runs").await.json(200),
        json!({"runs": [], "nextCursor": null})
    );
}

#[tokio::test]
async fn a_body_past_the_limit_is_refused_before_its_end() {
    let local = Local::new().await;
    let api = Api::start(&local).await;
    let chunk = [b"100000\r\n", &[b' '; 1 << 20][..], b"\r\n"].concat();
    for (framing, chunks) in [
        ("Content-Length: 9999999999", 0),
        ("Transfer-Encoding: chunked", 34),
    ] {
        let mut stream = tokio::net::TcpStream::connect(api.0.url.trim_start_matches("http://"))
            .await
            .unwrap();
        let (mut reader, mut writer) = stream.split();
        let request = [
            format!("POST /v1/runs HTTP/1.1\r\nHost: localhost\r\n{framing}\r\n\r\n").into_bytes(),
            chunk.repeat(chunks),
        ]
        .concat();
        let mut status = [0; 12];
        tokio::join!(reader.read_exact(&mut status), writer.write_all(&request))
            .0
            .unwrap();
        assert_eq!(&status, b"HTTP/1.1 413");
    }
}

#[tokio::test]
async fn without_its_database_it_stays_up_and_answers_503() {
    let local = Local::new().await;
    let api = Api(local.server(&["--schema", "later"]).await);
    assert_eq!(api.get("/healthz").await.status, 200);
    api.get("/v1/runs")
        .await
        .assert_problem(503, "NOT_MIGRATED", "hostpool migrate");
    local.hostpool("migrate --schema later").ok().await;
    api.get("/v1/runs").await.json(200);

    let address = format!("127.0.0.1:{}", free_port());
    let api = Api(local
        .server(&[
            "--database-url",
            &format!("postgres://me:hunter2@{address}/db"),
        ])
        .await);
    let answer = api.get("/v1/runs").await;
    answer.assert_problem(503, "DATABASE_UNREACHABLE", &address.to_string());
    assert!(
        !answer.text.contains("hunter2") && answer.headers.contains_key("retry-after"),
        "{answer:?}"
    );
    assert_eq!(
        (api.get("/").await.status, api.get("/healthz").await.status),
        (503, 200)
    );
}

#[tokio::test]
async fn stopping_answers_the_waits_under_way() {
    let (local, _worker) = Local::with_worker().await;
    let (api, id) = (Api::start(&local).await, local.waiting_run().await);
    let listeners = async || {
        let count = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND query ILIKE 'LISTEN%'";
        local.psql(&[count]).ok().await
    };
    let before = listeners().await;
    let waiting = tokio::spawn(send(
        api.request(Method::GET, &format!("/v1/runs/{id}/wait?timeout=300")),
    ));
    until("the server waits", async || listeners().await != before).await;
    api.0.stop().await;
    assert_eq!(waiting.await.unwrap().json(200)["status"], "RUNNING");
}

#[tokio::test]
async fn an_artifact_is_only_ever_a_download() {
    let (local, _worker, id) = Local::with_invoice().await;
    let api = Api::start(&local).await;
    assert_eq!(
        api.get(&format!("/v1/runs/{id}/artifacts")).await.json(200)[0]["name"],
        "invoice.html"
    );
    assert_eq!(
        api.get(&format!("/v1/runs/{id}/history")).await.json(200)["annotations"][0]["value"],
        "low"
    );
    let answer = api
        .request(
            Method::GET,
            &format!("/v1/runs/{id}/artifacts/invoice.html"),
        )
        .send()
        .await
        .unwrap();
    assert_eq!(
        ["content-type", "content-disposition"].map(|name| &answer.headers()[name]),
        ["application/octet-stream", "attachment"]
    );
    assert_eq!(answer.bytes().await.unwrap(), b"<script>\xff\x1b[2J"[..]);
}
