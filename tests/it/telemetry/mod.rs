//! Metrics, alerts, logs and traces, read by the tools that users read them with. The dashboard's
//! test needs the cluster.

#[cfg(feature = "otlp")]
mod traces;

use serde_json::{Value, json};

use crate::local::*;

#[tokio::test]
async fn metrics_count_the_work_and_no_run_adds_a_series() {
    let local = Local::new().await;
    local.write(
        "odd.yaml",
        r#"{id: 'a"b', stages: [{id: 'c"}', exec: [cat]}]}"#,
    );
    let worker = local
        .worker(&["-w", "odd.yaml", "--concurrency", "5"])
        .await;
    let scrape = async || {
        http()
            .get(format!("{}/metrics", worker.url))
            .send()
            .await
            .unwrap()
            .text()
            .await
            .unwrap()
    };
    let series = |metrics: &str| {
        metrics
            .lines()
            .filter(|line| !line.starts_with('#'))
            .count()
    };
    let before = scrape().await;

    for n in 0..3 {
        local.failed_run(&format!("{HOSTILE} {n}")).await;
    }
    local
        .client
        .wait(local.create("a\"b", json!({})).await)
        .await
        .unwrap();
    let expected = [
        r#"hostpool_runs_total{workflow="fragile",status="failed"} 3"#,
        r#"hostpool_runs_total{workflow="fragile",status="completed"} 0"#,
        r#"hostpool_runs_total{workflow="a\"b",status="completed"} 1"#,
        r#"hostpool_stages_total{workflow="fragile",outcome="completed"} 3"#,
        r#"hostpool_stage_duration_seconds_count{workflow="fragile",stage="second"} 3"#,
        "hostpool_slots 5",
    ];
    let counted = async || {
        Some(scrape().await).filter(|metrics| {
            expected
                .iter()
                .all(|wanted| metrics.lines().any(|line| line == *wanted))
        })
    };
    let after = eventually("the metrics count the runs", counted).await;
    assert_eq!(series(&after), series(&before));
    // It reads only the older text format, in which a counter's help is filed under another name.
    // That is its status 3.
    let checked = command("promtool", &["check", "metrics"])
        .given(after.as_bytes())
        .await;
    assert!(
        [0, 3].contains(&checked.code)
            && checked
                .stderr
                .lines()
                .all(|line| line.ends_with("_total no help text")),
        "{checked:?}"
    );
}

#[tokio::test]
async fn each_alert_fires_only_when_it_should_and_has_a_runbook_entry() {
    let tests = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/tests/it/telemetry/alerts.yaml"
    );
    command("promtool", &["test", "rules", tests]).ok().await;
    let rules: Value =
        serde_yaml::from_str(include_str!("../../../charts/hostpool/files/alerts.yaml")).unwrap();
    for rule in rules["groups"][0]["rules"].as_array().unwrap() {
        let name = rule["alert"].as_str().unwrap();
        assert!(
            include_str!("alerts.yaml").contains(name)
                && include_str!("../../../docs/runbook.md").contains(name),
            "{name}"
        );
    }
}

#[tokio::test]
async fn json_logs_carry_run_stage_and_worker() {
    let local = Local::new().await;
    let flags = "worker -w workflows.yaml --worker-id alpha --log-format json --log-level warn";
    let worker = Daemon::spawn(&mut local.hostpool(flags));
    until("the worker has started", async || {
        !local.client.hosts(false).await.unwrap().is_empty()
    })
    .await;
    let id = local.failed_run(HOSTILE).await;

    let printed = worker.stop().await;
    assert_shown_as_text(&printed);
    let lines: Vec<Value> = printed
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    let line = lines
        .iter()
        .find(|line| line["message"] == "the stage failed")
        .unwrap();
    let fields = [
        "level", "run", "workflow", "version", "stage", "attempt", "worker",
    ]
    .map(|field| &line[field]);
    assert_eq!(
        json!(fields),
        json!(["WARN", id, "fragile", "1", "second", 1, "alpha"])
    );
    assert!(line["error"].as_str().unwrap().ends_with(HOSTILE), "{line}");
    assert!(
        lines
            .iter()
            .all(|line| line["level"] != "INFO" && line["timestamp"].is_string()),
        "{printed}"
    );
}

#[tokio::test]
async fn a_transaction_that_holds_back_the_vacuum_shows_in_the_metrics() {
    let local = Local::new().await;
    let worker = local.worker(&["--orchestration-interval", "50ms"]).await;
    let _holder = Daemon::spawn(&mut local.psql(&["SELECT pg_sleep(600)"]));
    local
        .client
        .wait(local.create("echo", json!(1)).await)
        .await
        .unwrap();
    for name in [
        "hostpool_oldest_transaction_seconds ",
        "hostpool_dead_job_rows ",
    ] {
        until(name, async || {
            let metrics = http()
                .get(format!("{}/metrics", worker.url))
                .send()
                .await
                .unwrap()
                .text()
                .await
                .unwrap();
            metrics
                .lines()
                .find_map(|line| line.strip_prefix(name))
                .unwrap()
                != "0"
        })
        .await;
    }
}
