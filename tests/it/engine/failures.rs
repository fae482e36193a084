//! Bad days: a blob store that refuses or panics, a worker that dies, a snapshot that is out of
//! date.

use hostpool::{BlobFault, BlobStore, BoxError, HostOptions, RetentionOptions, Retry, async_trait};
use serde_json::json;
use sqlx::Executor;

use super::support::*;

/// A store that answers each `put` with what its function gives, and panics in `delete`.
#[derive(Clone)]
struct Broken {
    puts: Calls,
    answer: fn(usize) -> Result<(), BoxError>,
}

#[async_trait]
impl BlobStore for Broken {
    fn name(&self) -> &str {
        "broken"
    }

    async fn put(&self, _: &str, _: &[u8]) -> Result<(), BoxError> {
        (self.answer)(self.puts.add())
    }

    async fn get(&self, _: &str) -> Result<Option<Vec<u8>>, BoxError> {
        Ok(None)
    }

    async fn delete(&self, _: &[String]) -> Result<(), BoxError> {
        panic!("no way to delete")
    }
}

async fn host_with(
    world: &World,
    answer: fn(usize) -> Result<(), BoxError>,
    options: HostOptions,
) -> (hostpool::Host, Calls) {
    let store = Broken {
        puts: Calls::default(),
        answer,
    };
    let body = stage("a", async |input, context| {
        context.artifact("a", "content").await?;
        Ok(input)
    });
    let workflow = chain([body.retry(Retry::attempts(1))]);
    let host = start(
        world
            .builder(&[&workflow], options)
            .blob_store(store.clone()),
    )
    .await;
    (host, store.puts)
}

#[tokio::test]
async fn a_blob_store_that_refuses_fails_the_stage_with_its_cause() {
    let world = World::new().await;
    let (_host, puts) = host_with(
        &world,
        |_| Err(BlobFault::Refused("HTTP 403".into()).into()),
        brisk(),
    )
    .await;
    assert_eq!(
        world.error(world.create(0).await).await,
        "STAGE_FAILED: the blob store refused: HTTP 403"
    );
    assert_eq!(puts.get(), 1);
}

#[tokio::test]
async fn an_unexplained_error_of_a_blob_store_is_waited_out_for_a_while_and_an_outage_for_good() {
    let unexplained: fn(usize) -> _ = |_| Err("HTTP 403".into());
    let outage: fn(usize) -> _ = |put| match put {
        ..=5 => Err(BlobFault::Unavailable("HTTP 503".into()).into()),
        _ => Ok(()),
    };
    for (answer, error) in [
        (unexplained, Some("blob store error: HTTP 403")),
        (outage, None),
    ] {
        let world = World::new().await;
        let (_host, puts) = host_with(&world, answer, brisk()).await;
        let id = world.create(0).await;
        puts.reach(2).await;

        world.advance(HOUR / 60).await;

        let run = world.wait(id).await;
        assert_eq!(
            run.error.as_ref().map(|error| error.message.as_str()),
            error
        );
    }
}

#[tokio::test]
async fn a_loop_that_dies_stops_its_host() {
    let world = World::new().await;
    let retention = Some(RetentionOptions::older_than(std::time::Duration::ZERO));
    let (host, _) = host_with(
        &world,
        |_| Ok(()),
        HostOptions {
            retention,
            ..brisk()
        },
    )
    .await;

    world.create(0).await;

    let error = within("the failure", host.failure()).await.to_string();
    assert_eq!(
        error,
        "the worker's retention loop panicked: no way to delete"
    );
    until("the host has stopped", async || !host.stats().is_running).await;
    assert_eq!(world.count("live_host").await, 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn every_run_is_counted_though_hosts_die_and_connections_break() {
    const RUNS: i64 = 1500;
    let (world, workflow) = (World::new().await, chain([pass("a")]));
    world.register(&workflow).await;
    world.create_many(RUNS as usize).await;
    let options = HostOptions {
        concurrency: Some(2),
        ..brisk()
    };
    let doomed = world.host(&workflow, options.clone()).await;
    until("some have ended", async || world.count("result").await > 0).await;
    let others =
        "pg_stat_activity WHERE datname = current_database() AND application_name = 'hostpool'";
    world
        .sql(&format!("SELECT pg_terminate_backend(pid) FROM {others}"))
        .await;
    // Dropped without a stop, it ends as a crash would.
    drop(doomed);

    let _host = world.host(&workflow, brisk()).await;
    until("all have ended", async || {
        world.sql("UPDATE job SET lease_until = clock() WHERE host_id <> (SELECT id FROM host ORDER BY id DESC LIMIT 1)").await;
        world.count("result").await == RUNS
    })
    .await;

    until("all are added up", async || {
        world.count("tally_entry").await == 0
    })
    .await;
    let is_exact = format!("(SELECT FROM tally HAVING sum(completed) = {RUNS}) exact");
    assert_eq!(world.count(&is_exact).await, 1);
}

#[tokio::test]
async fn a_create_in_an_old_snapshot_cannot_use_a_version_that_has_since_been_retired() {
    let world = World::new().await;
    world.register(&labelled("1", [pass("a")])).await;
    let mut caller = world.connect().await;
    let begin = "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT FROM workflow";
    caller.execute(begin).await.unwrap();
    let _host = world.host(&labelled("2", [pass("a")]), brisk()).await;
    world
        .sql("UPDATE definition SET retired = true WHERE version = '1'")
        .await;

    let refusal = caller
        .execute("SELECT create_run('w', '1')")
        .await
        .unwrap_err();

    assert_eq!(
        refusal.as_database_error().unwrap().code().unwrap(),
        "40001"
    );
    caller.execute("ROLLBACK").await.unwrap();
    caller.execute(begin).await.unwrap();
    let id = sqlx::query_scalar("SELECT create_run('w', '1')")
        .fetch_one(&mut caller)
        .await
        .unwrap();
    // The open transaction keeps no worker from registering.
    world.register(&labelled("2", [pass("a")])).await;
    caller.execute("COMMIT").await.unwrap();
    assert_eq!(world.output(id).await, json!(1));
}

#[tokio::test]
async fn a_stage_never_takes_an_error_of_the_engine_for_its_steps_failure() {
    let (world, refunds, gate) = (World::new().await, Calls::default(), Gate::new());
    let (refunded, held) = (refunds.clone(), gate.clone());
    let body = stage("a", move |input, context| {
        let (refunds, gate) = (refunded.clone(), held.clone());
        async move {
            let ship = || async {
                gate.hold().await;
                Ok("x".repeat(input.as_u64().unwrap() as usize))
            };
            if context.step("ship", ship).await.is_err() {
                refunds.add();
            }
            Ok(input)
        }
    });
    let store = Broken {
        puts: Calls::default(),
        answer: |_| Err(BlobFault::Refused("HTTP 403".into()).into()),
    };
    let workflow = chain([body.retry(Retry::attempts(1))]);
    let _host = start(world.builder(&[&workflow], brisk()).blob_store(store)).await;

    // The claim is lost while the step runs, and the host learns of it only from the step's write.
    let id = world.create(1).await;
    world
        .stage_when(id, 0, |stage| stage.started_at.is_some())
        .await;
    world
        .sql("UPDATE job SET state = 'ready', token = NULL, host_id = NULL")
        .await;
    gate.entered.reach(2).await;
    gate.let_through(3);
    world.output(id).await;
    // The step has succeeded, and its result cannot be stored.
    assert!(
        world
            .error(world.create(100_000).await)
            .await
            .contains("HTTP 403")
    );

    assert_eq!(refunds.get(), 0);
}
