//! The server against its own OpenAPI document.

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
        ended.status.success() && report.contains("Tested: 20"),
        "{report}{}",
        String::from_utf8_lossy(&ended.stderr)
    );
}
