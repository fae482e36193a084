//! `undo` and `finally`.

use std::time::Duration;

use hostpool::client::RedriveFrom;
use hostpool::{Retry, RunEnd, Stage, StageError, StageStatus};
use serde_json::json;

use super::*;

/// Two stages that can be undone, then `last`, and a `finally` stage that adds how the run ends.
fn saga(trail: &Trail, last: AnyStage) -> Workflow {
    let ends = trail.clone();
    let notify = Stage::new("notify", move |end: RunEnd, _| {
        let code = end.error.map(|error| error.code).unwrap_or_default();
        ends.add(format!("{} {code} {}", end.status, end.input));
        std::future::ready(Ok("ignored"))
    });
    Workflow::builder("w")
        .pipe(trail.stage("reserve").undo(trail.stage("release")))
        .pipe(trail.stage("charge").undo(trail.stage("refund")))
        .pipe(last.undo(trail.stage("recall")))
        .finally(notify)
        .build()
}

fn undone(end: &str) -> [&str; 5] {
    ["reserve", "charge", "refund", "release", end]
}

/// A stage that fails for good in its first execution.
fn fails_once(id: &str) -> AnyStage {
    let tries = Calls::default();
    stage(id, move |input, _| {
        std::future::ready(if tries.add() == 1 {
            Err(StageError::permanent("no"))
        } else {
            Ok(input)
        })
    })
}

#[tokio::test]
async fn a_failure_undoes_the_completed_stages_in_reverse_and_a_success_none() {
    let (world, trail) = (World::new().await, Trail::default());
    let _host = world
        .host(&saga(&trail, fails_once("ship")), no_polling())
        .await;

    let run = world.wait(world.create(1).await).await;
    assert_eq!(end_of(&run), "STAGE_FAILED: no");
    assert_eq!(trail.take(), undone("FAILED STAGE_FAILED 1"));
    assert_eq!(run.stages[1].status, StageStatus::Undone);

    assert_eq!(world.output(world.create(2).await).await, 2);
    assert_eq!(trail.take(), ["reserve", "charge", "COMPLETED  2"]);
}

#[tokio::test]
async fn a_cancellation_cleans_up_and_only_force_does_not() {
    let (world, trail, gate) = (World::new().await, Trail::default(), Gate::new());
    let _host = world
        .host(&saga(&trail, gate.stage("ship")), no_polling())
        .await;

    let id = world.create(1).await;
    gate.entered.reach(1).await;
    world.client().cancel(id, None).await.unwrap();
    assert_eq!(world.status(id).await, RunStatus::Cancelled);
    assert_eq!(trail.take(), undone("CANCELLED CANCELLED 1"));

    let id = world.create(2).await;
    gate.entered.reach(2).await;
    world.client().force_cancel(id, None).await.unwrap();
    assert_eq!(world.get(id).await.status, RunStatus::Cancelled);
    assert_eq!(trail.take(), ["reserve", "charge"]);
}

#[tokio::test]
async fn a_timeout_the_cap_and_a_crash_loop_clean_up_with_time_of_their_own() {
    for code in ["TIMEOUT", "LEASE_ABSOLUTE_CAP", "CRASH_LOOP"] {
        let (world, trail, gate) = (World::new().await, Trail::default(), Gate::new());
        let mut ship = gate.stage("ship").retry(Retry::attempts(1));
        if code == "TIMEOUT" {
            ship = ship.timeout(Duration::from_millis(1));
        }
        let _host = world.host(&saga(&trail, ship), brisk()).await;
        let id = world.create(1).await;
        gate.entered.reach(1).await;
        match code {
            "LEASE_ABSOLUTE_CAP" => {
                world
                    .sql("UPDATE job SET cap_at = clock(), writes = writes + 1")
                    .await
            }
            "CRASH_LOOP" => {
                world
                    .sql("UPDATE job SET losses = 4, lease_until = clock(), token = 0")
                    .await
            }
            _ => {}
        }

        assert!(world.error(id).await.starts_with(code));
        assert_eq!(trail.take(), undone(&format!("FAILED {code} 1")));
    }
}

