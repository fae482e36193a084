//! The fault suite: a steady stream of runs meets a seeded schedule of faults, and a checker judges
//! what is left. `make chaos` runs a long round. docs/reliability.md says what it proves.

mod checker;
mod evidence;
mod faults;
mod ledger;
mod record;
mod schedule;

use std::ops::Range;
use std::time::{Duration, Instant};

use futures::future::join_all;
use serde_json::json;
use tokio::time::sleep;
use uuid::Uuid;

use super::harness::*;
use evidence::Evidence;
use faults::Injector;
use ledger::Ledger;
use schedule::Fault;

const REPLICAS: usize = 3;
/// These run before the first fault, when nothing may happen twice.
const CALM_RUNS: u32 = 200;
/// The stream's rate at most. A round with many runs spreads its faults out.
const RUNS_PER_SECOND: f64 = 125.0;
const SHORTEST_GAP: Duration = Duration::from_millis(2500);

fn setting<T: std::str::FromStr>(name: &str, default: T) -> T {
    match std::env::var(name) {
        Ok(text) if !text.is_empty() => text
            .parse()
            .unwrap_or_else(|_| panic!("{name} is not a number: {text}")),
        _ => default,
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn nothing_is_lost_under_faults() {
    let seed = setting("CHAOS_SEED", 1);
    let runs = setting("CHAOS_RUNS", 2_000);
    let faults = setting(
        "CHAOS_FAULTS",
        <Fault as clap::ValueEnum>::value_variants().len(),
    );
    let length = Duration::from_secs_f64(f64::from(runs) / RUNS_PER_SECOND)
        .max(SHORTEST_GAP * faults as u32);

    let test = Test::exclusive().await;
    println!("seed {seed}: {runs} runs through {faults} faults in {length:?}");
    test.operator()
        .install(&["replicaCount=2", "leaseDuration=6s"])
        .await;
    let (ledger, receiver) = (Ledger::start().await, Receiver::start().await);
    let spec = json!({
        "image": example_image("ledger-worker").await,
        "workflows": null,
        "replicas": REPLICAS,
        "template": faults::Build::FIRST.template(&ledger),
        "eventSink": {"url": receiver.url()},
        // Leases are short, so that a fault of a few seconds outlasts them.
        "host": {
            "concurrency": 128, "staleLeaseThreshold": "4s", "jobHeartbeatInterval": "1s",
            "orchestrationInterval": "1s", "shutdownTimeout": "3s",
        },
        "oldRevisions": {"scaleDownDelay": "2s"},
    });
    let pool = test.pool("chaos", spec).await;
    pool.ready().await;

    let mut accepted = create(&test.database, 0..CALM_RUNS).await;
    until("the calm runs' events have arrived", async || {
        receiver.saw_complete(&accepted)
    })
    .await;
    let repeats_when_calm = ledger.repeats() + checker::repeated_events(&receiver.events());

    let began = Instant::now();
    let injector = Injector::new(&test, &pool, &ledger, &receiver);
    let injections = schedule::draw(seed, faults, length)
        .into_iter()
        .map(|blow| injector.inject(blow));
    let (streamed, _) = tokio::join!(
        stream(&test.database, CALM_RUNS..CALM_RUNS + runs, length),
        join_all(injections)
    );
    accepted.extend(streamed);

    let calmed = Instant::now();
    injector.deploy_last_good_build().await;
    let leftovers = evidence::settle(&test, &pool).await;
    println!(
        "the faults took {:.0?}, and the pool settled {:.0?} later",
        calmed - began,
        calmed.elapsed()
    );

    let evidence = Evidence {
        runs: evidence::read_runs(&test.database).await,
        accepted,
        executions: ledger.take(),
        events: std::mem::take(&mut receiver.events()),
        freezes: injector.freezes(),
        repeats_when_calm,
    };
    println!("{}\n{}", injector.tally(), checker::summary(&evidence));
    let objections = [
        leftovers,
        checker::check(&evidence),
        evidence::purge(&test.database).await,
    ]
    .concat();
    assert!(
        objections.is_empty(),
        "{} objections, among them:\n{}",
        objections.len(),
        checker::sample(&objections)
    );
}

/// Creates these runs evenly over `length`.
async fn stream(database: &Database, numbers: Range<u32>, length: Duration) -> Vec<Uuid> {
    let (began, mut next, mut accepted) = (Instant::now(), numbers.start, Vec::new());
    while next < numbers.end {
        sleep(Duration::from_millis(100)).await;
        let share = began.elapsed().div_duration_f64(length).min(1.0);
        let due = numbers.start + (share * numbers.len() as f64) as u32;
        accepted.extend(create(database, next..due).await);
        next = due;
    }
    accepted
}

/// Creates runs as a careful producer does: with idempotency keys, again and again until it has an
/// answer.
async fn create(database: &Database, numbers: Range<u32>) -> Vec<Uuid> {
    eventually("the database accepts runs", async || {
        let create = sqlx::query_scalar(
            "SELECT create_run('ledger', n::text, n::text) FROM generate_series($1, $2 - 1) n",
        );
        match create
            .bind(i64::from(numbers.start))
            .bind(i64::from(numbers.end))
            .fetch_all(&database.sql)
            .await
        {
            Ok(runs) => Some(runs),
            // Class 57 is a server that is stopping or starting.
            Err(sqlx::Error::Database(refusal)) if !refusal.code().unwrap().starts_with("57") => {
                panic!("{refusal}")
            }
            Err(_) => None,
        }
    })
    .await
}
