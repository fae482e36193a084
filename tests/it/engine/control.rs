//! Cancelling, redriving and moving runs.

use hostpool::client::RedriveFrom;
use hostpool::client::RunSelection;
use hostpool::{Context, Error, NewRun, RunStatus, Stage, StageError, StageStatus, Workflow};
use serde_json::{Value, json};

use super::support::*;
use crate::races::{blocked, lock_run};

#[tokio::test]
async fn a_cancellation_reaches_running_stages_without_a_heartbeat_or_a_poll() {
    let (world, gate, sink) = (World::new().await, Gate::new(), Recorder::default());
    let workflow = Workflow::builder::<Value>("w")
        .pipe(pass("first"))
        .parallel((gate.stage("a"), gate.stage("b")))
        .build();
    let _host = start(
        world
            .builder(&[&workflow], no_polling())
            .event_sink(sink.clone()),
    )
    .await;
    let id = world.create(0).await;
    gate.entered.reach(2).await;
    sink.gets(3, "stage.started").await;

    let holder = lock_run(&world, id).await;
    let cancels = (0..5).map(|_| world.client().cancel(id, Some("wrong order")));
    let (cancels, ()) = tokio::join!(futures::future::try_join_all(cancels), async {
        blocked(&world, 5).await;
        drop(holder);
    });

    let cancels = cancels.unwrap();
    assert_eq!(cancels.iter().filter(|was_open| **was_open).count(), 1);
    gate.aborted.reach(2).await;
    assert_eq!(world.error(id).await, "CANCELLED: wrong order");
    let statuses: Vec<_> = world
        .get(id)
        .await
        .stages
        .iter()
        .map(|stage| stage.status)
        .collect();
    assert_eq!(
        statuses,
        [
            StageStatus::Completed,
            StageStatus::Cancelled,
            StageStatus::Cancelled
        ]
    );
    sink.gets(1, "workflow.cancelled").await;
    sink.assert_in_order();
    assert_eq!(world.count("job").await, 0);
}

#[tokio::test]
async fn a_redrive_keeps_finished_work_unless_it_is_told_to_start_earlier() {
    let (world, sink) = (World::new().await, Recorder::default());
    let [first, sibling, step, tries] = std::array::from_fn(|_| Calls::default());
    let (stepped, tried) = (step.clone(), tries.clone());
    let flaky = stage("flaky", move |input, context| {
        let (step, tries) = (stepped.clone(), tried.clone());
        async move {
            context.step("once", || async { Ok(step.add()) }).await?;
            context.add_tokens(1);
            if tries.add() < 3 {
                Err(StageError::permanent("not yet"))
            } else {
                Ok(input)
            }
        }
    });
    let workflow = Workflow::builder::<Value>("w")
        .pipe(first.stage("first"))
        .parallel((sibling.stage("sibling"), flaky))
        .build();
    let _host = start(
        world
            .builder(&[&workflow], no_polling())
            .event_sink(sink.clone()),
    )
    .await;
    let id = world.create(1).await;
    let redrive = async |from| {
        world.wait(id).await;
        world.client().redrive(id, from).await.unwrap();
        (
            world.wait(id).await.status,
            [&first, &sibling, &step, &tries].map(Calls::get),
        )
    };

    assert_eq!(
        redrive(RedriveFrom::Failure).await,
        (RunStatus::Failed, [1, 1, 1, 2])
    );
    assert_eq!(
        redrive(RedriveFrom::Failure).await,
        (RunStatus::Completed, [1, 1, 1, 3])
    );
    assert!(matches!(
        world.client().redrive(id, RedriveFrom::Failure).await,
        Err(Error::Conflict(_))
    ));
    assert_eq!(
        redrive(RedriveFrom::Stage("flaky".into())).await,
        (RunStatus::Completed, [1, 1, 2, 4])
    );
    assert_eq!(
        redrive(RedriveFrom::Start).await,
        (RunStatus::Completed, [2, 2, 3, 5])
    );

    assert_eq!(
        (world.output(id).await, world.get(id).await.total_tokens),
        (json!({"sibling": 1, "flaky": 1}), 5)
    );
    assert_eq!(world.client().attempts(id).await.unwrap().len(), 6);
    sink.gets(3, "workflow.completed").await;
    sink.assert_in_order();
}

#[tokio::test]
async fn an_attempt_from_before_a_cancel_and_redrive_cannot_touch_the_reopened_stage() {
    let (world, gate) = (World::new().await, Gate::new());
    let _host = world.host(&chain([gate.stage("a")]), no_polling()).await;
    let id = world.create(0).await;
    gate.entered.reach(1).await;
    assert!(matches!(
        world.client().redrive(id, RedriveFrom::Start).await,
        Err(Error::Conflict(hostpool::Conflict::RunOpen { .. }))
    ));
    world.client().cancel(id, None).await.unwrap();
    world
        .client()
        .redrive(id, RedriveFrom::Failure)
        .await
        .unwrap();
    gate.aborted.reach(1).await;
    gate.entered.reach(2).await;
    gate.let_through(1);
    assert_eq!((world.output(id).await, gate.entered.get()), (json!(0), 2));
}

#[tokio::test]
async fn open_runs_move_together_with_their_steps_or_not_at_all() {
    let (world, asked) = (World::new().await, Calls::default());
    let approve = || {
        let asked = asked.clone();
        stage("approve", move |_, context| {
            let asked = asked.clone();
            async move {
                context.step("ask", || async { Ok(asked.add()) }).await?;
                context.signal("go", None).await
            }
        })
    };
    let v1 = labelled("1", [pass("fetch"), approve()]);
    let text = Stage::new("fetch", async |input: Value, _: Context| {
        Ok(input.to_string())
    });
    let length = Stage::new("length", async |text: String, _: Context| {
        Ok(json!(text.len()))
    });
    let v2 = Workflow::builder::<Value>("w")
        .version("2")
        .pipe(text)
        .pipe(length)
        .pipe(approve())
        .build();
    let _host = start(world.builder(&[&v2, &v1], no_polling())).await;
    let mut ids = vec![];
    for input in [json!("small"), json!("x".repeat(100_000)), json!(7)] {
        ids.push(world.create_run(NewRun::new("w", input)).await);
        world.suspended(ids[ids.len() - 1], 1).await;
    }
    let all = || RunSelection::Version {
        workflow: "w".into(),
        version: "1".into(),
    };

    let refused = world.client().move_runs(all(), "2", false).await.unwrap();
    assert!(
        !refused.moved
            && refused.misfits[0].run_id == ids[2]
            && refused.misfits[0].reason.contains("output of stage fetch"),
        "{refused:?}"
    );
    world.client().cancel(ids[2], None).await.unwrap();
    let dry = world.client().move_runs(all(), "2", true).await.unwrap();
    assert_eq!(
        (
            dry.moved,
            dry.fit.len(),
            world.get(ids[0]).await.version.as_str()
        ),
        (false, 2, "1")
    );
    assert!(
        world
            .client()
            .move_runs(all(), "2", false)
            .await
            .unwrap()
            .moved
    );

    for (id, length) in [(ids[0], "5"), (ids[1], "100000")] {
        world.client().signal(id, "go", "yes").await.unwrap();
        assert_eq!(
            (world.output(id).await, world.get(id).await.version.as_str()),
            (json!("yes"), "2")
        );
        assert_eq!(
            world
                .client()
                .stage_output(id, "length")
                .await
                .unwrap()
                .unwrap()
                .as_str(),
            length
        );
    }
    assert_eq!(asked.get(), 3);
}
