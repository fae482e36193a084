//! Durable steps, waits and signals, and what a stage notes while it runs.

use std::time::Duration;

use futures::stream::{FuturesUnordered, StreamExt};
use hostpool::client::Entry;
use hostpool::testing::TestKit;
use hostpool::{
    Context, Error, HostOptions, Json, NewRun, Poll, Retry, RunStatus, Stage, StageError, Workflow,
};
use serde_json::{Value, json};

use super::support::*;

const LONG_NUMBER: &str = "[123456789012345678901234567890.10]";
const DAY: Duration = Duration::from_secs(24 * 3600);

#[tokio::test]
async fn the_test_kit_skips_a_three_day_sleep_and_steps_run_once() {
    static BEFORE: std::sync::LazyLock<Calls> = std::sync::LazyLock::new(Calls::default);
    let body = stage("a", async |_, context| {
        let first = context
            .step("before", || async { Ok(BEFORE.add()) })
            .await?;
        let large: String = context
            .step("large", || async { Ok("x".repeat(200_000)) })
            .await?;
        let nothing: Option<u8> = context.step("nothing", || async { Ok(None) }).await?;
        context.sleep("nap", 3 * DAY).await?;
        if context.attempt() == 1 {
            return Err(StageError::new("once"));
        }
        Ok(json!([
            first,
            large.len(),
            nothing,
            context.signal::<Value>("go", DAY).await?
        ]))
    });
    let kit = TestKit::start(registry(&[&chain([body])])).await.unwrap();

    let waiting = kit.run(NewRun::new("w", ())).await.unwrap();
    assert_eq!(waiting.stages[0].awaits, ["go"]);
    kit.client()
        .signal(waiting.run_id, "go", "now")
        .await
        .unwrap();
    let run = kit.settle(waiting.run_id).await.unwrap();

    assert_eq!(
        run.output.as_ref().unwrap().as_str(),
        r#"[1,200000,null,"now"]"#
    );
    assert_eq!(
        (BEFORE.get(), run.duration.unwrap() / DAY.as_millis() as i64),
        (1, 3)
    );
    let steps: Vec<_> = kit
        .client()
        .steps(run.run_id)
        .await
        .unwrap()
        .into_iter()
        .map(|step| step.name)
        .collect();
    assert_eq!(steps, ["before", "large", "nothing", "nap", "go"]);
}

#[tokio::test]
async fn a_waiting_stage_holds_no_slot_and_a_timer_needs_no_poll() {
    let body = stage("a", async |input, context| {
        context
            .sleep("nap", Duration::from_millis(input.as_u64().unwrap()))
            .await?;
        Ok(input)
    });
    let world = World::new().await;
    let _host = world
        .host(
            &chain([body]),
            HostOptions {
                concurrency: Some(1),
                ..no_polling()
            },
        )
        .await;
    world.suspended(world.create(3_600_000).await, 0).await;
    let run = world.wait(world.create(200).await).await;
    assert!(
        run.status == RunStatus::Completed && run.duration >= Some(200),
        "{run:?}"
    );
}

#[tokio::test]
async fn a_polled_stage_submits_once_and_suspends_once_however_often_it_is_polled() {
    let (submits, checks, sink) = (Calls::default(), Calls::default(), Recorder::default());
    let (submitted, checked) = (submits.clone(), checks.clone());
    let batch = Stage::polled(
        "batch",
        Poll::default(),
        move |n: u32, _: Context| std::future::ready(Ok(format!("job-{n}-{}", submitted.add()))),
        move |handle: String, _: Context| {
            std::future::ready(Ok((checked.add() == 5).then_some(handle)))
        },
    );
    let world = World::new().await;
    let options = HostOptions {
        suspend_fallback: ms(20),
        job_poll_interval: ms(2),
        ..no_polling()
    };
    let workflow = Workflow::builder::<u32>("w").pipe(batch).build();
    let _hosts = (
        start(
            world
                .builder(&[&workflow], options.clone())
                .event_sink(sink.clone()),
        )
        .await,
        world.host(&workflow, options).await,
    );

    assert_eq!(world.output(world.create(7).await).await, "job-7-1");

    sink.gets(1, "workflow.completed").await;
    assert_eq!((submits.get(), checks.get()), (1, 5));
    assert_eq!(
        ["stage.started", "stage.suspended", "workflow.suspended"].map(|name| sink.count(name)),
        [1, 1, 1]
    );
}

