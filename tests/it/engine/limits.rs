//! A workflow's limit holds whenever it was set and however a run came, and a run says what it
//! waits for.

use hostpool::client::RedriveFrom;
use hostpool::{Host, HostOptions, NewRun, RunId, Timestamp, WaitReason, Workflow};
use serde_json::Value;

use super::support::*;

fn workflow(version: &str, limit: Option<u32>, gate: &Gate) -> Workflow {
    let mut builder = Workflow::builder::<Value>("w").version(version);
    if let Some(limit) = limit {
        builder = builder.max_concurrent_runs(limit);
    }
    match version {
        "parallel" => builder.parallel((gate.stage("a"), pass("b"))).build(),
        _ => builder.pipe(gate.stage("a")).build(),
    }
}

/// Lets the runs of `ids` through one by one, and expects exactly `limit` at the gate each time.
async fn assert_limit(world: &World, host: &Host, gate: &Gate, limit: usize, ids: &[RunId]) {
    for passed in 0..ids.len() {
        let expected = (passed + limit).min(ids.len());
        gate.entered.reach(expected).await;
        if passed < 2 {
            ticks_pass(host).await;
        }
        assert_eq!(gate.entered.get(), expected);
        gate.let_through(1);
    }
    for id in ids {
        world.output(*id).await;
    }
}

#[tokio::test]
async fn a_limit_that_is_added_or_lowered_holds_over_a_backlog_and_over_runs_that_have_begun() {
    for (version, limit_before) in [("single", None), ("parallel", None), ("single", Some(6))] {
        let world = World::new().await;
        let stuck = Gate::new();
        let hasty = HostOptions {
            shutdown_timeout: ms(0),
            ..brisk()
        };
        let earlier = world
            .host(&workflow(version, limit_before, &stuck), hasty)
            .await;
        let ids = world.create_many(20).await;
        stuck.entered.reach(6).await;
        earlier.stop().await;

        let gate = Gate::new();
        let host = world
            .host(&workflow(version, Some(2), &gate), brisk())
            .await;

        assert_limit(&world, &host, &gate, 2, &ids).await;
    }
}

#[tokio::test]
async fn runs_on_an_older_version_and_redriven_ones_count_against_the_routed_limit() {
    let (world, gate) = (World::new().await, Gate::new());
    let (old, new) = (workflow("1", None, &gate), workflow("2", Some(2), &gate));
    start(world.builder(&[&old, &new], brisk()))
        .await
        .stop()
        .await;
    let mut ids = vec![];
    for n in 0..8 {
        let id = world.create_run(NewRun::new("w", n).version("1")).await;
        if n % 2 == 0 {
            world.client().cancel(id, None).await.unwrap();
            world
                .client()
                .redrive(id, RedriveFrom::Failure)
                .await
                .unwrap();
        }
        ids.push(id);
    }

    let host = start(world.builder(&[&old, &new], brisk())).await;

    assert_limit(&world, &host, &gate, 2, &ids).await;
}

#[tokio::test]
async fn a_run_behind_a_limit_names_the_run_that_nothing_serves() {
    let (world, gate) = (World::new().await, Gate::new());
    let hasty = HostOptions {
        shutdown_timeout: ms(0),
        ..brisk()
    };
    let old = world.host(&workflow("1", Some(1), &gate), hasty).await;
    let holder = world.create(0).await;
    gate.entered.reach(1).await;
    assert_eq!(world.get(holder).await.waiting_for, None);
    old.stop().await;
    let _new = world.host(&workflow("2", Some(1), &gate), brisk()).await;

    let behind = world.create(0).await;

    let waiting = world.get(behind).await.waiting_for.unwrap();
    assert_eq!(waiting.reason, WaitReason::Limit);
    let cause = format!("run {holder} has one, and no live worker serves its version 1");
    assert!(waiting.message.contains(&cause), "{waiting:?}");
    assert_eq!(
        world.get(holder).await.waiting_for.unwrap().message,
        "a worker that serves w@1"
    );
    world.client().cancel(holder, None).await.unwrap();
    gate.let_through(1);
    assert_eq!(world.wait(behind).await.waiting_for, None);
}

#[tokio::test]
async fn every_open_run_that_is_not_executing_says_what_it_waits_for() {
    let (world, gate) = (World::new().await, Gate::new());
    let held = gate.clone();
    let body = stage("a", move |input, context| {
        let gate = held.clone();
        async move {
            match input.as_str() {
                Some("sleep") => context.sleep("nap", HOUR).await?,
                Some("signal") => context.signal("go", HOUR).await?,
                _ => gate.hold().await,
            }
            Ok(input)
        }
    });
    let workflow = Workflow::builder::<Value>("w")
        .parallel((body, pass("b")))
        .build();
    let _host = world
        .host(
            &workflow,
            HostOptions {
                concurrency: Some(1),
                ..brisk()
            },
        )
        .await;
    let (sleeping, awaiting) = (world.create("sleep").await, world.create("signal").await);
    until("both wait", async || world.count("stage").await == 2).await;
    world.suspended(sleeping, 0).await;
    world.suspended(awaiting, 0).await;
    let later = world
        .create_run(NewRun::new("w", 0).start_at(Timestamp::now() + HOUR))
        .await;
    world.create("takes the slot").await;
    gate.entered.reach(1).await;
    let queued = world.create(0).await;

    for (id, reason) in [
        (sleeping, WaitReason::Timer),
        (awaiting, WaitReason::Signal),
        (later, WaitReason::StartTime),
        (queued, WaitReason::Slot),
    ] {
        assert_eq!(world.get(id).await.waiting_for.unwrap().reason, reason);
    }
}

#[tokio::test]
async fn runs_that_are_executing_when_a_limit_is_set_need_a_place_for_their_next_stage() {
    let (world, first, second) = (World::new().await, Gate::new(), Gate::new());
    let host = world
        .host(&chain([first.stage("a"), second.stage("b")]), brisk())
        .await;
    let ids = world.create_many(6).await;
    first.entered.reach(6).await;
    world
        .sql("UPDATE definition SET max_concurrent_runs = 2")
        .await;
    // A host that has woken this run's timer has peeked since the limit was set.
    let soon = Timestamp::now() + std::time::Duration::from_millis(100);
    world.create_run(NewRun::new("w", 0).start_at(soon)).await;
    until("the host knows", async || {
        world.count("job WHERE state = 'held'").await == 1
    })
    .await;
    ticks_pass(&host).await;

    first.let_through(6);

    second.entered.reach(2).await;
    ticks_pass(&host).await;
    assert_eq!(second.entered.get(), 2);
    second.let_through(6);
    for id in ids {
        world.output(id).await;
    }
}
