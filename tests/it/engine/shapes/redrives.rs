//! Redriving and moving parents and children.

use hostpool::StageError;
use hostpool::client::{RedriveFrom, RunSelection};
use serde_json::json;

use super::*;

/// The workflow `child`, which fails for the input `flaky` in its first `failures` executions.
fn flaky_child(trail: &Trail, failures: usize) -> Workflow {
    let (trail, tries) = (trail.clone(), Calls::default());
    single("child", move |input, _| {
        trail.add(input.as_str().unwrap());
        let fails = input == "flaky" && tries.add() <= failures;
        std::future::ready(if fails {
            Err(StageError::permanent("no"))
        } else {
            Ok(input)
        })
    })
}

async fn redrive(world: &World, id: RunId) {
    world
        .client()
        .redrive(id, RedriveFrom::Failure)
        .await
        .unwrap();
}

#[tokio::test]
async fn a_redrive_keeps_finished_children_and_redrives_the_others() {
    let (world, trail) = (World::new().await, Trail::default());
    let _host = world
        .serve(&[&mapper(Some(1)), &flaky_child(&trail, 2)], no_polling())
        .await;
    let id = world.create(["first", "flaky", "last"]).await;
    assert_eq!(world.status(id).await, RunStatus::Failed);
    assert_eq!(trail.take(), ["first", "flaky"]);

    redrive(&world, id).await;
    assert_eq!(world.status(id).await, RunStatus::Failed);
    redrive(&world, id).await;

    assert_eq!(world.output(id).await, json!(["first", "flaky", "last"]));
    assert_eq!(trail.take(), ["flaky", "flaky", "last"]);
    assert_eq!(world.count("run").await, 4);
}

#[tokio::test]
async fn a_redriven_child_keeps_its_parent_whose_redrive_reads_its_present_state() {
    let (world, trail) = (World::new().await, Trail::default());
    let _host = world
        .serve(&[&caller(), &flaky_child(&trail, 1)], no_polling())
        .await;
    let id = world.create("flaky").await;
    assert_eq!(world.status(id).await, RunStatus::Failed);
    let child = world.only_child(id).await;

    redrive(&world, child).await;
    assert_eq!(world.wait(child).await.parent_run_id, Some(id));
    redrive(&world, id).await;

    assert_eq!(world.output(id).await, "flaky");
    assert_eq!(trail.take().len(), 2);
}

#[tokio::test]
async fn a_child_that_is_redriven_while_its_parent_waits_counts_with_its_new_end() {
    let (world, trail) = (World::new().await, Trail::default());
    let parent = single("w", async |_, context| {
        let ends = context
            .map_results::<Value>("map", "child", 0..2, None)
            .await?;
        Ok(ends.iter().map(Result::is_ok).collect())
    });
    let child = Workflow::builder("child")
        .pipe(trail.stage("a"))
        .pipe(stage("b", async |_, context| {
            context.signal("go", None).await
        }))
        .build();
    let _host = world.serve(&[&parent, &child], no_polling()).await;
    let id = world.create(()).await;
    let children = world.children(id, 2).await;
    world
        .client()
        .cancel(children[0].run_id, None)
        .await
        .unwrap();

    redrive(&world, children[0].run_id).await;
    world.signal(children[1].run_id, "").await;
    world.wait(children[1].run_id).await;
    world.signal(children[0].run_id, "").await;

    assert_eq!(world.output(id).await, json!([true, true]));
}

#[tokio::test]
async fn a_cancelled_tree_is_redriven_whole_or_made_anew_from_the_start() {
    let world = World::new().await;
    let _host = world
        .serve(&[&mapper(None), &signalled_child()], no_polling())
        .await;
    for (from, runs) in [(RedriveFrom::Failure, 2), (RedriveFrom::Start, 4)] {
        let id = world.create([0; 2]).await;
        world.suspended(id, 0).await;
        world.client().cancel(id, None).await.unwrap();

        world.client().redrive(id, from).await.unwrap();

        until("open children", async || {
            world.count("job WHERE state = 'waiting'").await == 3
        })
        .await;
        for child in &world.children(id, runs).await[runs - 2..] {
            world.signal(child.run_id, "again").await;
        }
        assert_eq!(world.output(id).await, json!(["again", "again"]));
    }
}

#[tokio::test]
async fn a_moved_parent_keeps_its_children_and_reads_a_moved_child() {
    let world = World::new().await;
    let calls = || {
        stage("a", async |input, context| {
            context.call("call", "child", input).await
        })
    };
    let waits = || stage("a", async |_, context| context.signal("go", None).await);
    let first = labelled("1", [calls()]);
    let old_child = Workflow::builder("child")
        .version("1")
        .pipe(waits())
        .build();
    let old = world.serve(&[&first, &old_child], no_polling()).await;
    let id = world.create(()).await;
    let child = world.only_child(id).await;
    world.suspended(id, 0).await;
    old.stop().await;

    let second = Workflow::builder("w")
        .version("2")
        .parallel(vec![pass("new"), calls()])
        .build();
    let new_child = Workflow::builder("child")
        .version("2")
        .pipe(waits())
        .parallel(vec![pass("x"), pass("y")])
        .build();
    let _new = world.serve(&[&second, &new_child], no_polling()).await;
    for run in [id, child] {
        let report = world
            .client()
            .move_runs(RunSelection::Run(run), "2", false)
            .await
            .unwrap();
        assert!(report.moved, "{report:?}");
    }
    world.signal(child, "hi").await;

    assert_eq!(
        world.output(id).await,
        json!({"new": null, "a": {"x": "hi", "y": "hi"}})
    );
    assert_eq!(world.count("run").await, 2);
}
