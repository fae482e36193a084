//! Durable steps, and what a stage notes while it runs.

use std::time::Duration;

use futures::stream::{FuturesUnordered, StreamExt};
use hostpool::client::Entry;
use hostpool::{HostOptions, Json, NewRun, Retry};
use serde_json::{Value, json};

use super::support::*;

const LONG_NUMBER: &str = "[123456789012345678901234567890.10]";

#[tokio::test]
async fn a_step_cut_short_runs_again_with_the_same_key_and_knows_it() {
    let (world, gate) = (World::new().await, Gate::new());
    let (held, keys) = (
        gate.clone(),
        std::sync::Arc::new(std::sync::Mutex::new(vec![])),
    );
    let seen = keys.clone();
    let body = stage("a", move |_, context| {
        let (gate, seen) = (held.clone(), seen.clone());
        async move {
            let charge = || async {
                seen.lock()
                    .unwrap()
                    .push((context.idempotency_key("charge"), context.is_rerun()));
                gate.hold().await;
                Ok(())
            };
            context.step("charge", charge).await.map(Value::from)
        }
    });
    let _host = world.host(&chain([body]), brisk()).await;
    let id = world.create(0).await;
    world
        .stage_when(id, 0, |stage| stage.started_at.is_some())
        .await;
    world.sql("UPDATE job SET lease_until = clock()").await;
    gate.aborted.reach(1).await;
    gate.let_through(1);
    world.output(id).await;
    let keys = keys.lock().unwrap();
    assert_eq!(
        *keys,
        [(keys[0].0.clone(), false), (keys[0].0.clone(), true)]
    );
}

#[tokio::test]
async fn a_step_name_used_twice_fails_at_the_first_attempt() {
    let body = stage("a", async |input, context| {
        for _ in 0..2 {
            context.step("same", || async { Ok(()) }).await?;
        }
        Ok(input)
    });
    let world = World::new().await;
    let _host = world
        .host(&chain([body.retry(Retry::attempts(9))]), no_polling())
        .await;
    assert!(
        world
            .error(world.create(0).await)
            .await
            .starts_with("INVALID_STEP: two steps are named same")
    );
}

#[tokio::test]
async fn logs_progress_annotations_and_artifacts_show_while_the_stage_runs() {
    let (world, gate) = (World::new().await, Gate::new());
    let held = gate.clone();
    let body = stage("a", move |_, context| {
        let gate = held.clone();
        async move {
            context.log("any \0 text");
            (0..=500).for_each(|n| context.progress(f64::from(n) / 1000.0, "half"));
            context.annotate("exact", Json::parse(LONG_NUMBER)?)?;
            context.artifact("report 1.bin", [0, 159, 146]).await?;
            context.add_tokens(5);
            gate.hold().await;
            (0..2000).for_each(|_| context.log("x".repeat(20_000)));
            context.config::<Value>()
        }
    });
    let _host = world
        .host(
            &chain([body.config(json!({"kept": 1, "set": 1}))]),
            no_polling(),
        )
        .await;
    let (client, id) = (
        world.client(),
        world
            .create_run(NewRun::new("w", 0).config(json!({"a": {"set": 2}})))
            .await,
    );

    until("the notes", async || world.get(id).await.total_tokens == 5).await;
    assert_eq!(world.get(id).await.stages[0].progress, Some(0.5));
    let logs = client.logs(id, 0, 10).await.unwrap();
    assert!(
        logs.len() == 2
            && matches!(&logs[0].entry, Entry::Log { message, .. } if message == "any \0 text"),
        "{logs:?}"
    );
    assert_eq!(
        client.annotations(id).await.unwrap()[0].entry,
        Entry::Annotation {
            key: "exact".into(),
            value: Json::parse(LONG_NUMBER).unwrap()
        }
    );
    assert_eq!(
        client.artifact(id, "report 1.bin").await.unwrap(),
        [0, 159, 146]
    );
    gate.let_through(1);

    assert_eq!(world.output(id).await, json!({"kept": 1, "set": 2}));
    let last = client
        .logs(id, logs[1].id, 9999)
        .await
        .unwrap()
        .pop()
        .unwrap();
    assert!(
        matches!(&last.entry, Entry::Log { message, .. } if message.contains("limit of 8 MiB")),
        "{:?}",
        last.id
    );
}

