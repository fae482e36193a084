//! The server against its own OpenAPI document.

use std::collections::BTreeSet;

use super::*;

#[tokio::test]
async fn schemathesis_finds_no_fault() {
    let (local, _worker, run) = Local::with_invoice().await;
    let token = "correct-horse-battery-staple";
    let server = local.server(&["--api-token", token]).await;
    local.write(
        "analyse.yaml",
        "{id: analyse, stages: [{id: echo, exec: [cat]}]}",
    );
    let _sample = local.worker(&["-w", "analyse.yaml"]).await;
    local.write("schemathesis.toml", include_str!("schemathesis.toml"));

    let (document, header) = (
        format!("{}/v1/openapi.json", server.url),
        format!("Authorization: Bearer {token}"),
    );
    let args = [
        "run",
        &document,
        "--header",
        &header,
        "--checks",
        "all",
        "--seed",
        "1",
        "--max-examples",
        "6",
    ];
    let mut schemathesis = local.command("schemathesis", &args);
    let ended = schemathesis
        .env("RUN", run.to_string())
        .output()
        .await
        .unwrap();
    let report = String::from_utf8_lossy(&ended.stdout);
    assert!(
        ended.status.success() && report.contains("Tested: 27"),
        "{report}{}",
        String::from_utf8_lossy(&ended.stderr)
    );
}

#[tokio::test]
async fn the_document_is_valid_and_a_client_generated_from_it_drives_every_route() {
    let (local, with_sink, _webhook, _) = Local::with_dead_letters(2).await;
    with_sink.stop().await;
    let (_worker, run) = local.start_invoice().await;
    let token = "correct-horse-battery-staple";
    let api = Api(local.server(&["--api-token", token]).await);
    let document = send(
        api.request(Method::GET, "/v1/openapi.json")
            .bearer_auth(token),
    )
    .await;
    local.write("openapi.json", &document.text);
    local
        .command("openapi-spec-validator", &["openapi.json"])
        .ok()
        .await;

    let mut generate = local.command("openapi-python-client", &["generate", "--fail-on-warning"]);
    generate.args([
        "--path",
        "openapi.json",
        "--meta",
        "none",
        "--output-path",
        "generated",
    ]);
    generate.ok().await;
    local.write("drive.py", include_str!("generated_client.py"));
    // The generator's own Python has the libraries that its clients need.
    let script =
        r#"exec "$(dirname "$(realpath "$(command -v openapi-python-client)")")/python" "$@""#;
    let mut drive = local.command("sh", &["-c", script, "sh", "drive.py"]);
    let called = drive.args([&api.0.url, token, &run.to_string()]).ok().await;

    let document = document.json(200);
    let paths = document["paths"].as_object().unwrap().values();
    let operations: BTreeSet<_> = paths
        .flat_map(|path| path.as_object().unwrap().values())
        .map(|operation| operation["operationId"].as_str().unwrap())
        .collect();
    assert_eq!(called.lines().collect::<BTreeSet<_>>(), operations);
}
