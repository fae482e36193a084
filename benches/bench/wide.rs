//! Each feature at two sizes, ten times apart, beside what its physical work costs. The host runs
//! in this process.

use std::time::{Duration, Instant};

use axum::{Router, body::Bytes, routing::post};
use futures::{StreamExt, TryStreamExt, stream};
use hostpool::{Context, Host, HostBuilder, Json, NewRun, Registry, Stage, Workflow};

use crate::Result;
use crate::rig::{Database, Rig, payload};

const SLOTS: usize = 16;

fn pass(id: String) -> Stage<Json, Json> {
    Stage::new(id, async |input: Json, _: Context| Ok(input))
}

fn only(workflow: Workflow) -> Registry {
    Registry::new().with(workflow)
}

fn yaml(stage: &str) -> Result<Registry> {
    Ok(Registry::new().load_text(
        "wide.yaml",
        &format!("{{id: w, stages: [{{id: a, {stage}}}]}}"),
        "/",
    )?)
}

async fn start(
    rig: &Rig,
    registry: Registry,
    equip: impl FnOnce(HostBuilder) -> HostBuilder,
) -> Result<(Database, Host)> {
    let database = rig.database().await?;
    let host = equip(Host::builder(&database.url, registry)).build()?;
    host.start().await?;
    Ok((database, host))
}

/// Seconds from creating a run for each of `inputs` until all have completed and their events are
/// delivered.
async fn time((mut database, host): (Database, Host), inputs: Vec<Json>) -> Result<f64> {
    let (runs, began) = (inputs.len(), Instant::now());
    let created = database
        .client
        .create_batch(NewRun::batch("w", inputs), |_| ())
        .await?;
    database.client.wait(created[runs - 1].run_id).await?;
    database.drained(created[runs - 1].run_id).await?;
    finish(database, host, runs, began).await
}

async fn finish(mut database: Database, host: Host, runs: usize, began: Instant) -> Result<f64> {
    let seconds = began.elapsed().as_secs_f64();
    host.stop().await;
    assert_eq!(
        database
            .number("SELECT count(*) FROM result WHERE status = 'COMPLETED'")
            .await? as usize,
        runs
    );
    database.print_statements().await?;
    Ok(seconds)
}

/// Seconds for `count` calls, `width` at a time.
async fn bare(count: usize, width: usize, call: impl AsyncFn() -> Result) -> Result<f64> {
    let began = Instant::now();
    stream::iter(0..count)
        .map(|_| call())
        .buffer_unordered(width)
        .try_collect::<()>()
        .await?;
    Ok(began.elapsed().as_secs_f64())
}

/// Seconds for `count` commits in a row, each of one row with `value`.
async fn commits(rig: &Rig, count: usize, value: &str) -> Result<f64> {
    let mut database = rig.database().await?;
    database
        .execute(
            "CREATE TABLE bare (value text); ALTER TABLE bare ALTER value SET STORAGE EXTERNAL",
        )
        .await?;
    let began = Instant::now();
    for _ in 0..count {
        sqlx::query("INSERT INTO bare VALUES ($1)")
            .bind(value)
            .execute(&mut database.sql)
            .await?;
    }
    Ok(began.elapsed().as_secs_f64())
}