#[tokio::test]
async fn a_cleanup_that_fails_for_good_shows_stops_no_other_and_can_be_redriven() {
    let (world, trail, sink) = (World::new().await, Trail::default(), Recorder::default());
    let workflow = chain([
        trail.stage("reserve").undo(trail.stage("release")),
        trail.stage("charge").undo(fails_once("refund")),
        fails_once("ship"),
    ]);
    let _host = start(
        world
            .builder(&[&workflow], no_polling())
            .event_sink(sink.clone()),
    )
    .await;
    let id = world.create(1).await;
    let refund = async || {
        let mut stages = world.wait(id).await.stages.into_iter();
        stages
            .find(|stage| stage.stage_id == "refund")
            .unwrap()
            .status
    };
    assert_eq!(refund().await, StageStatus::Failed);
    assert_eq!(trail.take(), ["reserve", "charge", "release"]);
    sink.gets(1, "workflow.failed").await;
    let event = serde_json::to_value(sink.events().pop()).unwrap();
    assert_eq!(event["data"]["failedCleanups"], json!(["refund"]));

    world
        .client()
        .redrive(id, RedriveFrom::Cleanup)
        .await
        .unwrap();

    assert_eq!(refund().await, StageStatus::Completed);
    assert_eq!(world.error(id).await, "STAGE_FAILED: no");
    assert!(trail.take().is_empty());
}

#[tokio::test]
async fn an_undone_stage_runs_again_in_a_redrive_with_a_new_key() {
    let (world, keys, refunds) = (World::new().await, Trail::default(), Trail::default());
    let (charged, refunded) = (keys.clone(), refunds.clone());
    let charge = stage("charge", move |_, context| {
        let keys = charged.clone();
        async move {
            let key = context.idempotency_key("card");
            context
                .step("card", || async { Ok((keys.add(&key), key).1.into()) })
                .await
        }
    });
    let refund = stage("refund", move |receipt, _| {
        refunded.add(receipt.as_str().unwrap());
        std::future::ready(Ok(receipt))
    });
    let _host = world
        .host(
            &chain([charge.undo(refund), fails_once("ship")]),
            no_polling(),
        )
        .await;
    let id = world.create(()).await;
    world.error(id).await;

    world
        .client()
        .redrive(id, RedriveFrom::Failure)
        .await
        .unwrap();

    let (output, keys) = (world.output(id).await, keys.take());
    assert_ne!(keys[0], keys[1]);
    assert_eq!(
        (output, refunds.take()),
        (json!(keys[1]), vec![keys[0].clone()])
    );
}

#[tokio::test]
async fn a_parent_cleans_up_after_its_children_have_and_through_a_restart() {
    let (world, trail, gate) = (World::new().await, Trail::default(), Gate::new());
    let calls = stage("b", async |_, context| {
        context.call("call", "child", ()).await
    });
    let parent = chain([pass("a").undo(trail.stage("parent's")), calls]);
    let child = Workflow::builder("child")
        .pipe(pass("a").undo(trail.stage("child's")))
        .pipe(pass("b").undo(gate.stage("slow")))
        .pipe(stage("c", async |_, context| {
            context.signal("go", None).await
        }))
        .build();
    let hurried = HostOptions {
        shutdown_timeout: ms(0),
        ..no_polling()
    };
    let host = world.serve(&[&parent, &child], hurried).await;
    let id = world.create(()).await;
    world.suspended(world.only_child(id).await, 2).await;

    world.client().cancel(id, None).await.unwrap();
    gate.entered.reach(1).await;
    until("the parent to wait", async || {
        world.count("job WHERE state = 'waiting'").await == 1
    })
    .await;
    host.stop().await;
    assert!(world.client().cancel(id, None).await.is_ok());
    gate.let_through(1);
    let _host = world.serve(&[&parent, &child], no_polling()).await;

    assert_eq!(world.status(id).await, RunStatus::Cancelled);
    assert_eq!(trail.take(), ["child's", "parent's"]);
}

#[tokio::test]
async fn a_parallel_group_undoes_only_its_stages_that_completed() {
    let (world, trail) = (World::new().await, Trail::default());
    let stages = vec![
        pass("hotel").undo(trail.stage("cancel-hotel")),
        fails_once("flight").undo(trail.stage("cancel-flight")),
        pass("car").undo(trail.stage("cancel-car")),
    ];
    let _host = world
        .host(
            &Workflow::builder("w").parallel(stages).build(),
            no_polling(),
        )
        .await;

    assert_eq!(
        world.status(world.create(()).await).await,
        RunStatus::Failed
    );
    assert_eq!(trail.take(), ["cancel-car", "cancel-hotel"]);
}
