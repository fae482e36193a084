//! Runs with children: across pools, through gates, and through deploys that change both.

use hostpool::{Client, Message};
use kube::ResourceExt;
use serde::Deserialize;
use serde_json::{Value, json};
use uuid::Uuid;

use super::fixtures::*;
use super::harness::*;

impl Test {
    async fn children_of(&self, parent: Uuid) -> Vec<Uuid> {
        sqlx::query_scalar("SELECT id FROM run WHERE parent_id = $1")
            .bind(parent)
            .fetch_all(&self.database.sql)
            .await
            .unwrap()
    }

    /// Waits until a run has ended, and returns it as `run get` shows it.
    async fn ended(&self, run: Uuid) -> Value {
        let result = format!("result WHERE run_id = '{run}'");
        until("the run has ended", async || {
            self.database.count(&result).await == 1
        })
        .await;
        self.hostpool(&["run", "get", &run.to_string(), "-o", "json"])
            .json()
            .await
    }

    /// Checks that a run and its children had only one revision's versions and pods, and counts them.
    async fn family_kept_to(&self, run: Uuid, revision: &Value) -> usize {
        let rows: Vec<(Value, Vec<String>)> = sqlx::query_as(
            "SELECT json_build_object('workflow', d.workflow, 'version', d.version),
                    ARRAY(SELECT worker_id FROM outcome WHERE run_id = r.id AND worker_id IS NOT NULL)
             FROM run r JOIN definition d ON d.id = r.definition_id WHERE $1 IN (r.id, r.parent_id)",
        )
        .bind(run)
        .fetch_all(&self.database.sql)
        .await
        .unwrap();
        let name = revision["name"].as_str().unwrap();
        for (version, pods) in &rows {
            assert!(
                revision["serves"].as_array().unwrap().contains(version),
                "{version}"
            );
            assert!(
                !pods.is_empty() && pods.iter().all(|pod| pod.contains(name)),
                "{pods:?}"
            );
        }
        rows.len()
    }
}

#[tokio::test]
async fn a_child_wakes_another_pool_from_zero_and_its_end_wakes_the_parents() {
    let test = Test::start().await;
    let parent = json!({"id": "parent", "stages": [{"id": "call", "call": "approval"}]});
    test.workflows(&[&parent.to_string()]).await;
    test.config_map("gpu", &[("child.yaml", &approval("1"))])
        .await;
    let autoscaling = json!({"minReplicas": 0, "maxReplicas": 1, "scaleDownDelay": "0"});
    let files = json!({"configMapRef": {"name": "gpu"}});
    let pools = [
        test.pool("p", json!({"autoscaling": autoscaling})).await,
        test.pool(
            "gpu",
            json!({"autoscaling": autoscaling, "workflows": files}),
        )
        .await,
    ];
    let both_sleep = async || {
        for pool in &pools {
            pool.until("it is idle", |status| has_reason(status, "Ready", "Idle"))
                .await;
            pool.pods.settled(0).await;
        }
    };
    both_sleep().await;

    let parents = [test.run_of("parent").await, test.run_of("parent").await];
    until("the parents and their children wait", async || {
        test.database.count("job WHERE state = 'waiting'").await == 4
    })
    .await;
    both_sleep().await;

    // No worker runs that could tell this parent.
    let child = test.children_of(parents[0]).await[0].to_string();
    test.hostpool(&["run", "cancel", &child]).ok().await;
    assert_eq!(test.ended(parents[0]).await["status"], "FAILED");

    test.signal(test.children_of(parents[1]).await[0]).await;
    let parent = test.ended(parents[1]).await;
    assert!(
        parent["output"].as_str().unwrap().starts_with("1 a gpu-"),
        "{parent}"
    );
    assert!(
        parent["stages"][0]["workerId"]
            .as_str()
            .unwrap()
            .starts_with("p-")
    );
}

#[tokio::test]
async fn a_gate_runs_children_stay_on_the_candidate_and_a_gate_that_times_out_cleans_up() {
    let test = Test::start().await;
    let deploy = async |code: &str, seconds: f32| {
        let smoke = json!({
            "id": "smoke",
            "stages": [{"id": "call", "call": "work"}],
            "finally": [{"id": "tidy", "exec": ["true"]}],
        });
        test.workflows(&[&smoke.to_string(), &work("work", "1", code, seconds)])
            .await;
    };
    deploy("a", 0.0).await;
    let rollout = json!({"gate": {"workflow": "smoke"}});
    let pool = test.pool("p", json!({"rollout": rollout})).await;
    let first = pool.ready().await;
    let latest_gate_run = async || {
        sqlx::query_scalar("SELECT id FROM run WHERE workflow = 'smoke' ORDER BY id DESC LIMIT 1")
            .fetch_one(&test.database.sql)
            .await
            .unwrap()
    };

    // The versions are the same, so only the gate keeps the child from the old pod.
    deploy("b", 2.0).await;
    let second = pool.replaces(&first).await;
    let current = second.revision(second.current());
    assert_eq!(
        test.family_kept_to(latest_gate_run().await, current).await,
        2
    );

    deploy("c", 600.0).await;
    until("the gate run waits for its child", async || {
        let waiting = "job WHERE state = 'waiting' AND has_children";
        test.database.count(waiting).await == 1
    })
    .await;
    pool.edit(json!({"rollout": {"gate": {"timeout": "1s"}}}))
        .await;
    pool.until("it is rolled back", |status| {
        has_reason(status, "Stalled", "GateFailed")
    })
    .await;
    let gate_run = latest_gate_run().await;
    assert_eq!(test.ended(gate_run).await["status"], "CANCELLED");
    assert_eq!(
        test.ended(test.children_of(gate_run).await[0]).await["status"],
        "CANCELLED"
    );
    let tidied = format!("cleanup WHERE run_id = '{gate_run}' AND status = 'COMPLETED'");
    assert_eq!(test.database.count(&tidied).await, 1);
}