pub async fn run(rig: &Rig) -> Result {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}", listener.local_addr()?);
    let slow = async |_: Bytes| tokio::time::sleep(Duration::from_millis(50)).await;
    tokio::spawn(
        axum::serve(
            listener,
            Router::new()
                .route("/echo", post(async |body: Bytes| body))
                .route("/slow", post(slow)),
        )
        .into_future(),
    );
    let http = reqwest::Client::builder().no_proxy().build()?;
    let plain = async |registry| start(rig, registry, |host| host).await;
    let inputs = |count| (0..count).map(payload).collect::<Vec<_>>();
    let row = |what: String, seconds: f64, floor: f64, of: &str| {
        println!("| {what} | {seconds:.3} | {floor:.3} | {of} |")
    };
    println!("\n| Work | Seconds | Floor | The floor is |\n|---|--:|--:|---|");

    for count in [300, 3000] {
        let spawn = async || {
            Ok(tokio::process::Command::new("cat")
                .stdin(std::process::Stdio::null())
                .output()
                .await
                .map(drop)?)
        };
        let seconds = time(plain(yaml("exec: [cat]")?).await?, inputs(count)).await?;
        row(
            format!("{count} `exec` stages"),
            seconds,
            bare(count, SLOTS, spawn).await?,
            "spawning `cat`",
        );
    }
    for count in [2000, 20_000] {
        let call = async || {
            Ok(http
                .post(format!("{url}/echo"))
                .body("{}")
                .send()
                .await?
                .bytes()
                .await
                .map(drop)?)
        };
        let seconds = time(
            plain(yaml(&format!("http: {{url: '{url}/echo'}}"))?).await?,
            inputs(count),
        )
        .await?;
        row(
            format!("{count} `http` stages"),
            seconds,
            bare(count, SLOTS, call).await?,
            "the requests",
        );
    }
    for count in [100usize, 1000] {
        let workflow = Workflow::builder("w")
            .parallel(
                (0..count)
                    .map(|n| pass(format!("s{n}")))
                    .collect::<Vec<_>>(),
            )
            .build();
        let seconds = time(plain(only(workflow)).await?, inputs(1)).await?;
        row(
            format!("{count} parallel stages"),
            seconds,
            commits(rig, 2 * count.div_ceil(SLOTS), "").await?,
            "a claim and a commit per 16",
        );
    }
    for count in [1000usize, 10_000] {
        let group: Vec<_> = (0..3).map(|n| pass(format!("s{n}"))).collect();
        let seconds = time(
            plain(only(
                Workflow::builder("w")
                    .pipe(pass("a".into()))
                    .parallel(group)
                    .build(),
            ))
            .await?,
            inputs(count),
        )
        .await?;
        let floor = commits(rig, 2 * 4 * count / SLOTS, "").await?;
        row(
            format!("{count} runs of a stage, then 3 in parallel"),
            seconds,
            floor,
            "a claim and a commit per 16",
        );
    }
    for count in [1000, 10_000] {
        let workflow = (0..count)
            .fold(Workflow::builder("w"), |builder, n| {
                builder.pipe(pass(format!("s{n}")))
            })
            .build();
        let seconds = time(plain(only(workflow)).await?, inputs(1)).await?;
        row(
            format!("{count} stages in a row"),
            seconds,
            commits(rig, count, "").await?,
            "a commit each",
        );
    }
    for count in [1000, 10_000] {
        let steps = Stage::new("a", move |_: Json, context: Context| async move {
            for n in 0..count {
                context.step(&n.to_string(), || async { Ok(n) }).await?;
            }
            Ok(())
        });
        let seconds = time(
            plain(only(Workflow::builder("w").pipe(steps).build())).await?,
            inputs(1),
        )
        .await?;
        row(
            format!("{count} durable steps"),
            seconds,
            commits(rig, count, "").await?,
            "a commit each",
        );
    }
    for megabytes in [1, 10] {
        let value = Json::encode(
            &(0..megabytes * 50_000)
                .map(|_| rand::random::<u64>())
                .collect::<Vec<_>>(),
        )?;
        let workflow = Workflow::builder("w")
            .pipe(pass("a".into()))
            .pipe(pass("b".into()))
            .pipe(pass("c".into()))
            .build();
        let seconds = time(plain(only(workflow)).await?, vec![value.clone()]).await?;
        row(
            format!("{megabytes} MB through 3 stages"),
            seconds,
            commits(rig, 4, value.as_str()).await?,
            "writing it 4 times",
        );
    }
    for count in [5000, 50_000] {
        let (mut database, host) = plain(yaml("sleep: 1h")?).await?;
        let ids = database.create("w", count).await?;
        database
            .until(&format!(
                "(SELECT count(*) FROM job WHERE state = 'waiting') = {count}"
            ))
            .await?;
        database
            .execute("UPDATE step SET deadline = now(); UPDATE job SET wake_at = now(); NOTIFY hostpool_hosts, 'bench resync'")
            .await?;
        let began = Instant::now();
        database
            .until(&format!(
                "SELECT EXISTS (SELECT FROM result WHERE run_id = '{}')",
                ids[count - 1]
            ))
            .await?;
        database.until("NOT EXISTS (SELECT FROM job)").await?;
        let seconds = finish(database, host, count, began).await?;
        row(
            format!("{count} timers due at once"),
            seconds,
            commits(rig, count / 10 + 2 * count / SLOTS, "").await?,
            "a commit per page, claim and batch",
        );
    }
    for count in [2000, 20_000] {
        let workflow = only(Workflow::builder("w").pipe(pass("a".into())).build());
        let seconds = time(
            start(rig, workflow, |host| {
                host.event_sink_url(&format!("{url}/slow"), Some("key"))
            })
            .await?,
            inputs(count),
        )
        .await?;
        row(
            format!("{} events to a 50 ms webhook", 5 * count),
            seconds,
            (5 * count) as f64 / 1600.0 * 0.05,
            "16 batches of 100 at a time",
        );
    }
    Ok(())
}
