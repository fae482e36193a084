//! Watching a pool: with a real Prometheus that scrapes it and its operator, and with the kubectl
//! plugin.

use kube::ResourceExt;
use serde_json::{Value, json};

use super::fixtures::*;
use super::harness::*;
use crate::local::{Daemon, http};

#[tokio::test]
async fn every_query_of_the_dashboard_and_the_alerts_finds_data() {
    let (test, receiver) = (Test::start().await, Receiver::start().await);
    test.workflows(&[ECHO]).await;
    let pool = test
        .pool(
            "watched",
            json!({"replicas": 2, "eventSink": {"url": receiver.url()}}),
        )
        .await;
    pool.ready().await;
    let mut pods = pool.pods.settled(2).await;
    pods.push(test.operator().leader().await);

    // Pods are reached through the API server, by a proxy that passes nothing else.
    let mut proxy =
        Daemon::spawn(&mut test.kubectl(&["proxy", "--port=0", "--accept-paths=/proxy/metrics$"]));
    let proxy_address = format!("127.0.0.1:{}", proxy.number_after("127.0.0.1:").await);
    let target = |pod: &_| {
        let path = format!(
            "/api/v1/namespaces/{}/pods/{}:8080/proxy/metrics",
            test.namespace,
            ResourceExt::name_any(pod)
        );
        json!({"targets": [proxy_address], "labels": {"__metrics_path__": path, "pod": ResourceExt::name_any(pod)}})
    };
    let config = json!({
        "global": {"scrape_interval": "1s"},
        "rule_files": [concat!(env!("CARGO_MANIFEST_DIR"), "/charts/hostpool/files/alerts.yaml")],
        "scrape_configs": [{"job_name": "fleet", "static_configs": pods.iter().map(target).collect::<Value>()}],
    });
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("prometheus.yml"), config.to_string()).unwrap();
    let flags = [
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=data",
        "--web.listen-address=127.0.0.1:0",
    ];
    let mut prometheus = Daemon::spawn(command("prometheus", &flags).current_dir(&folder));
    let url = format!(
        "http://127.0.0.1:{}/api/v1/query",
        prometheus
            .number_after(r#"msg="Listening on" address=127.0.0.1:"#)
            .await
    );
    let stream = Stream::start(
        &test.database,
        "echo",
        json!({}),
        std::time::Duration::from_millis(200),
    );

    let dashboard: Value = serde_json::from_str(include_str!(
        "../../../charts/hostpool/files/dashboard.json"
    ))
    .unwrap();
    let targets = dashboard["panels"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|panel| panel["targets"].as_array().unwrap());
    let alerts = include_str!("../../../charts/hostpool/files/alerts.yaml")
        .split(|c: char| !c.is_ascii_lowercase() && c != '_');
    let queries = targets
        .map(|target| target["expr"].as_str().unwrap())
        .chain(alerts.filter(|word| word.starts_with("hostpool_")));
    for query in queries.chain(["sum(up) == 3"]) {
        let query = query
            .replace("$pool", &format!("{}/watched", test.namespace))
            .replace("$__rate_interval", "1m");
        until(&format!("{query} gives a number"), async || {
            let answer = http()
                .get(&url)
                .query(&[("query", &query)])
                .send()
                .await
                .unwrap()
                .json::<Value>()
                .await
                .unwrap_or_default();
            answer["data"]["result"][0]["value"][1]
                .as_str()
                .is_some_and(|value| value.parse().is_ok_and(f64::is_finite))
        })
        .await;
    }
    stream.stop().await;
}

#[tokio::test]
async fn the_kubectl_plugin_follows_a_pool_in_the_contexts_namespace() {
    let (test, receiver) = (Test::start().await, Receiver::start().await);
    test.workflows(&[ECHO]).await;
    let pool = test
        .pool("watched", json!({"eventSink": {"url": receiver.url()}}))
        .await;
    let folder = tempfile::tempdir().unwrap();
    let config = folder.path().join("config");
    std::fs::write(
        &config,
        kubectl(&["config", "view", "--flatten"]).ok().await,
    )
    .unwrap();
    kubectl(&[
        "config",
        "set-context",
        "--current",
        "--namespace",
        &test.namespace,
    ])
    .env("KUBECONFIG", &config)
    .ok()
    .await;
    std::os::unix::fs::symlink(BINARIES[0], folder.path().join("kubectl-hostpool")).unwrap();
    let path = format!(
        "{}:{}",
        folder.path().display(),
        std::env::var("PATH").unwrap()
    );

    let mut watch = Daemon::spawn(
        kubectl(&["hostpool", "status", "watched", "--watch"])
            .env("KUBECONFIG", &config)
            .env("PATH", path),
    );
    watch.prints("1/1 ready").await;
    watch
        .prints(&pool.pods.settled(1).await[0].name_any())
        .await;
    watch.prints("Ready: True").await;
    receiver.set(Mode::Down);
    test.database.create_run("echo", &json!({})).await;
    watch.prints("Sink: Degraded").await;
    watch.prints("HTTP 503").await;
}

#[tokio::test]
async fn the_commands_say_that_a_pool_is_waking_and_that_a_status_without_an_operator_is_stale() {
    let test = Test::start().await;
    test.workflows(&[ECHO]).await;
    let autoscaling = json!({"minReplicas": 0, "maxReplicas": 1, "scaleDownDelay": "0"});
    let pool = test.pool("p", json!({"autoscaling": autoscaling})).await;
    pool.until("it is idle", |status| has_reason(status, "Ready", "Idle"))
        .await;
    pool.pods.settled(0).await;
    assert!(!test.steer("why").await.unwrap().contains("stale"));

    let scale_operator = async |replicas: &str| {
        let scale = [
            "scale",
            "deployment",
            "-l",
            "app.kubernetes.io/component=operator",
        ];
        test.kubectl(&scale).arg(replicas).ok().await
    };
    scale_operator("--replicas=0").await;
    until("the status is called stale", async || {
        test.steer("why")
            .await
            .unwrap()
            .contains("This status is stale")
    })
    .await;

    let run = test.run_of("echo").await;
    let mut wait = Daemon::spawn(&mut test.hostpool(&["run", "wait", &run.to_string()]));
    wait.prints("The pool p is waking a worker for echo@").await;
    scale_operator("--replicas=1").await;
    wait.prints("COMPLETED").await;
    assert!(!test.steer("why").await.unwrap().contains("stale"));
}
