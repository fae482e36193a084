//! A worker as a process: the example worker, real signals, and what a command can see of its host.

use hostpool::{NewRun, StageStatus};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::support::*;

/// Starts the example worker, which `cargo test` builds beside the tests.
async fn worker(world: &World, arguments: &[&str]) -> Daemon {
    example(world, "expenses", arguments).await
}

async fn example(world: &World, name: &str, arguments: &[&str]) -> Daemon {
    let program = std::env::current_exe()
        .unwrap()
        .ancestors()
        .nth(2)
        .unwrap()
        .join("examples")
        .join(name);
    let mut command = command(program.to_str().unwrap(), &["worker"]);
    let worker = Daemon::spawn(
        command
            .args(arguments)
            .env("DATABASE_URL", world.0.url())
            .env("PGPASSWORD", "hunter2"),
    );
    until("the worker", async || world.count("live_host").await == 1).await;
    worker
}

fn workflow_file(script: &str) -> tempfile::NamedTempFile {
    let file = tempfile::Builder::new().suffix(".yaml").tempfile().unwrap();
    std::fs::write(
        &file,
        json!({"id": "w", "stages": [{"id": "a", "exec": ["sh", "-c", script]}]}).to_string(),
    )
    .unwrap();
    file
}

#[tokio::test]
async fn the_example_pays_an_expense_that_is_approved_after_a_restart() {
    let world = World::new().await;
    let first = worker(&world, &[]).await;
    let report = json!({"employee": "E-1", "items": [{"what": "train", "cents": 48_000}, {"what": "hotel", "cents": 2_000}]});
    let id = world.create_run(NewRun::new("expense", report)).await;
    world.suspended(id, 2).await;
    first.stop_with(Signal::SIGINT).await;
    let port = free_port();
    let _second = worker(
        &world,
        &[
            "--listen",
            &format!("127.0.0.1:{port}"),
            "--worker-id",
            "second",
        ],
    )
    .await;

    world
        .client()
        .signal(id, "approval", json!({"approved": true, "by": "M-7"}))
        .await
        .unwrap();

    let output = world.output(id).await;
    assert_eq!(
        (
            &output["cents"],
            &output["approvedBy"],
            world.get(id).await.total_cost
        ),
        (&json!(50_000), &json!("M-7"), 0.25)
    );
    assert_eq!(
        world.client().artifact(id, "receipt.txt").await.unwrap(),
        b"Paid 50000 cents to E-1\n"
    );
    assert_eq!(
        world.client().logs(id, 0, 9).await.unwrap().len(),
        1,
        "the manager was asked once"
    );
    let get = async |path| {
        reqwest::get(format!("http://127.0.0.1:{port}/{path}"))
            .await
            .unwrap()
            .error_for_status()
            .unwrap()
    };
    let stats: Value = get("stats").await.json().await.unwrap();
    assert_eq!(
        (
            &stats["workerId"],
            &stats["isRunning"],
            &stats["eventSink"]["status"]
        ),
        (&json!("second"), &json!(true), &json!("healthy"))
    );
    assert_eq!(
        (get("healthz").await.status(), get("readyz").await.status()),
        (reqwest::StatusCode::OK, reqwest::StatusCode::OK)
    );
}

#[tokio::test]
async fn sigterm_lets_a_running_stage_finish() {
    let (world, file) = (World::new().await, workflow_file("sleep 1; echo 1"));
    let worker = worker(
        &world,
        &["-w", file.path().to_str().unwrap(), "--event-sink", "log:"],
    )
    .await;
    let id = world.create(0).await;
    world
        .stage_when(id, 0, |stage| stage.started_at.is_some())
        .await;
    let log = worker.stop().await;
    assert_eq!(world.get(id).await.stages[0].status, StageStatus::Completed);
    assert!(log.contains("dev.hostpool.workflow.completed"), "{log}");
}

#[tokio::test]
async fn the_log_has_a_line_for_each_change_of_the_sink_and_each_dead_lettering() {
    let (world, file) = (World::new().await, workflow_file("true"));
    let port = free_port();
    let sink = format!("http://127.0.0.1:{port}/hunter2");
    let flags = [
        "-w",
        file.path().to_str().unwrap(),
        "--event-sink",
        &sink,
        "--orchestration-interval",
        "20ms",
        "--log-level",
        "debug",
    ];
    let worker = worker(&world, &flags).await;
    world.output(world.create(0).await).await;
    until("retries", async || {
        world.count("event_hold WHERE failures > 3").await == 1
    })
    .await;
    world.advance(25 * HOUR).await;
    until("a dead letter", async || {
        world.count("event_hold WHERE retry_at IS NULL").await == 1
    })
    .await;
    let listener = tokio::net::TcpListener::bind(("127.0.0.1", port))
        .await
        .unwrap();
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(async || ())).into_future());
    world.output(world.create(0).await).await;
    until("recovery", async || {
        let recovered = r#"host WHERE stats::text LIKE '%healthy%'
                           AND stats::text LIKE '%"deadLettered":1%'"#;
        world.count(recovered).await == 1
    })
    .await;
    let log = worker.stop().await;
    assert_eq!(
        [
            "sink DEGRADED",
            "sink DEAD-LETTERED 1 ",
            "sink recovered",
            "hunter2"
        ]
        .map(|part| log.matches(part).count()),
        [1, 1, 1, 0],
        "{log}"
    );
}

#[tokio::test]
async fn a_command_finds_no_credential_in_its_environment_or_its_hosts_proc_entry() {
    let world = World::new().await;
    let file = workflow_file(
        "{ env; cat /proc/$PPID/environ /proc/$PPID/cmdline /proc/$PPID/maps; } 2>&1 \
         | tr '\\0' '\\n' >&2",
    );
    let sink = format!("--event-sink=http://hunter2@127.0.0.1:{}", free_port());
    let _worker = worker(
        &world,
        &[
            "-w",
            file.path().to_str().unwrap(),
            &sink,
            "--event-sink-secret",
            "hunter2",
        ],
    )
    .await;
    let id = world.create(0).await;
    world.output(id).await;
    let seen = format!("{:?}", world.client().logs(id, 0, 9999).await.unwrap());
    let password = world
        .0
        .url()
        .parse::<url::Url>()
        .unwrap()
        .password()
        .unwrap()
        .to_owned();
    assert!(seen.contains("--event-sink-secret") && seen.contains("HOSTPOOL_RUN_ID="));
    assert!(!seen.contains("hunter2") && !seen.contains(&password) && !seen.contains("[stack]"));
}

#[tokio::test]
async fn the_example_agent_goes_on_with_a_conversation_after_a_restart() {
    let world = World::new().await;
    let first = example(&world, "agent", &[]).await;
    let say = async |text: &str| {
        let conversation = NewRun::new("agent", ()).idempotency_key("ticket-7");
        let message = hostpool::Message::new("chat", text);
        world
            .client()
            .send_or_create(conversation, message)
            .await
            .unwrap()
            .run_id
    };
    let id = say("What is 2 plus 3 plus 37?").await;
    until("a tool's answer", async || world.count("result").await > 0).await;
    first.stop_with(Signal::SIGTERM).await;
    say("And 1 plus 1?").await;
    say("bye").await;

    let _second = example(&world, "agent", &[]).await;

    assert_eq!(world.output(id).await, json!(["It is 42.", "It is 2."]));
    assert_eq!(world.count("run").await, 6);
}
