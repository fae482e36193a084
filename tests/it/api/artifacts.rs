//! Artifacts that share a name, in the client, the CLI, the API and the console.

use serde_json::json;

use super::*;

#[tokio::test]
async fn each_artifact_of_one_name_has_its_own_link() {
    let local = Local::new().await;
    let script = r#"cd "$(mktemp -d -p .)"; printf "$0" >r
        echo "$HOSTPOOL_REPORT artifact report.csv $PWD/r" >&2"#;
    let stage = |id| json!({"id": id, "exec": ["sh", "-c", script, id]});
    let workflow =
        json!({"id": "reports", "stages": [{"parallel": [stage("east"), stage("west")]}]});
    local.write("reports.yaml", workflow.to_string());
    let _worker = local.worker(&["-w", "reports.yaml"]).await;
    let id = local.create("reports", json!({})).await;
    local.client.wait(id).await.unwrap();
    let api = Api::start(&local).await;

    let page = api.get(&format!("/runs/{id}")).await.text;
    let route = format!("/v1/runs/{id}/artifacts/report.csv");
    let print = async |flags: String| {
        local
            .hostpool(&format!("run artifacts {id} report.csv {flags}"))
            .exits(0)
            .await
    };
    let listed = local.client.artifacts(id).await.unwrap();
    assert_eq!(listed.len(), 2);
    for stored in &listed {
        let stage = &stored.stage_id;
        assert_eq!(
            local.client.artifact_content(stored).await.unwrap(),
            stage.as_bytes()
        );
        let link = format!("{route}?entry={}", stored.id);
        assert!(page.contains(&format!("href=\"{link}\"")), "{page}");
        assert_eq!(api.get(&link).await.text, *stage);
        assert_eq!(
            api.get(&format!("{route}?stage={stage}")).await.text,
            *stage
        );
        assert_eq!(print(format!("--stage {stage}")).await.stdout, *stage);
        assert_eq!(print(format!("--entry {}", stored.id)).await.stdout, *stage);
    }

    let latest = &listed[1].stage_id;
    assert_eq!(api.get(&route).await.text, *latest);
    let printed = print(String::new()).await;
    assert!(
        printed.stdout == *latest && printed.stderr.contains("--stage"),
        "{printed:?}"
    );
    let missing = api.get(&format!("{route}?stage=north")).await;
    missing.assert_problem(404, "NOT_FOUND", "report.csv from stage north");
}
