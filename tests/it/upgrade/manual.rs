//! The programs in 0.1's manual, taken from git, work with this release.

use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use axum::Router;
use axum::http::HeaderMap;
use axum::routing::post;
use serde_json::{Value, json};

use super::site::Release::{New, Old};
use super::site::{Site, start_worker};
use crate::common::loopback::serve;
use crate::common::programs::{Daemon, Finish};
use crate::common::{manual, old_release};
use crate::local::BINARY;

fn blocks(page: &str, language: &str) -> Vec<String> {
    manual::blocks(old_release::path(&format!("source/{page}")), language)
}

/// Waits for a run, which must complete, and returns its output.
async fn output(site: &Site, id: impl std::fmt::Display) -> Value {
    site.hostpool(New, &format!("run wait {id}")).json().await["output"].take()
}

#[tokio::test]
async fn the_rust_workers_and_the_client_work() {
    let site = Site::new().await;
    let _words = start_worker(&mut site.manual_program("readme"), "words").await;
    let id = site.create(New, r#"words --input "to\u0020be""#).await;
    assert_eq!(output(&site, id).await, 2);

    let _order = start_worker(&mut site.manual_program("order"), "order").await;
    assert_eq!(site.manual_program("place").ok().await, "COMPLETED\n");
    assert_eq!(site.count("run WHERE workflow = 'order'").await, 2);
    let id = site.create(New, r#"order --input {"cents":200000}"#).await;
    site.hostpool(New, &format!("run signal {id} approval --payload true"))
        .ok()
        .await;
    let thanks = output(&site, id).await;
    assert!(thanks.as_str().unwrap().starts_with("Paid: "), "{thanks}");
}

#[tokio::test]
async fn the_test_kit_works() {
    // The program has its own assertion.
    Site::new().await.manual_program("test_kit").ok().await;
}

#[tokio::test]
async fn the_yaml_workflows_keep_their_versions_and_complete() {
    let score = async |headers: HeaderMap| headers.contains_key("authorization").to_string();
    let scorer = serve(Router::new().route("/score", post(score))).await;
    let reports = blocks("docs/workflows.md", "text").remove(0);
    for page in ["README.md", "docs/workflows.md"] {
        let site = Site::new().await;
        let workflow = blocks(page, "yaml")
            .remove(0)
            .replace("http://scorer", &scorer);
        site.0.write("invoice.yaml", workflow);
        site.0.write("fetch.py", "print('\"two words\"')");
        site.0.write("invoice.pdf", "%PDF");
        site.0.write(
            "check.sh",
            format!("#!/bin/sh\n{}cat", reports.replace("/tmp/", "")),
        );
        std::fs::set_permissions(site.0.path("check.sh"), PermissionsExt::from_mode(0o755))
            .unwrap();
        let worker = async |release| {
            let mut command = site.hostpool(release, "worker -w invoice.yaml");
            start_worker(command.env("SCORER_TOKEN", "token"), "invoice").await
        };
        worker(Old).await.stop().await;
        let _worker = worker(New).await;
        assert_eq!(site.count("definition").await, 1, "{page}");

        let id = site.create(New, "invoice").await;
        site.hostpool(New, &format!("run signal {id} approve --payload 7"))
            .ok()
            .await;
        let is_long_form = page != "README.md";
        if is_long_form {
            site.wait_for("job WHERE state = 'waiting' AND wake_at > clock() + '2 days'")
                .await;
            site.0
                .database
                .advance(Duration::from_secs(3 * 86_400))
                .await
                .unwrap();
        }
        assert_eq!(output(&site, id).await, 7, "{page}");
        let stage = async |stage: &str| {
            site.hostpool(New, &format!("run get {id} --stage {stage}"))
                .json()
                .await
        };
        assert_eq!(
            json!([stage("score").await, stage("words").await]),
            json!([is_long_form, 2])
        );
        if is_long_form {
            let run = site.0.client.get(id).await.unwrap();
            assert_eq!((run.total_cost, run.total_tokens), (0.02, 1840));
            let artifact = format!("run artifacts {id} invoice.pdf");
            assert_eq!(site.hostpool(New, &artifact).ok().await, "%PDF");
        }
    }
}

#[tokio::test]
async fn the_commands_the_requests_and_the_sql_work_with_rights_granted_before_the_upgrade() {
    let site = Site::new().await;
    let [create, grants] = &blocks("docs/api.md", "sql")[..] else {
        panic!("the page has two SQL examples")
    };
    let role = format!("shop_{:x}", rand::random::<u32>());
    site.sql(&format!(
        "CREATE ROLE {role}; {}",
        grants.replace("shop", &role)
    ))
    .await;

    let mut dev = site.hostpool(New, "dev --listen 127.0.0.1:0 -w");
    let dev = Daemon::start(dev.arg(old_release::path("source/examples/workflows"))).await;
    site.wait_for("workflow WHERE route IS NOT NULL").await;
    for example in [blocks("docs/cli.md", "sh"), blocks("docs/api.md", "sh")].concat() {
        let example = example.replace("http://127.0.0.1:7420", &dev.url);
        let script = format!("hostpool() {{ \"$0\" \"$@\"; }}\n{example}");
        let mut bash = site
            .0
            .command("bash", &["-euo", "pipefail", "-c", &script, BINARY]);
        bash.ok().await;
    }

    let id = site
        .0
        .psql(&[&format!("SET ROLE {role}"), create])
        .ok()
        .await;
    assert_eq!(output(&site, id).await["words"], 4);
}
