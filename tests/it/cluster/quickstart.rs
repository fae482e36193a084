//! The ways onto a cluster that the README and deploy/ offer, followed to the letter.

use std::collections::HashSet;

use kube::ResourceExt;
use serde_json::{Value, json};

use super::harness::*;
use crate::common::manual::blocks;

/// The README's commands for a cluster, less those that build and load the image.
fn readme_commands() -> String {
    let block = blocks("README.md", "sh")
        .into_iter()
        .find(|block| block.contains("helm install"))
        .unwrap();
    let for_the_cluster = |line: &&str| !line.starts_with("docker ") && !line.starts_with("kind ");
    block
        .lines()
        .filter(for_the_cluster)
        .collect::<Vec<_>>()
        .join("\n")
}

/// Runs `hostpool` in a pod, where it finds the pod's database.
async fn hostpool_in(test: &Test, pod: &str, args: &[&str], input: &str) -> String {
    test.kubectl(&["exec", "-i", pod, "--", "hostpool"])
        .args(args)
        .outcome(input)
        .await
        .unwrap()
}

#[tokio::test]
async fn the_readme_leads_to_a_pool_that_completes_runs_and_outlives_the_chart() {
    let mut test = Test::exclusive().await;
    test.move_to("demo").await;
    kubectl(&["delete", "-f", "crds"]).ok().await;
    postgres_image().await;

    let printed = command("bash", &["-euc", &readme_commands()]).ok().await;
    assert!(printed.contains("COMPLETED"), "{printed}");
    let pool = Pool::named(&test, "quickstart");
    let pods = pool.pods.settled(3).await;

    // Run `n` has n words on one line, and a longer one on the next.
    let inputs = (0..200).map(|n| {
        format!(
            "{}\n",
            json!({"text": format!("{}\nlongest\n", "word ".repeat(n))})
        )
    });
    let batch = [
        "run",
        "create",
        "analyse",
        "--batch",
        "/dev/stdin",
        "--wait",
    ];
    hostpool_in(
        &test,
        "service/quickstart",
        &batch,
        &inputs.collect::<String>(),
    )
    .await;
    let get_all = r#"hostpool run list --limit 200 -o json | grep -oE '[0-9a-f-]{36}' | xargs -n 1 hostpool run get -o json"#;
    let printed = test
        .kubectl(&["exec", "service/quickstart", "--", "sh", "-ec", get_all])
        .ok()
        .await;
    let runs: Vec<Value> = serde_json::Deserializer::from_str(&printed)
        .into_iter()
        .map(Result::unwrap)
        .collect();
    assert_eq!(runs.len(), 200);
    let mut workers = HashSet::new();
    for run in &runs {
        assert_eq!(run["status"], "COMPLETED");
        assert_eq!(
            run["output"]["words"],
            run["input"]["text"]
                .as_str()
                .unwrap()
                .split_whitespace()
                .count()
        );
        assert_eq!(run["output"]["longest"], "longest");
        workers.extend(
            run["stages"]
                .as_array()
                .unwrap()
                .iter()
                .map(|stage| stage["workerId"].as_str().unwrap()),
        );
    }
    assert!(workers.len() > 1, "only {workers:?} worked");
    assert!(
        workers
            .iter()
            .all(|worker| pods.iter().any(|pod| pod.name_any() == *worker)),
        "{workers:?}"
    );

    // The CRDs, and with them the pool, survive an uninstall. A new release adopts them, under Helm
    // 3 too.
    let helm = |program, args: &[&str]| {
        command(
            program,
            &[args, &["--namespace", "hostpool-system"]].concat(),
        )
    };
    helm("helm", &["uninstall", "hostpool"]).ok().await;
    assert!(pool.status().await.is("Ready"));
    helm("helm3", &["install", "hostpool", CHART]).ok().await;
    pool.edit(json!({"replicas": 4})).await;
    let after = pool.pods.settled(4).await;
    assert!(pods.iter().all(|pod| {
        after
            .iter()
            .any(|same| same.uid() == pod.uid() && same.restarts() == 0)
    }));
    helm("helm3", &["uninstall", "hostpool"]).ok().await;
    kubectl(&["get", "-f", "crds"]).ok().await;
}

#[tokio::test]
async fn the_plain_manifests_install_an_operator_for_every_namespace() {
    let test = Test::without_operator().await;
    kubectl(&["apply", "-f", "crds", "-f", "deploy/operator.yaml"])
        .ok()
        .await;
    test.workflows(&[ECHO]).await;
    let pool = test.pool("plain", json!({})).await;
    test.kubectl(&["label", "whp/plain", "hostpool.dev/class-"])
        .ok()
        .await;

    pool.ready().await;
    test.database
        .completed(&[test.database.create_run("echo", &json!({})).await])
        .await;
    kubectl(&["delete", "-f", "deploy/operator.yaml"])
        .ok()
        .await;
}

#[tokio::test]
async fn the_single_worker_pod_completes_a_run_without_an_operator() {
    let test = Test::without_operator().await;
    postgres_image().await;
    test.kubectl(&[
        "apply",
        "-f",
        "deploy/quickstart/postgres.yaml",
        "-f",
        "deploy/quickstart/workflows.yaml",
    ])
    .ok()
    .await;
    test.pods("app.kubernetes.io/name=trial-postgres")
        .settled(1)
        .await;
    test.kubectl(&["apply", "-f", "deploy/worker-pod.yaml"])
        .ok()
        .await;
    test.pods("app.kubernetes.io/name=hostpool-worker")
        .settled(1)
        .await;

    let create = [
        "run", "create", "analyse", "--input", "-", "--wait", "-o", "json",
    ];
    let run = hostpool_in(
        &test,
        "hostpool-worker",
        &create,
        r#"{"text": "one two three"}"#,
    )
    .await;
    let run: Value = serde_json::from_str(&run).unwrap();
    assert_eq!(
        (&run["output"]["words"], &run["output"]["longest"]),
        (&json!(3), &json!("three"))
    );
}

#[tokio::test]
async fn the_api_server_and_the_chart_accept_the_manuals_examples() {
    let test = Test::without_operator().await;
    let examples = ["docs/pool.md", "docs/deploying.md", "docs/install.md"]
        .map(|page| blocks(page, "yaml"))
        .concat();
    test.kubectl(&["apply", "-f", "-"])
        .outcome(&examples[0].replace("billing}", "billing, labels: {hostpool.dev/class: none}}"))
        .await
        .unwrap();
    for example in &examples[1..] {
        let fields: Value = serde_yaml::from_str(example).unwrap();
        if example.starts_with("api:") {
            command("helm", &["template", CHART, "--values", "-"])
                .outcome(example)
                .await
                .unwrap();
        } else if !example.starts_with("resource.customizations") {
            let patch = json!({"spec": fields}).to_string();
            test.kubectl(&[
                "patch",
                "whp",
                "billing",
                "--type=merge",
                "--warnings-as-errors",
                "-p",
                &patch,
            ])
            .ok()
            .await;
        }
    }
}
