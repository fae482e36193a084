//! Stages that wait: sleeps, polls and signals.

use std::time::Duration;

use hostpool::testing::TestKit;
use hostpool::{Context, Error, HostOptions, NewRun, Poll, RunStatus, Stage, StageError, Workflow};
use serde_json::{Value, json};

use super::support::*;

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
