//! What runs when and where: slots, priorities, start times, limits, page sizes and yielding.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use hostpool::{HostOptions, NewRun, RunStatus, Timestamp, Workflow};
use serde_json::{Value, json};

use super::support::*;

#[tokio::test]
async fn a_host_runs_as_many_stages_as_it_has_slots() {
    let (world, gate) = (World::new().await, Gate::new());
    let host = world
        .host(
            &chain([gate.stage("a")]),
            HostOptions {
                concurrency: Some(3),
                ..brisk()
            },
        )
        .await;
    world.create_many(9).await;
    gate.entered.reach(3).await;
    ticks_pass(&host).await;
    assert_eq!((gate.entered.get(), host.stats().running_jobs), (3, 3));
}

#[tokio::test]
async fn without_a_notification_the_poll_interval_decides() {
    let world = World::new().await;
    let deaf = world
        .host(
            &chain([pass("a")]),
            HostOptions {
                job_poll_interval: Some(HOUR.into()),
                ..brisk()
            },
        )
        .await;
    ticks_pass(&deaf).await;
    world.sql("SELECT create_run('w', '1')").await;
    // Longer than the default interval.
    let ticks = deaf.stats().orchestration_ticks;
    until("ticks", async || {
        deaf.stats().orchestration_ticks > ticks + 25
    })
    .await;
    assert_eq!(world.count("result").await, 0);
}

#[tokio::test]
async fn a_higher_priority_goes_first_even_between_the_stages_of_another_run() {
    let (world, gate, order) = (
        World::new().await,
        Gate::new(),
        Arc::new(Mutex::new(vec![])),
    );
    let seen = order.clone();
    let note = stage("b", move |input, _| {
        std::future::ready(Ok((seen.lock().unwrap().push(input.clone()), input).1))
    });
    let host = world
        .host(
            &chain([gate.stage("a"), note]),
            HostOptions {
                concurrency: Some(1),
                ..brisk()
            },
        )
        .await;
    world.create("running").await;
    gate.entered.reach(1).await;
    let last = world.create_run(NewRun::new("w", "low").priority(1)).await;
    world.create("normal").await;
    world.create_run(NewRun::new("w", "high").priority(9)).await;
    ticks_pass(&host).await;
    gate.let_through(4);
    world.wait(last).await;
    assert_eq!(
        json!(*order.lock().unwrap()),
        json!(["high", "running", "normal", "low"])
    );
}

#[tokio::test]
async fn runs_with_a_start_time_are_woken_and_admitted_in_pages_without_a_pause() {
    for (counted, state, size) in [("wake", "scheduled", 4), ("admit", "held", 3)] {
        let world = World::new().await;
        let options = HostOptions {
            max_suspended_checks_per_tick: Some(4),
            max_claims_per_tick: Some(3),
            ..no_polling()
        };
        let _host = world
            .host(
                &Workflow::builder::<Value>("w")
                    .parallel((pass("a"), pass("b")))
                    .build(),
                options,
            )
            .await;
        world
            .spy_on(
                "UPDATE",
                "job",
                &format!("state = '{state}' AND branch = 0"),
            )
            .await;
        let runs =
            NewRun::batch("w", vec![hostpool::Json::null(); 25]).start_at(Timestamp::now() + HOUR);
        let created = world.client().create_batch(runs, |_| ()).await.unwrap();
        assert_eq!(
            world.get(created[0].run_id).await.status,
            RunStatus::Pending
        );

        world.advance(HOUR).await;

        for run in created {
            assert!(
                world.wait(run.run_id).await.duration > Some(3_500_000),
                "{counted}"
            );
        }
        world.assert_largest_statement(size).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_workflows_limit_holds_across_hosts() {
    let (world, gate) = (World::new().await, Gate::new());
    let workflow = Workflow::builder::<Value>("w")
        .max_concurrent_runs(2)
        .pipe(pass("a"))
        .pipe(gate.stage("b"))
        .build();
    let hosts = [
        world.host(&workflow, brisk()).await,
        world.host(&workflow, brisk()).await,
    ];
    let ids = world.create_many(12).await;
    gate.entered.reach(2).await;
    ticks_pass(&hosts[0]).await;
    assert_eq!(gate.entered.get(), 2);

    world.client().cancel(ids[0], None).await.unwrap();
    gate.entered.reach(3).await;
    gate.aborted.reach(1).await;
    for finished in 1..=11 {
        gate.let_through(1);
        gate.entered.reach((3 + finished).min(12)).await;
        assert!(world.count("job WHERE state <> 'held'").await <= 2);
    }
    world.output(ids[11]).await;
}

#[tokio::test]
async fn a_host_leaves_a_runs_next_stage_to_its_peers_unless_the_yield_is_off() {
    for (yields, workers) in [(HOUR, 2), (std::time::Duration::ZERO, 1)] {
        let (world, workflow) = (World::new().await, chain(["a", "b", "c", "d"].map(pass)));
        let options = HostOptions {
            post_job_yield: Some(yields.into()),
            ..no_polling()
        };
        let _one = start(
            world
                .builder(&[&workflow], options.clone())
                .worker_id("one"),
        )
        .await;
        // Alone, even an hour's yield costs nothing.
        world.output(world.create(0).await).await;
        let _two = start(world.builder(&[&workflow], options).worker_id("two")).await;
        world
            .sql("UPDATE host SET stats = '{}'; NOTIFY hostpool_hosts, 'test fleet'")
            .await;
        until("the hosts to know each other", async || {
            world.count("host WHERE stats::text = '{}'").await == 0
        })
        .await;

        let run = world.wait(world.create(0).await).await;

        assert_eq!(
            run.stages
                .iter()
                .map(|stage| &stage.worker_id)
                .collect::<HashSet<_>>()
                .len(),
            workers
        );
    }
}
