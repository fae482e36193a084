//! hostpool on the peers' workload: runs of three no-op stages, by the method of
//! `../peers/harness.ts`.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use hostpool::NewRun;
use tokio::time::sleep;

use crate::Result;
use crate::rig::{Database, Rig, payload, percentile};

pub type Figures = BTreeMap<String, f64>;

pub const TUNED: usize = 768;
pub const RUNS: usize = 100_000;
const STAGES: usize = 3;
const EVENTS_PER_RUN: usize = 3 + 2 * STAGES;

/// Drains a backlog. The clock runs from starting the workers until the last event is delivered.
pub async fn drain(
    database: &mut Database,
    hosts: usize,
    concurrency: Option<usize>,
) -> Result<Figures> {
    database.register().await?;
    let ids = database.create("noop3", RUNS).await?;
    database
        .execute("ANALYZE job, outbox; SELECT pg_stat_statements_reset()")
        .await?;
    let flag = concurrency.map(|slots| format!("--concurrency={slots}"));
    let began = Instant::now();
    let workers = (0..hosts)
        .map(|_| database.spawn_worker(&Vec::from_iter(flag.as_deref())))
        .collect::<Result<Vec<_>>>()?;
    database.drained(ids[RUNS - 1]).await?;
    let rate = (RUNS * STAGES) as f64 / began.elapsed().as_secs_f64();
    let figures = Figures::from([
        ("stages/s".into(), rate),
        ("draining MB".into(), workers[0].megabytes("VmHWM")?),
    ]);
    database.print_statements().await?;

    let mut events = 0;
    for worker in workers {
        events += worker.stop().await?;
    }
    let right = format!(
        "SELECT count(*) FROM run r JOIN result x ON x.run_id = r.id JOIN stage s ON s.run_id = r.id AND s.position = 2
         WHERE r.id >= '{0}' AND x.run_id >= '{0}' AND s.run_id >= '{0}' AND x.status = 'COMPLETED' AND s.output = r.input",
        ids[0]
    );
    assert_eq!(
        (database.number(&right).await? as usize, events),
        (RUNS, RUNS * EVENTS_PER_RUN),
        "right outputs, and events"
    );
    Ok(figures)
}

/// Watches idle workers, and then times one run at a time, from its creation until a client has its
/// result.
pub async fn idle(rig: &Rig, hosts: usize) -> Result<Figures> {
    const IDLE: Duration = Duration::from_secs(10);
    let mut database = rig.database().await?;
    let workers = database.workers(hosts, &[]).await?;
    sleep(Duration::from_secs(1)).await;
    database
        .execute("SELECT pg_stat_statements_reset()")
        .await?;
    sleep(IDLE).await;
    let statements = database
        .number("SELECT sum(calls) FROM pg_stat_statements WHERE query !~ 'pg_stat_statements'")
        .await?;
    let megabytes = workers[0].megabytes("VmRSS")?;
    let mut samples = vec![];
    for i in 0..320 {
        sleep(Duration::from_micros(rand::random_range(5000..15_000))).await;
        let began = Instant::now();
        let created = database
            .client
            .create(NewRun::new("noop3", payload(i)))
            .await?;
        let run = database.client.wait(created.run_id).await?;
        samples.push(began.elapsed().as_secs_f64() * 1000.0);
        assert_eq!(run.output, Some(payload(i)));
    }
    database.print_statements().await?;
    Ok(Figures::from([
        (
            "idle statements/s".into(),
            statements / IDLE.as_secs_f64() / hosts as f64,
        ),
        ("idle MB".into(), megabytes),
        ("p50 ms".into(), percentile(&mut samples[20..], 0.5)),
        ("p99 ms".into(), percentile(&mut samples[20..], 0.99)),
    ]))
}
