//! Every deadline holds whatever else is going on, and is judged once, by when things happened.

use std::time::Duration;

use hostpool::client::Entry;
use hostpool::{Conflict, Context, Error, HostOptions, Poll, Retry, RunId, StageResult};
use serde_json::{Value, json};
use sqlx::Executor;

use super::support::*;

async fn approval(_: Value, context: Context) -> StageResult<Value> {
    Ok(json!(context.signal::<bool>("approve", HOUR).await?))
}

fn is_too_late(answer: &hostpool::Result<bool>) -> bool {
    matches!(answer, Err(Error::Conflict(Conflict::SignalTooLate { .. })))
}

/// A run that awaits its approval, while no host is there.
async fn awaiting(world: &World) -> RunId {
    let host = world
        .host(&chain([stage("a", approval)]), no_polling())
        .await;
    let id = world.create(0).await;
    world.suspended(id, 0).await;
    host.stop().await;
    id
}

#[tokio::test]
async fn a_signal_counts_by_when_it_came_and_not_by_when_a_host_looked() {
    let world = World::new().await;
    let (timely, late) = (awaiting(&world).await, awaiting(&world).await);
    assert!(
        world
            .client()
            .signal(timely, "approve", true)
            .await
            .unwrap()
    );
    world.advance(2 * HOUR).await;

    assert!(is_too_late(
        &world.client().signal(late, "approve", true).await
    ));

    let _host = world
        .host(&chain([stage("a", approval)]), no_polling())
        .await;
    assert_eq!(world.output(timely).await, true);
    assert_eq!(
        world.error(late).await,
        "TIMEOUT: no signal came for approve within 1h"
    );
}

#[tokio::test]
async fn a_signal_that_is_accepted_just_before_the_deadline_counts_though_it_commits_after() {
    let world = World::new().await;
    let id = awaiting(&world).await;
    // The sender is stopped after its verdict, with the run locked and nothing committed.
    world
        .sql(
            "CREATE FUNCTION pause() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
               PERFORM pg_advisory_xact_lock(1); RETURN NEW; END $$;
             CREATE TRIGGER pause BEFORE INSERT ON signal FOR EACH ROW EXECUTE FUNCTION pause()",
        )
        .await;
    let mut blocker = world.connect().await;
    blocker.execute("SELECT pg_advisory_lock(1)").await.unwrap();
    // The stage is executing, as when a host takes the job just ahead of the sender.
    let gate = Gate::new();
    let held = gate.clone();
    let slow_approval = stage("a", move |input, context| {
        let gate = held.clone();
        async move {
            gate.hold().await;
            approval(input, context).await
        }
    });
    world
        .sql("UPDATE job SET state = 'ready', wake_at = NULL, awaits = NULL")
        .await;
    let forever = Some((100 * HOUR).into());
    let options = HostOptions {
        stale_lease_threshold: forever,
        job_absolute_timeout: forever,
        job_poll_interval: ms(20),
        ..no_polling()
    };
    let _host = world.host(&chain([slow_approval]), options).await;
    gate.entered.reach(1).await;

    let (accepted, ()) = tokio::join!(world.client().signal(id, "approve", true), async {
        until("the sender is stopped", async || {
            world.count(BLOCKED).await == 1
        })
        .await;
        world.advance(2 * HOUR).await;
        gate.let_through(9);
        until("the wait meets the sender", async || {
            world.count(BLOCKED).await == 2
        })
        .await;
        drop(blocker);
    });

    assert!(accepted.unwrap());
    assert_eq!(world.output(id).await, true);
}

#[tokio::test(flavor = "multi_thread")]
async fn of_signals_around_their_deadlines_exactly_the_accepted_ones_count() {
    let world = World::new().await;
    let brief = stage("a", async |_, context| {
        context.signal("go", Duration::from_millis(300)).await
    });
    let _host = world.host(&chain([brief]), brisk()).await;
    let send = async |n: u64| {
        let id = world.create(n).await;
        tokio::time::sleep(Duration::from_millis(n * 10)).await;
        let answer = world.client().signal(id, "go", n).await;
        let run = world.wait(id).await;
        assert_eq!(answer.is_ok(), run.error.is_none(), "{answer:?} {run:?}");
    };
    futures::future::join_all((0..80).map(send)).await;
}

#[tokio::test]
async fn a_signal_that_does_not_fit_is_dropped_with_its_reason_and_the_wait_goes_on() {
    let world = World::new().await;
    let _host = world
        .host(&chain([stage("a", approval)]), no_polling())
        .await;
    let id = world.create(0).await;
    world.suspended(id, 0).await;

    world.client().signal(id, "approve", "yes").await.unwrap();

    let log = async || world.client().logs(id, 0, 9).await.unwrap();
    until("the reason is logged", async || !log().await.is_empty()).await;
    let Entry::Log { message, .. } = log().await.remove(0).entry else {
        panic!("no line")
    };
    assert!(message.contains("expected a boolean"), "{message}");
    assert!(world.client().signal(id, "approve", true).await.unwrap());
    assert_eq!(world.output(id).await, true);
}

