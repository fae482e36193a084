//! Leases, fencing and the reapers.

use std::time::Duration;

use hostpool::{HostOptions, RunStatus, StageStatus, Workflow};
use serde_json::{Value, json};

use super::support::*;

const MINUTE: Duration = Duration::from_secs(60);

/// A host that claims one job, whose stage is held.
async fn stall(
    world: &World,
    workflow: &Workflow,
    gate: &Gate,
    options: HostOptions,
) -> (hostpool::Host, hostpool::RunId) {
    let host = start(
        world
            .builder(
                &[workflow],
                HostOptions {
                    concurrency: Some(1),
                    ..options
                },
            )
            .worker_id("stalled"),
    )
    .await;
    let id = world.create(0).await;
    gate.entered.reach(1).await;
    world
        .stage_when(id, 0, |stage| stage.started_at.is_some())
        .await;
    (host, id)
}

#[tokio::test]
async fn a_host_whose_claim_was_taken_over_can_write_nothing() {
    let (world, gate) = (World::new().await, Gate::new());
    let held = gate.clone();
    let zombie = stage("a", move |input, context| {
        let gate = held.clone();
        async move {
            gate.hold().await;
            context.log("from the zombie");
            match input.as_u64() {
                Some(1) => context
                    .step("late", || async { Ok(1) })
                    .await
                    .map(Value::from),
                Some(2) => Ok("x".repeat(100_000).into()),
                _ => Ok("zombie".into()),
            }
        }
    });
    let host = world
        .host(
            &Workflow::builder::<Value>("w").pipe(zombie).build(),
            no_polling(),
        )
        .await;
    let ids = world.create_many(3).await;
    gate.entered.reach(3).await;
    world.sql("UPDATE job SET token = token + 1000").await;

    gate.let_through(3);
    until("the slots to be given up", async || {
        host.stats().running_jobs == 0
    })
    .await;

    for table in ["stage", "step", "journal", "blob", "result"] {
        assert_eq!(world.count(table).await, 0, "{table}");
    }
    assert_eq!(
        world.get(ids[0]).await.stages[0].status,
        StageStatus::Running
    );
}

#[tokio::test]
async fn a_stale_lease_is_reaped_by_the_claimers_threshold_at_no_cost_in_attempts() {
    let (world, gate) = (World::new().await, Gate::new());
    world
        .sql("DO $$ BEGIN EXECUTE format('ALTER DATABASE %I SET timezone = ''Pacific/Kiritimati''', current_database()); END $$")
        .await;
    let options = HostOptions {
        stale_lease_threshold: Some((10 * MINUTE).into()),
        ..no_polling()
    };
    let (_stalled, id) = stall(&world, &chain([gate.stage("a")]), &gate, options).await;
    let sweeper = start(
        world
            .builder(&[&chain([pass("a")])], brisk())
            .worker_id("sweeper"),
    )
    .await;

    world
        .sql("UPDATE job SET lease_until = lease_until - interval '9 minutes'")
        .await;
    ticks_pass(&sweeper).await;
    assert_eq!(
        world.get(id).await.stages[0].worker_id.as_deref(),
        Some("stalled")
    );
    // Past both deadlines, a dead host's job is retried, not failed.
    world
        .sql("UPDATE job SET lease_until = lease_until - interval '1 minute', cap_at = clock()")
        .await;

    gate.aborted.reach(1).await;
    // Either host may win the job.
    gate.let_through(1);
    let run = world.wait(id).await;
    assert_eq!(
        (run.status, run.stages[0].attempts),
        (RunStatus::Completed, 1)
    );
    assert_eq!(
        world
            .count("journal WHERE entry LIKE '%LEASE_HEARTBEAT_LOST%'")
            .await,
        1
    );
}

