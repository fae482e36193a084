//! The server against its own OpenAPI document.

use super::*;

#[tokio::test]
async fn schemathesis_finds_no_fault() {
    let (local, _worker) = Local::with_worker().await;
    let token = "correct-horse-battery-staple";
    let server = local.server(&["--api-token", token]).await;
    local.write("analyse.yaml", "{id: analyse, stages: [{id: echo, exec: [cat]}]}");
    let _sample = local.worker(&["-w", "analyse.yaml"]).await;
    local.write("schemathesis.toml", include_str!("schemathesis.toml"));

    let (document, header) = (format!("{}/v1/openapi.json", server.url), format!("Authorization: Bearer {token}"));
    let args = ["run", &document, "--header", &header, "--checks", "all", "--seed", "1", "--max-examples", "10"];
    let mut schemathesis = local.command("schemathesis", &args);
    let report = schemathesis.env("RUN", local.failed_run(HOSTILE).await.to_string()).ok().await;
    assert!(report.contains("Tested: 20"), "{report}");
}