#[tokio::test]
async fn waits_end_on_time_beside_a_step_that_goes_on() {
    let world = World::new().await;
    let body = stage("a", async |input, context| {
        let endless = context.step::<(), _>("endless", std::future::pending);
        let waits = async {
            context.sleep("nap", Duration::from_millis(50)).await?;
            context.signal::<Value>("soon", None).await?;
            context
                .signal::<Value>("never", Duration::from_millis(50))
                .await
        };
        tokio::try_join!(endless, waits).map(|_| input)
    });
    let _host = world.host(&chain([body]), no_polling()).await;
    let id = world.create(0).await;
    until("the wait begins", async || {
        world.count("step WHERE name = 'soon'").await == 1
    })
    .await;

    world.client().signal(id, "soon", ()).await.unwrap();

    assert_eq!(
        world.error(id).await,
        "TIMEOUT: no signal came for never within 50ms"
    );
}

#[tokio::test]
async fn a_poll_times_out_though_its_check_hangs_or_its_retry_would_come_later() {
    let world = World::new().await;
    let body = stage("a", async |input, context| {
        let poll = Poll::every(HOUR).timeout(Duration::from_millis(200));
        let check = || async {
            if input == "hangs" {
                std::future::pending::<()>().await;
            }
            Err("not now".into())
        };
        context.wait_for("check", poll, check).await
    });
    let workflow = chain([body.retry(Retry::attempts(9).delay(HOUR))]);
    let _host = world.host(&workflow, no_polling()).await;
    for id in [world.create("hangs").await, world.create("fails").await] {
        assert_eq!(
            world.error(id).await,
            "TIMEOUT: nothing was ready for check within 200ms"
        );
    }
}

#[tokio::test]
async fn a_stages_timeout_does_not_count_the_time_that_the_database_takes() {
    const TIMEOUT: Duration = Duration::from_secs(3);
    let world = World::new().await;
    let body = stage("a", async |input, context| {
        let large = || "x".repeat(100 * 1024);
        match input.as_str() {
            Some("output") => return Ok(json!(large())),
            Some("step") => drop(context.step("a", || async { Ok(large()) }).await?),
            _ => context.artifact("a", large()).await?,
        }
        tokio::task::yield_now().await;
        Ok(input)
    });
    let workflow = chain([body.timeout(TIMEOUT).retry(Retry::attempts(1))]);
    let _host = world.host(&workflow, no_polling()).await;
    let mut outage = world.connect().await;
    outage.execute("BEGIN; LOCK blob").await.unwrap();
    let mut ids = vec![];
    for what in ["output", "step", "artifact"] {
        ids.push(world.create(what).await);
    }

    let past_the_timeout = format!("{BLOCKED} AND query_start < now() - interval '3.5 s'");
    until("all three are held up", async || {
        world.count(&past_the_timeout).await == 3
    })
    .await;
    drop(outage);

    for id in ids {
        world.output(id).await;
    }
}

#[tokio::test]
async fn each_of_two_waits_for_one_signal_goes_by_its_own_deadline() {
    let world = World::new().await;
    let wait = |id, hours: u32| {
        stage(id, move |_, context| async move {
            Ok(json!(
                context.signal::<bool>("approve", hours * HOUR).await.ok()
            ))
        })
    };
    let both = vec![wait("short", 1), wait("long", 3)];
    let workflow = hostpool::Workflow::builder("w").parallel(both).build();
    let host = world.host(&workflow, no_polling()).await;
    let id = world.create(0).await;
    world.suspended(id, 0).await;
    world.suspended(id, 1).await;
    host.stop().await;

    world.advance(2 * HOUR).await;
    world.client().signal(id, "approve", true).await.unwrap();
    let _host = world.host(&workflow, no_polling()).await;

    assert_eq!(world.output(id).await, json!({"short": null, "long": true}));
}

#[tokio::test]
async fn a_step_in_a_spawned_task_is_retried_although_another_step_awaits_that_task() {
    let (world, tries) = (World::new().await, Calls::default());
    let counted = tries.clone();
    let spawns = stage("a", move |_, context| {
        let (inner, tries) = (context.clone(), counted.clone());
        let flaky = async move {
            match tries.add() {
                1 => Err(hostpool::StageError::new("once")),
                count => Ok(json!(count)),
            }
        };
        let task =
            || async { tokio::spawn(async move { inner.step("inner", || flaky).await }).await? };
        async move { context.step("outer", task).await }
    });
    let _host = world.host(&chain([spawns]), no_polling()).await;
    let id = world.create(0).await;
    until("the failure's record", async || {
        world.count("step WHERE failures = 1").await == 1
    })
    .await;

    world.advance(Duration::from_secs(20)).await;

    assert_eq!(world.output(id).await, 2);
}
