//! `serve` under the 512 MiB that the chart gives it.

use futures::future::join_all;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{Duration, sleep};

use super::memory_cap::MemoryCap;
use super::*;

const LIMIT_MIB: u64 = 512;
const MIB: usize = 1 << 20;

async fn capped(local: &Local, cap: &MemoryCap) -> Api {
    let mut serve = local.hostpool("serve --listen 127.0.0.1:0");
    // As on a machine with many cores.
    serve.env("TOKIO_WORKER_THREADS", "32");
    Api(Daemon::start(&mut cap.wrap(&serve)).await)
}

/// Registers the workflow `w`, and leaves no worker to take its runs.
async fn with_schema(schema: Value) -> Local {
    let local = Local::new().await;
    let workflow = json!({"id": "w", "input": schema, "stages": [{"id": "a", "exec": ["true"]}]});
    local.write("w.yaml", workflow.to_string());
    local.worker(&["-w", "w.yaml"]).await.stop().await;
    local
}

/// The length of an answer, which is not kept.
async fn download(api: &Api, path: &str) -> usize {
    let mut response = api.request(Method::GET, path).send().await.unwrap();
    assert_eq!(response.status(), 200, "{path}");
    let mut length = 0;
    while let Some(chunk) = response.chunk().await.unwrap() {
        length += chunk.len();
    }
    length
}

async fn status_line(stream: &mut TcpStream) -> String {
    let mut line = [0; 12];
    stream.read_exact(&mut line).await.unwrap();
    String::from_utf8_lossy(&line).into()
}