#[tokio::test]
async fn a_stage_with_too_many_steps_fails() {
    let body = stage("a", async |input, context| {
        let names: Vec<_> = (0..=100_000).map(|n| n.to_string()).collect();
        let mut steps: FuturesUnordered<_> = names
            .iter()
            .map(|name| context.step::<(), _>(name, std::future::pending))
            .collect();
        steps.next().await.unwrap().map(|()| input)
    });
    let world = World::new().await;
    let _host = world.host(&chain([body]), no_polling()).await;
    assert!(
        world
            .error(world.create(0).await)
            .await
            .starts_with("INVALID_STEP: a stage may have at most 100000 steps")
    );
}

#[tokio::test]
async fn a_database_error_during_a_replay_costs_no_attempt() {
    let (world, calls) = (World::new().await, Calls::default());
    let counted = calls.clone();
    let body = stage("a", move |_, context| {
        let calls = counted.clone();
        async move {
            let first = context.step("once", || async { Ok(calls.add()) }).await?;
            context
                .signal::<()>("go", None)
                .await
                .map(|()| json!(first))
        }
    });
    let _host = world
        .host(&chain([body.retry(Retry::attempts(1))]), no_polling())
        .await;
    let id = world.create(0).await;
    world.suspended(id, 0).await;
    let mut blocker = world.connect().await;
    sqlx::raw_sql("BEGIN; LOCK signal")
        .execute(&mut blocker)
        .await
        .unwrap();
    world
        .sql("UPDATE job SET state = 'ready', awaits = NULL; NOTIFY hostpool_hosts, 'test resync'")
        .await;

    world.end_blocked_statement().await;
    drop(blocker);

    world.client().signal(id, "go", ()).await.unwrap();
    assert_eq!((world.output(id).await, calls.get()), (json!(1), 1));
}

#[tokio::test]
async fn of_two_executions_of_a_step_only_the_one_that_holds_the_claim_is_remembered() {
    let (world, gate, calls) = (World::new().await, Gate::new(), Calls::default());
    let (held, after) = (gate.clone(), Calls::default());
    let went_on = after.clone();
    let body = stage("a", move |_, context| {
        let (gate, calls, went_on) = (held.clone(), calls.clone(), went_on.clone());
        async move {
            let result = context
                .step("raced", || async { Ok((calls.add(), gate.hold().await).0) })
                .await?;
            went_on.add();
            Ok(json!(result))
        }
    });
    let _host = world
        .host(
            &chain([body]),
            HostOptions {
                job_poll_interval: ms(20),
                ..no_polling()
            },
        )
        .await;
    let id = world.create(0).await;
    world
        .stage_when(id, 0, |stage| stage.started_at.is_some())
        .await;
    world
        .sql("UPDATE job SET state = 'ready', token = NULL, host_id = NULL")
        .await;
    gate.entered.reach(2).await;

    gate.let_through(2);

    assert_eq!(
        (
            world.output(id).await,
            world.count("step WHERE result = '2'").await,
            after.get()
        ),
        (json!(2), 1, 1)
    );
}

#[tokio::test]
async fn steps_are_remembered_whether_or_not_they_are_few_and_small_enough_to_come_with_the_claim()
{
    let (world, calls) = (World::new().await, Calls::default());
    let counted = calls.clone();
    let body = stage("a", move |input, context| {
        let calls = counted.clone();
        async move {
            let (count, size): (usize, usize) = serde_json::from_value(input)?;
            let mut total = 0;
            for n in 0..count {
                total += context
                    .step(&n.to_string(), || async {
                        Ok((calls.add(), "x".repeat(size)).1)
                    })
                    .await?
                    .len();
            }
            context
                .sleep("replay", Duration::from_millis(200))
                .await
                .map(|()| json!(total))
        }
    });
    let _host = world.host(&chain([body]), no_polling()).await;
    for (count, size) in [(30, 1), (31, 1), (40, 1), (3, 30_000)] {
        let before = calls.get();
        assert_eq!(
            (
                world.output(world.create((count, size)).await).await,
                calls.get() - before
            ),
            (json!(count * size), count)
        );
    }
}