/// The workflows of a file, each with one more stage at its start.
fn with_another_stage(file: &str) -> Vec<String> {
    let restructure = |document| {
        let mut workflow = Value::deserialize(document).unwrap();
        let stages = workflow["stages"].as_array_mut().unwrap();
        stages.insert(0, json!({"id": "added", "exec": ["cat"]}));
        workflow.to_string()
    };
    serde_yaml::Deserializer::from_str(file)
        .map(restructure)
        .collect()
}

#[tokio::test]
async fn the_document_and_order_examples_outlive_a_deploy_that_changes_every_workflow() {
    let test = Test::start().await;
    let documents = include_str!("../../../examples/workflows/documents.yaml");
    let orders = include_str!("../../../examples/workflows/order.yaml");
    let held = documents.replace(
        "read -r page",
        "read -r page; until [ -e /tmp/go ]; do sleep 0.2; done",
    );
    assert_ne!(held, documents);
    test.workflows(&[&held, orders]).await;
    let pool = test.pool("p", json!({})).await;
    let first = pool.ready().await;
    let old = first.revision(first.current());

    // Two more pages than are read at once.
    let mut pages = vec!["TWO WORDS"; 12];
    pages[11] = "";
    let input = json!({"customer": "acme", "pages": pages});
    let document = test.database.create_run("document", &input).await;
    let orders_of = [
        json!({"id": "o-1", "cents": 200_000, "address": "1 High Street"}),
        json!({"id": "o-2", "cents": 200_000}),
    ];
    let shipped = test.database.create_run("order", &orders_of[0]).await;
    let undone = test.database.create_run("order", &orders_of[1]).await;
    until("pages are being read, and the rest waits", async || {
        test.database
            .count("job WHERE state = 'running' AND parent_id IS NOT NULL")
            .await
            == 10
            && test.database.count("job WHERE state = 'waiting'").await == 3
    })
    .await;
    let old_pod = pool.pods.settled(1).await[0].name_any();

    let changed = [with_another_stage(documents), with_another_stage(orders)].concat();
    test.workflows(&changed.iter().map(String::as_str).collect::<Vec<_>>())
        .await;
    let second = pool.replaces(&first).await;
    let later = test.database.create_run("document", &input).await;

    test.kubectl(&["exec", &old_pod, "--", "touch", "/tmp/go"])
        .ok()
        .await;
    let filed = json!({"tenant": "acme", "words": vec![2; 11], "unreadable": [12]});
    for (run, revision) in [(document, old), (later, second.revision(second.current()))] {
        assert_eq!(test.ended(run).await["output"], filed);
        assert_eq!(test.family_kept_to(run, revision).await, 1 + 12 + 11 + 1);
    }

    pool.edit(json!({"oldRevisions": {"scaleDownDelay": "1s"}}))
        .await;
    in_phase(&pool, first.current(), "Parked").await;
    for order in [shipped, undone] {
        let approve = [
            "run",
            "signal",
            &order.to_string(),
            "approve",
            "--payload",
            "true",
        ];
        test.hostpool(&approve).ok().await;
    }
    assert_eq!(
        test.ended(shipped).await["output"],
        json!({"order": "o-1", "cents": 200_000})
    );
    assert_eq!(test.ended(undone).await["status"], "FAILED");
    let logs = test
        .hostpool(&["run", "logs", &undone.to_string()])
        .ok()
        .await;
    let places = ["refunded 200000", "released", "told the customer"].map(|line| logs.find(line));
    assert!(places[0].is_some() && places.is_sorted(), "{logs}");
    for order in [shipped, undone] {
        assert_eq!(test.family_kept_to(order, old).await, 1 + 1);
    }
    in_phase(&pool, first.current(), "Drained").await;
}

#[tokio::test]
async fn the_agent_example_goes_on_with_its_own_tool_after_a_deploy_that_changes_both() {
    let test = Test::start().await;
    let image = example_image("agent").await;
    let old_revisions = json!({"scaleDownDelay": "1s"});
    let spec = json!({"image": image, "workflows": null, "oldRevisions": old_revisions});
    let pool = test.pool("p", spec).await;
    let first = pool.ready().await;
    let run = test.database.create_run("agent", &Value::Null).await;
    let client = Client::connect(test.database.url().as_str()).await.unwrap();
    let id = run.to_string().parse().unwrap();
    let say = async |text: &str| client.send(id, Message::new("chat", text)).await.unwrap();
    say("What is 2 plus 3?").await;
    until("the tool has been called twice", async || {
        test.database.count("result").await == 2
    })
    .await;

    // The old agent could make nothing of this tool's answers.
    test.workflows(&[
        "{id: agent, stages: [{id: ask, call: add}]}",
        r#"{id: add, stages: [{id: decline, with: '"no"'}]}"#,
    ])
    .await;
    pool.edit(json!({"image": IMAGE, "workflows": {"configMapRef": {"name": "workflows"}}}))
        .await;
    pool.replaces(&first).await;
    in_phase(&pool, first.current(), "Parked").await;
    assert_eq!(test.ended(test.run_of("agent").await).await["output"], "no");

    say("And 30 plus 5 plus 7?").await;
    say("bye").await;
    assert_eq!(
        test.ended(run).await["output"],
        json!(["It is 5.", "It is 42."])
    );
    assert_eq!(
        test.family_kept_to(run, first.revision(first.current()))
            .await,
        1 + 5
    );
    in_phase(&pool, first.current(), "Drained").await;
}