#[tokio::test(flavor = "multi_thread")]
async fn large_posts_take_turns_and_a_slow_one_holds_up_none() {
    let local = with_schema(json!({"type": "object"})).await;
    let cap = MemoryCap::new(LIMIT_MIB);
    let api = capped(&local, &cap).await;
    let rows = r#"{"id":1,"name":"abc"},"#.repeat(30 * MIB / 22);
    let body = format!(r#"{{"workflow": "w", "input": {{"rows": [{rows}{{}}]}}}}"#);

    let head = format!(
        "POST /v1/runs HTTP/1.1\r\nContent-Length: {}\r\n",
        body.len()
    );
    let mut slow = api.connect(&format!("{head}Host: localhost\r\n\r\n")).await;
    let mut unsent = body.as_bytes().chunks(1024);
    let dribble = async {
        loop {
            slow.write_all(unsent.next().unwrap()).await.unwrap();
            sleep(Duration::from_millis(100)).await;
        }
    };
    let answers = tokio::select! {
        never = dribble => never,
        answers = join_all((0..4).map(|_| api.post("/v1/runs", &body))) => answers,
    };
    for answer in answers {
        answer.json(201);
    }
    for chunk in unsent {
        slow.write_all(chunk).await.unwrap();
    }
    assert_eq!(status_line(&mut slow).await, "HTTP/1.1 201");
    cap.assert_kept();
}

#[tokio::test(flavor = "multi_thread")]
async fn readers_of_large_runs_outputs_and_artifacts_take_turns() {
    let local = Local::new().await;
    let text = r#"printf '"'; head -c 22000000 /dev/zero | tr '\0' x; printf '"'"#;
    let file = r#"head -c 30000000 /dev/zero >big; echo "$HOSTPOOL_REPORT artifact big big" >&2"#;
    let stage = |id, script| json!({"id": id, "exec": ["sh", "-c", script]});
    let texts = ["a", "b", "c", "d"].map(|id| stage(id, text));
    let wide = json!({"id": "wide", "stages": [stage("file", file), {"parallel": texts}], "finally": [stage("last", "cat")]});
    local.write("wide.yaml", wide.to_string());
    let _worker = local.worker(&["-w", "wide.yaml"]).await;
    let cap = MemoryCap::new(LIMIT_MIB);
    let api = capped(&local, &cap).await;
    let id = local.create("wide", json!({})).await;

    let run = api
        .get(&format!("/v1/runs/{id}/wait?timeout=300"))
        .await
        .json(200);
    assert_eq!(run["status"], "COMPLETED");
    for stage in ["a", "b", "c", "d"] {
        assert_eq!(run["output"][stage].as_str().unwrap().len(), 22_000_000);
    }

    // These ask, and then read no more than the first line.
    let artifact = format!("/v1/runs/{id}/artifacts/big");
    let request = format!("GET {artifact} HTTP/1.1\r\nHost: localhost\r\n\r\n");
    let mut stalled = join_all((0..16).map(|_| api.connect(&request))).await;
    let output = format!("/v1/runs/{id}/stages/a/output");
    let whole = format!("/v1/runs/{id}");
    let page = format!("/runs/{id}?stage=b");
    let mut reads = vec![(&whole, 88_000_000), (&page, 20_000)];
    for _ in 0..4 {
        reads.extend([(&artifact, 30_000_000), (&output, 22_000_002)]);
    }
    let lengths = join_all(reads.iter().map(|(path, _)| download(&api, path))).await;
    for ((path, least), length) in reads.iter().zip(lengths) {
        assert!(length >= *least, "{path} gave {length} bytes");
    }
    for stream in &mut stalled {
        assert_eq!(status_line(stream).await, "HTTP/1.1 200");
    }
    cap.assert_kept();
}

#[tokio::test]
async fn a_batch_is_refused_at_the_first_input_too_many() {
    let local = with_schema(json!(true)).await;
    let cap = MemoryCap::new(LIMIT_MIB);
    let api = capped(&local, &cap).await;
    let batch = |count: usize| {
        format!(
            r#"{{"workflow": "w", "inputs": [{}0]}}"#,
            "0,".repeat(count - 1)
        )
    };
    let refusal = api.post("/v1/batches", batch(16_000_000)).await;
    refusal.assert_problem(400, "MALFORMED_REQUEST", "before input 10001");
    let created = api.post("/v1/batches", batch(10_000)).await.json(201);
    assert_eq!(created.as_array().unwrap().len(), 10_000);
    cap.assert_kept();
}

#[tokio::test]
async fn an_input_that_fits_no_option_is_refused_cheaply() {
    let node = |operator| {
        json!({
            "type": "object",
            "required": ["op", "of"],
            "properties": {"op": {"const": operator}, "of": {"items": {"$ref": "#"}}},
        })
    };
    let local = with_schema(json!({"oneOf": [node("and"), node("or"), {"type": "string"}]})).await;
    let cap = MemoryCap::new(LIMIT_MIB);
    let api = capped(&local, &cap).await;
    let deep = format!("{}7{}", r#"{"op":"and","of":["#.repeat(20), "]}".repeat(20));
    let wide = format!(r#"{{"op":"and","of":[{}7]}}"#, "7,".repeat(500_000));
    for input in [deep, wide] {
        let answer = api
            .post(
                "/v1/runs",
                format!(r#"{{"workflow": "w", "input": {input}}}"#),
            )
            .await;
        answer.assert_problem(422, "INVALID_INPUT", "oneOf");
    }
    assert!(cap.assert_kept() < LIMIT_MIB / 4);
}

#[tokio::test]
async fn without_a_temporary_folder_only_large_bodies_fail_and_say_why() {
    let local = with_schema(json!(true)).await;
    let mut serve = local.hostpool("serve --listen 127.0.0.1:0");
    let api = Api(Daemon::start(serve.env("TMPDIR", local.path("missing"))).await);
    let run = |bytes: usize| json!({"workflow": "w", "input": "x".repeat(bytes)});
    api.post("/v1/runs", run(MIB / 2)).await.json(201);
    let failed = api.post("/v1/runs", run(MIB)).await;
    failed.assert_problem(500, "IO_ERROR", "TMPDIR");
}