#[tokio::test]
async fn heartbeats_renew_a_lease_and_abort_a_stage_that_has_lost_it() {
    let (world, gate) = (World::new().await, Gate::new());
    let (_host, _) = stall(
        &world,
        &chain([gate.stage("a")]),
        &gate,
        HostOptions {
            job_heartbeat_interval: ms(30),
            ..no_polling()
        },
    )
    .await;
    world.sql("UPDATE job SET lease_until = clock()").await;
    until("a renewal", async || {
        world
            .count("job WHERE lease_until > clock() + interval '4 minutes'")
            .await
            == 1
    })
    .await;

    world
        .sql("UPDATE job SET token = token + 1000, lease_until = '2000-01-01'")
        .await;
    gate.aborted.reach(1).await;
    assert_eq!(
        world.count("job WHERE lease_until = '2000-01-01'").await,
        1,
        "a successor's lease is not renewed"
    );
}

#[tokio::test]
async fn the_absolute_cap_fails_job_stage_and_run_together() {
    let (world, gate) = (World::new().await, Gate::new());
    let asleep = stage("asleep", async |input, context| {
        context.sleep("long", HOUR).await.map(|()| input)
    });
    let workflow = Workflow::builder::<Value>("w")
        .parallel((gate.stage("hung"), asleep))
        .build();
    let _host = world
        .host(
            &workflow,
            HostOptions {
                job_absolute_timeout: ms(1000),
                job_heartbeat_interval: ms(30),
                ..brisk()
            },
        )
        .await;
    let id = world.create(0).await;

    assert!(world.error(id).await.starts_with("LEASE_ABSOLUTE_CAP"));
    let stages = world.get(id).await.stages;
    assert_eq!(
        (stages[0].status, stages[1].status, world.count("job").await),
        (StageStatus::Failed, StageStatus::Cancelled, 0)
    );
    gate.aborted.reach(1).await;
}

#[tokio::test]
async fn a_cap_of_zero_lets_a_stage_outlast_an_hour_and_the_stuck_threshold() {
    let (world, gate) = (World::new().await, Gate::new());
    let options = HostOptions {
        job_absolute_timeout: ms(0),
        stale_lease_threshold: Some((9 * HOUR).into()),
        stuck_run_threshold: ms(1),
        ..brisk()
    };
    let (host, id) = stall(&world, &chain([gate.stage("a")]), &gate, options).await;
    world.advance(2 * HOUR).await;
    ticks_pass(&host).await;
    gate.let_through(1);
    assert_eq!((world.output(id).await, gate.entered.get()), (json!(0), 1));
}

#[tokio::test]
async fn a_stage_that_keeps_losing_its_host_ends_in_a_crash_loop_and_suspects_run_apart() {
    let (world, gate) = (World::new().await, Gate::new());
    let host = world.host(&chain([gate.stage("a")]), brisk()).await;
    let ids = world.create_many(3).await;
    let lose_leases = async |entered| {
        gate.entered.reach(entered).await;
        ticks_pass(&host).await;
        assert_eq!(gate.entered.get(), entered);
        world
            .sql("UPDATE job SET lease_until = clock() WHERE state = 'running'")
            .await;
    };
    // Twice all three share the host's fate. From then on they run one at a time, and the oldest
    // loses three more.
    for entered in [3, 6, 7, 8, 9] {
        lose_leases(entered).await;
    }
    assert!(world.error(ids[0]).await.starts_with("CRASH_LOOP"));
    gate.aborted.reach(9).await;
    gate.let_through(2);
    assert_eq!(
        (world.output(ids[1]).await, world.output(ids[2]).await),
        (json!(1), json!(2))
    );
}

#[tokio::test]
async fn only_a_run_with_nothing_left_to_move_it_is_reaped_as_stuck_and_only_once() {
    let (world, sink) = (World::new().await, Recorder::default());
    let waits = stage("waits", async |_, context| context.signal("go", None).await);
    let workflow = Workflow::builder::<Value>("w")
        .parallel((waits, pass("passes")))
        .build();
    let options = HostOptions {
        stuck_run_threshold: Some((2 * HOUR).into()),
        ..brisk()
    };
    let host = start(
        world
            .builder(&[&workflow], options.clone())
            .event_sink(sink.clone()),
    )
    .await;
    let _second_reaper = world.host(&workflow, options).await;
    let ids = world.create_many(2).await;
    for id in &ids {
        world.suspended(*id, 0).await;
        world
            .stage_when(*id, 1, |stage| stage.duration.is_some())
            .await;
    }
    world
        .sql(&format!(
            "DELETE FROM job WHERE run_id = '{}' AND branch > 0",
            ids[0]
        ))
        .await;

    world.advance(HOUR).await;
    ticks_pass(&host).await;
    assert_eq!(world.get(ids[0]).await.status, RunStatus::Running);
    world.advance(HOUR).await;

    assert!(world.error(ids[0]).await.starts_with("STUCK_RUN_REAPED"));
    world.client().signal(ids[1], "go", 1).await.unwrap();
    sink.gets(1, "workflow.completed").await;
    assert_eq!(sink.count("workflow.failed"), 1);
}

