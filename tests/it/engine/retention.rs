//! Purging, and blob stores.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use hostpool::client::Purge;
use hostpool::{BlobStore, BoxError, HostOptions, RunStatus, StageError, Workflow, async_trait};
use hostpool::{RetentionOptions, client::RedriveFrom};
use serde_json::Value;

use super::support::*;

/// A workflow that leaves something in every table. The input `fail` fails it.
fn untidy() -> Workflow {
    chain([stage("a", async |input, context| {
        context.log("a line");
        context.artifact("file", "content").await?;
        let large = context
            .step("large", || async { Ok("x".repeat(100_000)) })
            .await?;
        if input == "fail" {
            Err(StageError::permanent("no"))
        } else {
            Ok(Value::from(large))
        }
    })])
}

fn everything() -> Purge {
    Purge::older_than(Duration::ZERO)
}

#[derive(Clone, Default)]
struct Bucket {
    objects: Arc<Mutex<HashMap<String, Vec<u8>>>>,
    puts: Calls,
}

#[async_trait]
impl BlobStore for Bucket {
    fn name(&self) -> &str {
        "bucket"
    }

    async fn put(&self, key: &str, data: &[u8]) -> Result<(), BoxError> {
        if self.puts.add() == 2 {
            return Err("a passing outage".into());
        }
        self.objects.lock().unwrap().insert(key.into(), data.into());
        Ok(())
    }

    async fn get(&self, key: &str) -> Result<Option<Vec<u8>>, BoxError> {
        Ok(self.objects.lock().unwrap().get(key).cloned())
    }

    async fn delete(&self, keys: &[String]) -> Result<(), BoxError> {
        self.objects
            .lock()
            .unwrap()
            .retain(|key, _| !keys.contains(key));
        Ok(())
    }
}

#[tokio::test]
async fn retention_is_off_by_default_and_removes_all_that_belongs_to_the_chosen_runs() {
    let world = World::new().await;
    let keeper = world.host(&untidy(), brisk()).await;
    let (failed, old) = (world.create("fail").await, world.create_many(5).await);
    for id in old.iter().chain([&failed]) {
        world.wait(*id).await;
    }
    world
        .sql(&format!(
            "INSERT INTO signal (run_id, name, payload) VALUES ('{}', 'go', '1')",
            old[0]
        ))
        .await;
    world.advance(2 * HOUR).await;
    let recent = world.wait(world.create(0).await).await.run_id;
    ticks_pass(&keeper).await;
    assert_eq!(world.count("run").await, 7);
    world.spy_on("DELETE", "run", "true").await;

    let retention = RetentionOptions {
        statuses: vec![RunStatus::Completed],
        limit: Some(2),
        ..RetentionOptions::older_than(HOUR)
    };
    let _purger = world
        .host(
            &untidy(),
            HostOptions {
                retention: Some(retention),
                ..no_polling()
            },
        )
        .await;

    let others = format!("run_id NOT IN ('{failed}', '{recent}')");
    until("the purge", async || {
        world.count(&format!("blob WHERE {others}")).await == 0
    })
    .await;
    for table in ["result", "stage", "step", "signal", "journal"] {
        assert_eq!(
            world.count(&format!("{table} WHERE {others}")).await,
            0,
            "{table}"
        );
    }
    assert_eq!(
        (
            world.count("run").await,
            world.output(recent).await.as_str().map(str::len)
        ),
        (2, Some(100_000))
    );
    world.assert_largest_statement(2).await;
}

#[tokio::test]
async fn a_purge_spares_runs_with_undelivered_events() {
    let (world, sink) = (World::new().await, Recorder::default());
    sink.go_down();
    let host = start(
        world
            .builder(&[&chain([pass("a")])], brisk())
            .event_sink(sink.clone()),
    )
    .await;
    world.wait(world.create("held").await).await;
    until("a hold", async || world.count("event_hold").await == 1).await;
    host.stop().await;
    let _sinkless = world.host(&chain([pass("a")]), brisk()).await;
    world.wait(world.create("in the outbox").await).await;
    assert_eq!(
        world.client().purge(&everything(), |_| ()).await.unwrap(),
        0
    );

    // Events that nobody will deliver spare their own runs, not all later ones.
    world.sql("UPDATE workflow SET sink = NULL").await;
    world.wait(world.create("later").await).await;
    assert_eq!(
        world.client().purge(&everything(), |_| ()).await.unwrap(),
        1
    );

    assert_eq!(world.client().discard_all_events("w").await.unwrap(), 10);
    assert_eq!(
        world.client().purge(&everything(), |_| ()).await.unwrap(),
        2
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_run_that_is_redriven_during_a_purge_is_either_whole_or_gone() {
    let world = World::new().await;
    let host = world.host(&untidy(), no_polling()).await;
    let mut ids = vec![];
    for _ in 0..20 {
        ids.push(world.wait(world.create("fail").await).await.run_id);
    }
    host.stop().await;
    let redrives = futures::future::join_all(
        ids.iter()
            .map(|id| world.client().redrive(*id, RedriveFrom::Failure)),
    );
    let purge = everything();
    let (redriven, purged) = tokio::join!(redrives, world.client().purge(&purge, |_| ()));
    let survivors = redriven.iter().filter(|redrive| redrive.is_ok()).count() as i64;
    assert_eq!(survivors + purged.unwrap() as i64, 20);
    for (table, each) in [
        ("run", 1),
        ("job", 1),
        ("step", 1),
        ("blob", 2),
        ("result", 0),
    ] {
        assert_eq!(world.count(table).await, survivors * each, "{table}");
    }
}

#[tokio::test]
async fn a_blob_store_of_ones_own_holds_large_payloads_and_is_purged_by_whoever_has_it() {
    let (world, bucket) = (World::new().await, Bucket::default());
    let host = start(
        world
            .builder(&[&untidy()], no_polling())
            .blob_store(bucket.clone()),
    )
    .await;
    let (id, stored) = (world.create(0).await, || {
        bucket.objects.lock().unwrap().len()
    });

    let run = within("the run", host.client().wait(id)).await.unwrap();
    assert_eq!(
        (run.output.unwrap().as_str().len(), run.stages[0].attempts),
        (100_002, 1)
    );
    assert_eq!(
        (stored(), world.count("blob WHERE data IS NOT NULL").await),
        (3, 0)
    );
    assert!(
        world
            .client()
            .get(id)
            .await
            .unwrap_err()
            .to_string()
            .contains("blob store bucket")
    );

    world.client().purge(&everything(), |_| ()).await.unwrap();
    assert_eq!(stored(), 3);
    host.client().purge(&everything(), |_| ()).await.unwrap();
    assert_eq!((stored(), world.count("blob").await), (0, 0));
}
