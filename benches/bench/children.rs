//! One parent's children, beside Restate's, and an agent's long loop. The worker is a process of its
//! own, with default settings.

use std::time::Instant;

use hostpool::NewRun;
use tokio::process::Command;

use crate::Result;
use crate::core::TUNED;
use crate::peers::driver;
use crate::rig::{Rig, percentile};

const ROUNDS: usize = 3;

/// Seconds from creating a run of `workflow` on `count` until it has given that back.
async fn time(rig: &Rig, workflow: &str, count: usize, flags: &[&str]) -> Result<f64> {
    let mut database = rig.database().await?;
    let mut workers = database.workers(1, flags).await?;
    let began = Instant::now();
    let created = database.client.create(NewRun::new(workflow, count)).await?;
    let run = database.client.wait(created.run_id).await?;
    let seconds = began.elapsed().as_secs_f64();
    assert_eq!(run.output.ok_or("it has failed")?.decode::<usize>()?, count);
    database.print_statements().await?;
    workers.remove(0).stop().await?;
    Ok(seconds)
}

async fn restate(rig: &Rig, count: usize) -> Result<f64> {
    let mut command = Command::new("unshare");
    command.args([
        "--map-root-user",
        "--net",
        "sh",
        "-c",
        "ip link set lo up && exec node restate.ts",
    ]);
    let figures = driver(rig, &mut command, count).await?;
    Ok(figures["seconds"].as_f64().ok_or("no figure")?)
}

async fn row(what: &str, count: usize, measure: impl AsyncFn(usize) -> Result<f64>) -> Result {
    let mut samples = vec![];
    for _ in 0..ROUNDS {
        samples.push(measure(count).await?);
    }
    let seconds = percentile(&mut samples, 0.5);
    println!(
        "| {what} | {count} | {seconds:.2} | {:.0} |",
        count as f64 / seconds
    );
    Ok(())
}

pub async fn run(rig: &Rig) -> Result {
    println!("\n| Median of {ROUNDS} | Count | Seconds | A second |\n|---|--:|--:|--:|");
    // Its rate falls as the count rises, so its best is in the first row.
    for count in [1000, 10_000] {
        row("Restate, children", count, async |count| {
            restate(rig, count).await
        })
        .await?;
    }
    let tuned = format!("--concurrency={TUNED}");
    for count in [10_000, 100_000] {
        row("hostpool, children", count, async |count| {
            time(rig, "fan", count, &[]).await
        })
        .await?;
        row("hostpool, tuned, children", count, async |count| {
            time(rig, "fan", count, &[&tuned]).await
        })
        .await?;
    }
    for count in [100, 1000] {
        row("hostpool, turns", count, async |count| {
            time(rig, "loop", count, &[]).await
        })
        .await?;
    }
    Ok(())
}
