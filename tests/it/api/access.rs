//! Who may use the API. `console` has the same guards as a real browser meets them.

use serde_json::json;

use super::*;

const TOKEN: &str = "correct-horse-battery-staple";

#[tokio::test]
async fn an_address_that_is_not_loopback_needs_a_token() {
    let local = Local::new().await;
    for address in ["0.0.0.0:0", "[::]:0"] {
        local
            .hostpool("serve")
            .env("HOSTPOOL_LISTEN", address)
            .refuses(2, &["HOSTPOOL_API_TOKEN"])
            .await;
        local
            .hostpool("dev --listen")
            .arg(address)
            .refuses(2, &["HOSTPOOL_API_TOKEN"])
            .await;
    }
    assert!(
        local
            .hostpool("serve --help")
            .ok()
            .await
            .contains("127.0.0.1:7420")
    );
}

#[tokio::test]
async fn with_a_token_only_the_health_check_is_open() {
    let local = Local::new().await;
    let api = Api(Daemon::start(
        local
            .hostpool("serve --listen 127.0.0.1:0")
            .env("HOSTPOOL_API_TOKEN", format!("{TOKEN}\r\n")),
    )
    .await);
    let named = |path| {
        api.request(Method::GET, path)
            .header("Host", "hostpool.example")
    };
    assert_eq!(send(named("/healthz")).await.status, 200);
    assert_eq!(send(named("/v1/runs").bearer_auth(TOKEN)).await.status, 200);

    let forged = named("/v1/runs").header("Cookie", "hostpool_session=9999999999999999.00");
    for request in [
        named("/v1/runs"),
        named("/v1/openapi.json"),
        named("/v1/runs").bearer_auth(&TOKEN[1..]),
        forged,
    ] {
        send(request)
            .await
            .assert_problem(401, "UNAUTHORIZED", "Bearer");
    }
    assert_eq!(send(named("/runs")).await.status, 401);
    assert_eq!(api.post("/events/replay", "").await.status, 401);
    assert!(!api.0.stop().await.contains(TOKEN));
}

#[tokio::test]
async fn signing_in_leads_only_to_a_page_of_this_server() {
    let api = Api(Local::new().await.server(&["--api-token", TOKEN]).await);
    for (next, led_to) in [
        ("/runs", "/runs"),
        ("//elsewhere.example", "/"),
        ("/%5Celsewhere.example", "/"),
        ("https://elsewhere.example", "/"),
    ] {
        let form = api
            .request(Method::POST, "/sign-in")
            .header("Content-Type", "application/x-www-form-urlencoded");
        let answer = send(form.body(format!("token={TOKEN}&next={next}"))).await;
        assert_eq!(answer.headers["location"], led_to);
        assert!(
            !answer.headers["set-cookie"]
                .to_str()
                .unwrap()
                .contains(TOKEN)
        );
    }
}

#[tokio::test]
async fn another_origin_or_a_rebound_name_is_refused() {
    let (local, _worker) = Local::with_worker().await;
    let api = Api::start(&local).await;
    let create = async |name, value: &str| {
        send(
            api.request(Method::POST, "/v1/runs")
                .header(name, value)
                .json(&json!({"workflow": "echo"})),
        )
        .await
    };
    let refused = [
        ("Origin", "http://elsewhere.example"),
        ("Origin", "http://127.0.0.1"),
        ("Origin", "null"),
        ("Sec-Fetch-Site", "same-site"),
        ("Host", "rebound.example"),
        ("Host", "127.0.0.1.rebound.example"),
    ];
    for (name, value) in refused {
        let answer = create(name, value).await;
        answer.assert_problem(403, "FORBIDDEN", "");
        assert!(!answer.headers.contains_key("access-control-allow-origin"));
    }
    assert_eq!(api.get("/v1/runs").await.json(200)["runs"], json!([]));
    for (name, value) in [
        ("Origin", api.0.url.as_str()),
        ("Host", "localhost:80"),
        ("Host", "[::1]:7420"),
    ] {
        create(name, value).await.json(201);
    }
}

#[tokio::test]
async fn a_worker_serves_neither_the_api_nor_the_console() {
    let (_local, worker) = Local::with_worker().await;
    let worker = Api(worker);
    assert_eq!(worker.get("/stats").await.json(200)["isRunning"], true);
    for path in ["/", "/runs", "/v1/runs", "/v1/openapi.json"] {
        assert_eq!(worker.get(path).await.status, 404);
    }
}
