//! hostpool and its peers in turn on one PostgreSQL: medians, and the ratios between them.

use std::collections::BTreeMap;

use tokio::process::Command;

use crate::Result;
use crate::core::{self, Figures, TUNED};
use crate::rig::{Rig, percentile};

/// Each peer with as many runs as take it a few seconds.
const PEERS: [(&str, usize); 3] = [
    ("dbos", 2500),
    ("graphile-worker", 3000),
    ("pg-boss", 20_000),
];
const COLUMNS: [&str; 7] = [
    "stages/s",
    "p50 ms",
    "p99 ms",
    "idle MB",
    "draining MB",
    "idle statements/s",
    "creates/s",
];

pub async fn compare(rig: &Rig, with_peers: bool) -> Result {
    let rounds = std::env::var("BENCH_ROUNDS").map_or(Ok(3), |rounds| rounds.parse())?;
    let mut samples: BTreeMap<&str, BTreeMap<String, Vec<f64>>> = BTreeMap::new();
    let mut keep = |who, figures: Figures| {
        eprintln!("{who}: {figures:.1?}");
        figures.into_iter().for_each(|(name, figure)| {
            samples
                .entry(who)
                .or_default()
                .entry(name)
                .or_default()
                .push(figure)
        });
    };
    for _ in 0..rounds {
        keep(
            "hostpool, tuned",
            core::drain(&mut rig.database().await?, 1, Some(TUNED)).await?,
        );
        keep(
            "hostpool",
            core::drain(&mut rig.database().await?, 1, None).await?,
        );
        keep(
            "hostpool, 8 hosts",
            core::drain(&mut rig.database().await?, 8, Some(TUNED)).await?,
        );
        keep("hostpool", core::idle(rig, 1).await?);
        keep("hostpool, 3 hosts", core::idle(rig, 3).await?);
        if with_peers {
            rig.database().await?;
            for (peer, runs) in PEERS
                .into_iter()
                .flat_map(|(peer, runs)| [(peer, runs), (peer, 0)])
            {
                keep(
                    peer,
                    serde_json::from_value(
                        driver(rig, Command::new("node").arg(format!("{peer}.ts")), runs).await?,
                    )?,
                );
            }
            let ceiling = driver(rig, Command::new("bash").arg("ceiling.sh"), 50_000).await?;
            keep(
                "bare SQL",
                Figures::from([(
                    "stages/s".into(),
                    ceiling["steps_per_s"].as_f64().ok_or("no figure")?,
                )]),
            );
        }
    }

    let median = |who: &str, column: &str| {
        Some(percentile(&mut samples.get(who)?.get(column)?.clone(), 0.5))
    };
    println!(
        "\n| Median of {rounds} | {} |\n|---|{}",
        COLUMNS.join(" | "),
        "--:|".repeat(COLUMNS.len())
    );
    for who in samples.keys() {
        let cell = |column| {
            median(who, column).map_or(String::new(), |figure| {
                format!("{figure:.*}", usize::from(figure < 1000.0))
            })
        };
        println!("| {who} | {} |", COLUMNS.map(cell).join(" | "));
    }
    println!();
    let ratios = [
        ("hostpool, tuned", "dbos", "stages/s"),
        ("hostpool, tuned", "pg-boss", "stages/s"),
        ("hostpool", "dbos", "stages/s"),
        ("hostpool, 8 hosts", "hostpool, tuned", "stages/s"),
        ("hostpool", "graphile-worker", "p50 ms"),
        ("hostpool", "graphile-worker", "p99 ms"),
        ("hostpool, 3 hosts", "graphile-worker", "p50 ms"),
        ("hostpool, 3 hosts", "graphile-worker", "p99 ms"),
        ("hostpool", "graphile-worker", "idle MB"),
        ("hostpool, tuned", "graphile-worker", "draining MB"),
    ];
    for (ours, theirs, column) in ratios {
        if let Some((a, b)) = median(ours, column).zip(median(theirs, column)) {
            println!("{column}: {ours} / {theirs} = {:.2}", a / b);
        }
    }
    Ok(())
}

/// Runs a peer's driver, which prints its figures as its last line.
pub async fn driver(rig: &Rig, command: &mut Command, runs: usize) -> Result<serde_json::Value> {
    let output = command
        .current_dir("benches/peers")
        .env("DATABASE_URL", rig.server.url())
        .env("N", runs.to_string())
        .output()
        .await?;
    let printed = String::from_utf8(output.stdout)?;
    let last = printed.lines().last().filter(|_| output.status.success());
    Ok(serde_json::from_str(last.ok_or_else(|| {
        String::from_utf8_lossy(&output.stderr).into_owned()
    })?)?)
}