#[tokio::test]
async fn a_stage_does_not_begin_if_its_lease_ran_out_while_its_input_was_read() {
    let (world, gate) = (World::new().await, Gate::new());
    let workflow = chain([
        stage("large", async |_, _| Ok("x".repeat(100_000).into())),
        gate.stage("a"),
    ]);
    let first = world
        .host(
            &workflow,
            HostOptions {
                shutdown_timeout: ms(0),
                ..no_polling()
            },
        )
        .await;
    world.create(0).await;
    gate.entered.reach(1).await;
    first.stop().await;
    let (mut slow_read, mut takeover) = (world.connect().await, world.connect().await);
    sqlx::raw_sql("BEGIN; LOCK blob")
        .execute(&mut slow_read)
        .await
        .unwrap();
    let options = HostOptions {
        stale_lease_threshold: ms(500),
        job_heartbeat_interval: ms(50),
        ..no_polling()
    };
    let host = world.host(&workflow, options).await;
    until("the read", async || world.count(BLOCKED).await == 1).await;

    // The lock keeps heartbeats from learning of the takeover until the read has ended and the
    // lease has run out.
    let take_over = "BEGIN; LOCK job; UPDATE job SET token = token + 1000, lease_until = '3000-01-01'; SELECT pg_sleep(1)";
    sqlx::raw_sql(take_over)
        .execute(&mut takeover)
        .await
        .unwrap();
    drop(slow_read);
    sqlx::raw_sql("SELECT pg_sleep(0.3); COMMIT")
        .execute(&mut takeover)
        .await
        .unwrap();

    until("the slot to be given up", async || {
        host.stats().running_jobs == 0
    })
    .await;
    assert_eq!(gate.entered.get(), 1);
}

#[tokio::test]
async fn a_host_that_wins_a_job_again_records_only_its_new_claims_outcome() {
    let (world, gate, calls) = (World::new().await, Gate::new(), Calls::default());
    let held = gate.clone();
    let numbered = stage("a", move |_, _| {
        let (gate, call) = (held.clone(), calls.add());
        async move { Ok((gate.hold().await, json!(call)).1) }
    });
    let options = HostOptions {
        job_poll_interval: ms(20),
        ..no_polling()
    };
    let _host = world.host(&chain([numbered, pass("b")]), options).await;
    let id = world.create(0).await;
    world
        .stage_when(id, 0, |stage| stage.started_at.is_some())
        .await;
    world
        .sql("UPDATE job SET state = 'ready', token = NULL, host_id = NULL")
        .await;
    gate.entered.reach(2).await;

    // On this one thread both finish before the next batch is made, so they are in it together.
    gate.let_through(2);

    assert_eq!(world.output(id).await, 2);
    assert_eq!(
        world
            .client()
            .stage_output(id, "a")
            .await
            .unwrap()
            .unwrap()
            .as_str(),
        "2"
    );
}

#[tokio::test]
async fn a_damaged_run_does_not_keep_other_leases_from_being_reaped() {
    let (world, gate) = (World::new().await, Gate::new());
    let _host = world.host(&chain([gate.stage("a")]), brisk()).await;
    let ids = world.create_many(2).await;
    gate.entered.reach(2).await;
    until("the starts", async || {
        world.count("job WHERE begun").await == 2
    })
    .await;
    world
        .sql(&format!(
            "ALTER TABLE journal ADD CHECK (run_id <> '{}'); UPDATE job SET lease_until = clock()",
            ids[0]
        ))
        .await;
    gate.entered.reach(3).await;
    assert_eq!(world.count("job WHERE losses = 1").await, 1);
}