#[tokio::test]
async fn waits_time_out_for_good_and_a_stage_may_handle_that() {
    let body = stage("a", async |_, context| {
        let unanswered = context
            .signal::<Value>("late", HOUR)
            .await
            .is_err_and(|error| error.is_timeout());
        context.signal::<Value>("then", None).await?;
        assert!(
            unanswered,
            "a signal after the timeout must not change what a replay sees"
        );
        context
            .wait_for(
                "never",
                Poll::every(DAY).timeout(2 * DAY + HOUR),
                || async { Ok(None) },
            )
            .await
    });
    let kit = TestKit::start(registry(&[&chain([body])])).await.unwrap();
    let id = kit.run(NewRun::new("w", ())).await.unwrap().run_id;
    kit.advance(HOUR).await.unwrap();
    assert_eq!(kit.settle(id).await.unwrap().stages[0].awaits, ["then"]);
    assert!(kit.client().signal(id, "late", ()).await.is_err());
    kit.client().signal(id, "then", ()).await.unwrap();
    let run = kit.settle(id).await.unwrap();
    assert_eq!(
        (
            run.error.as_ref().unwrap().to_string().as_str(),
            run.stages[0].attempts
        ),
        ("TIMEOUT: nothing was ready for never within 2d1h", 1)
    );
}

#[tokio::test]
async fn an_early_signal_is_kept_and_the_first_payload_wins() {
    let (world, gate, sink) = (World::new().await, Gate::new(), Recorder::default());
    let workflow = chain([
        gate.stage("a"),
        stage("b", async |_, context| {
            context.signal("go", Duration::ZERO).await
        }),
    ]);
    let _host = start(
        world
            .builder(&[&workflow], no_polling())
            .event_sink(sink.clone()),
    )
    .await;
    let id = world.create(0).await;
    gate.entered.reach(1).await;

    assert!(world.client().signal(id, "go", "first").await.unwrap());
    assert!(!world.client().signal(id, "go", "second").await.unwrap());
    gate.let_through(1);

    assert_eq!(world.output(id).await, "first");
    assert!(!world.client().signal(id, "go", "third").await.unwrap());
    assert!(matches!(
        world.client().signal(id, "other", ()).await,
        Err(Error::Conflict(_))
    ));
    sink.gets(1, "workflow.completed").await;
    sink.assert_in_order();
    assert_eq!((sink.count("step.signalled"), gate.entered.get()), (1, 1));
}

#[tokio::test]
async fn a_signal_between_the_look_and_the_suspension_is_not_missed_and_running_steps_finish_first()
{
    let (world, gate) = (World::new().await, Gate::new());
    let held = gate.clone();
    let body = stage("a", move |_, context| {
        let gate = held.clone();
        async move {
            let slow = context.step("slow", || async {
                Ok((gate.hold().await, "done".to_owned()).1)
            });
            Ok(json!(tokio::try_join!(
                context.signal::<Value>("go", None),
                slow
            )?))
        }
    });
    let _host = world.host(&chain([body]), no_polling()).await;
    let id = world.create(0).await;
    until("the look for the signal", async || {
        world.count("step WHERE name = 'go'").await == 1
    })
    .await;

    world.client().signal(id, "go", 1).await.unwrap();
    gate.let_through(1);

    assert_eq!(
        (world.output(id).await, gate.entered.get()),
        (json!([1, "done"]), 1)
    );
}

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
async fn a_wait_inside_a_step_is_refused_instead_of_hanging() {
    let body = stage("a", async |input, context| {
        context
            .step("outer", || context.sleep("inner", DAY))
            .await
            .map(|()| input)
    });
    let world = World::new().await;
    let _host = world.host(&chain([body]), no_polling()).await;
    assert!(
        world
            .error(world.create(0).await)
            .await
            .starts_with("INVALID_STEP: the wait inner is inside another step")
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
