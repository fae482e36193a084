//! Peak memory of a worker and of `serve`, with payloads of a usual size and of ten times that.

use std::process::Stdio;
use std::time::{Duration, Instant};

use futures::future::try_join_all;
use serde_json::json;
use tokio::process::Command;

use crate::Result;
use crate::rig::{Rig, Worker, program};

const RUNS: usize = 16;
const WORKFLOW: &str =
    "{id: copy, input: {type: object}, stages: [{id: a, exec: cat}, {id: b, exec: cat}]}";

pub async fn run(rig: &Rig) -> Result {
    println!("\n| {RUNS} runs at once, each of | Time | Worker | `serve` |\n|---|--:|--:|--:|");
    for mebibytes in [3, 30] {
        let mut database = rig.database().await?;
        let file = tempfile::NamedTempFile::new()?;
        std::fs::write(&file, WORKFLOW)?;
        let address = std::net::TcpListener::bind("127.0.0.1:0")?.local_addr()?;
        let start = |arguments: &[&str]| -> Result<Worker> {
            let mut command = Command::new(program("hostpool")?);
            command.args(arguments).env("DATABASE_URL", &database.url);
            Ok(Worker(
                command.stderr(Stdio::null()).kill_on_drop(true).spawn()?,
            ))
        };
        let worker = start(&["worker", "-w", &file.path().to_string_lossy()])?;
        let server = start(&["serve", "--listen", &address.to_string()])?;
        database.until("EXISTS (SELECT FROM live_host)").await?;
        while tokio::net::TcpStream::connect(address).await.is_err() {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }

        let input = small_rows(mebibytes << 20);
        let body = format!(r#"{{"workflow": "copy", "input": {input}}}"#);
        let http = reqwest::Client::builder().no_proxy().build()?;
        let create_and_read = async || -> Result {
            let create = http
                .post(format!("http://{address}/v1/runs"))
                .header("content-type", "application/json");
            let created: serde_json::Value = create
                .body(body.clone())
                .send()
                .await?
                .error_for_status()?
                .json()
                .await?;
            let id = created["runId"].as_str().ok_or("no run id")?;
            let wait = http.get(format!("http://{address}/v1/runs/{id}/wait?timeout=300"));
            let run = wait.send().await?.error_for_status()?.text().await?;
            assert!(
                run.contains(&format!(r#""output":{input}"#)),
                "the right output"
            );
            Ok(())
        };
        let began = Instant::now();
        try_join_all((0..RUNS).map(|_| create_and_read())).await?;
        println!(
            "| {mebibytes} MiB | {:.1} s | {:.0} MiB | {:.0} MiB |",
            began.elapsed().as_secs_f64(),
            worker.megabytes("VmHWM")?,
            server.megabytes("VmHWM")?
        );
    }
    Ok(())
}

/// An object of about `bytes`, made of rows that would take far more as a tree.
fn small_rows(bytes: usize) -> String {
    let row = json!({"id": 1041, "sku": "A-7"}).to_string();
    format!(
        r#"{{"rows":[{}]}}"#,
        vec![row.as_str(); bytes / (row.len() + 1)].join(",")
    )
}
