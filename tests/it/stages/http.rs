//! `http` stages, against servers as they really answer.

use std::io::Write;
use std::time::{Duration, SystemTime};

use axum::Router;
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::routing::{any, post};
use flate2::Compression;
use flate2::write::{GzEncoder, ZlibEncoder};
use hostpool::Timestamp;
use serde_json::{Value, json};

use super::{Embedded, end_of, workflow_file};
use crate::local::{Daemon, Local, eventually, free_port, serve, until};

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(vec![], Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn deflate(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = ZlibEncoder::new(vec![], Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[tokio::test]
async fn a_retry_waits_as_the_server_says_within_the_longest_pause() {
    let later = httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(900));
    let cases = [
        ("600", 600..=750),
        (later.as_str(), 700..=1125),
        ("86400", 3600..=3600),
    ];
    let values = cases.clone().map(|(value, _)| value.to_owned());
    let busy = async move |case: String| {
        let value = values[case.parse::<usize>().unwrap()].clone();
        (StatusCode::TOO_MANY_REQUESTS, [("retry-after", value)])
    };
    let url = serve(Router::new().route("/", post(busy))).await;
    let host = Embedded::with(json!({"http": {"url": url}})).await;
    let client = host.kit.client();
    for (case, (_, seconds)) in cases.into_iter().enumerate() {
        let before = Timestamp::now();
        let run = client.create(hostpool::NewRun::new("w", case)).await;
        let id = run.unwrap().run_id;
        let wake_at = eventually("a retry is planned", async || {
            let wake_at = client.get(id).await.unwrap().stages[0].wake_at;
            wake_at.filter(|at| *at > Timestamp::now())
        })
        .await;
        assert!(wake_at.since(before).as_secs() >= *seconds.start());
        assert!(wake_at.since(Timestamp::now()).as_secs() <= *seconds.end());
    }
}

#[tokio::test]
async fn a_reply_may_be_text_or_compressed() {
    const JSON: &str = "application/json";
    const TEXT: &str = "text/plain";
    let bomb = gzip(&[b' '; 1 << 20]).repeat(1000);
    let cases: Vec<(u16, &str, &str, Vec<u8>, &str)> = vec![
        (200, TEXT, "", b"\"a\" sent\n".into(), r#""\"a\" sent\n""#),
        (200, TEXT, "", b"[1]".into(), "[1]"),
        (
            200,
            "text/html; charset=ISO-8859-1",
            "",
            b"caf\xe9".into(),
            "\"café\"",
        ),
        (
            200,
            "application/json; charset=ISO-8859-1",
            "",
            "\"é\"".into(),
            "\"é\"",
        ),
        (200, JSON, "gzip", gzip(b"[1]"), "[1]"),
        (200, TEXT, "GZIP", gzip(b"OK"), "\"OK\""),
        (200, JSON, "deflate", deflate(b"[1]"), "[1]"),
        (200, JSON, "gzip", vec![], "null"),
        (
            200,
            JSON,
            "",
            b"[1".into(),
            "INVALID_OUTPUT: the reply: not valid JSON",
        ),
        (
            200,
            JSON,
            "gzip",
            gzip(b"12345")[..14].into(),
            "INVALID_OUTPUT: cannot read",
        ),
        (
            200,
            JSON,
            "br",
            b"x".into(),
            "INVALID_OUTPUT: cannot read the reply: it is compressed",
        ),
        (
            200,
            "image/png",
            "",
            b"\x89PNG".into(),
            "INVALID_OUTPUT: the reply is not UTF-8",
        ),
        (
            200,
            JSON,
            "gzip",
            bomb,
            "INVALID_OUTPUT: the reply is larger than the limit",
        ),
        (
            400,
            TEXT,
            "gzip",
            gzip(b"no such card"),
            "STAGE_FAILED: HTTP 400: no such card",
        ),
    ];
    let replies = cases.clone();
    let reply = async move |case: String| {
        let (status, media_type, encoding, body, _) =
            replies[case.parse::<usize>().unwrap()].clone();
        let headers = [("content-type", media_type), ("content-encoding", encoding)];
        (StatusCode::from_u16(status).unwrap(), headers, body)
    };
    let url = serve(Router::new().route("/", post(reply))).await;
    let host = Embedded::with(json!({"http": {"url": url}})).await;
    for (case, (.., expected)) in cases.iter().enumerate() {
        let end = end_of(&host.run(case).await);
        assert!(end.starts_with(expected), "case {case}: {end}");
    }
}

#[tokio::test]
async fn a_stage_chooses_its_method_and_its_headers_replace_the_hosts() {
    let describe = async |method: Method, headers: HeaderMap, body: String| {
        let keys = headers.get_all("idempotency-key").iter();
        let keys: Vec<_> = keys.map(|key| key.to_str().unwrap()).collect();
        json!([method.as_str(), keys, body]).to_string()
    };
    let url = serve(Router::new().route("/", any(describe))).await;
    let from_env = json!({"idempotency-key": "CARGO_PKG_NAME"});
    for (request, seen) in [
        (
            json!({"url": url, "headers": {"Idempotency-Key": "own"}}),
            json!(["POST", ["own"], "7"]),
        ),
        (
            json!({"url": url, "method": "put", "headers": {"Idempotency-Key": "own"}}),
            json!(["PUT", ["own"], "7"]),
        ),
        (
            json!({"url": url, "method": "GET", "headersFromEnv": from_env}),
            json!(["GET", ["hostpool"], ""]),
        ),
    ] {
        let host = Embedded::with(json!({"http": request})).await;
        assert_eq!(end_of(&host.run(7).await), seen.to_string());
    }
}

#[tokio::test]
async fn variables_fill_a_url_and_their_values_stay_out_of_errors() {
    let echo = async |uri: Uri, headers: HeaderMap| {
        let status = match uri.path().ends_with("/there") {
            true => StatusCode::OK,
            false => StatusCode::NOT_FOUND,
        };
        let key = headers["authorization"].to_str().unwrap();
        (status, format!("asked for {uri} with {key}"))
    };
    let url = serve(Router::new().fallback(echo)).await;
    let cases = [
        (
            "${HOOK}/there",
            "\"asked for /hunter2%20x/there with Key hunter3\"",
        ),
        (
            "${HOOK}/gone",
            "HTTP 404: asked for /***%20x/gone with Key ***",
        ),
        ("${CLOSED}", "refused"),
        ("${TOKEN}/x", "check the variable TOKEN"),
        ("${MISSING}/x", "the variable MISSING is not set"),
    ];
    let local = Local::new().await;
    let files = cases.iter().enumerate().map(|(case, (url, _))| {
        let request = json!({"url": url, "headers": {"Authorization": "Key ${TOKEN}"}});
        let stage = json!({"http": request, "retry": {"maxAttempts": 1}});
        let mut file: Value = serde_json::from_str(&workflow_file(stage)).unwrap();
        file["id"] = json!(format!("w{case}"));
        format!("---\n{file}\n")
    });
    local.write("workflows.yaml", files.collect::<String>());
    let worker = Daemon::spawn(
        local
            .hostpool("worker -w workflows.yaml")
            .env("HOOK", format!("{url}/hunter2 x\n"))
            .env(
                "CLOSED",
                format!("http://u:hunter2@127.0.0.1:{}", free_port()),
            )
            .env("TOKEN", "hunter3"),
    );
    until("the worker is there", async || {
        local.client.workflows().await.unwrap().len() == cases.len()
    })
    .await;

    for (case, (_, expected)) in cases.iter().enumerate() {
        let id = local.create(&format!("w{case}"), json!(0)).await;
        let run = local.client.wait(id).await.unwrap();
        assert!(end_of(&run).contains(expected), "{run:?}");
        assert!(!format!("{:?}", run.error).contains("hunter"), "{run:?}");
    }
    assert!(!worker.stop().await.contains("hunter"));
}

#[tokio::test]
async fn a_reply_that_is_cut_within_a_variables_value_shows_none_of_it() {
    let echo = async |headers: HeaderMap, input: String| {
        let (status, padding): (u16, usize) = serde_json::from_str(&input).unwrap();
        let body = ".".repeat(padding) + headers["key"].to_str().unwrap();
        let headers = [("content-type", "application/json")];
        (StatusCode::from_u16(status).unwrap(), headers, body)
    };
    let url = serve(Router::new().route("/", post(echo))).await;
    let request = json!({"url": url, "headers": {"Key": "${CARGO_PKG_NAME}"}});
    let host = Embedded::with(json!({"http": request})).await;
    for case in [(400, 1024 - 6), (200, 80 - 6)] {
        let end = end_of(&host.run(case).await);
        assert!(end.contains(".***") && !end.contains(".h"), "{end}");
    }
}
