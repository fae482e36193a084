//! Calls, maps and detached children.

use std::time::Duration;

use hostpool::client::Purge;
use hostpool::testing::{TestKit, stand_in};
use hostpool::{NewRun, Retry, StageError, WaitReason};
use serde_json::json;

use super::*;

#[tokio::test]
async fn a_child_is_made_once_inherits_and_adds_its_cost_while_its_parent_has_no_slot() {
    let world = World::new().await;
    let parent = stage("a", async |input, context| {
        let output = context.call("call", "child", input).await?;
        match context.attempt() {
            1 => Err(StageError::new("once")),
            _ => Ok(output),
        }
    });
    let parent = chain([parent.retry(Retry::attempts(2).delay(Duration::ZERO))]);
    let child = single("child", async |input, context| {
        context.add_cost(1.5);
        Ok(json!([input, context.labels().await?]))
    });
    let one_slot = HostOptions {
        concurrency: Some(1),
        ..no_polling()
    };
    let _host = world.serve(&[&parent, &child], one_slot).await;

    let id = world
        .create_run(NewRun::new("w", 7).label("tenant", "acme").priority(8))
        .await;

    assert_eq!(world.output(id).await, json!([7, {"tenant": "acme"}]));
    assert_eq!(world.get(id).await.total_cost, 1.5);
    assert_eq!(world.children(id, 1).await[0].priority, 8);
}

#[tokio::test]
async fn a_map_keeps_its_order_and_its_limit_and_wakes_its_parent_once() {
    let (world, gate, executions) = (World::new().await, Gate::new(), Calls::default());
    let counted = executions.clone();
    let parent = single("w", move |_, context| {
        counted.add();
        async move { Ok(context.map::<u32>("map", "child", 0..40, 3).await?.into()) }
    });
    let child = of_stage("child", gate.stage("a"));
    let _host = world.serve(&[&parent, &child], no_polling()).await;
    let id = world.create(()).await;

    gate.entered.reach(3).await;
    world.suspended(id, 0).await;
    let counts = world.client().children(id).await.unwrap().remove(0);
    assert_eq!(
        (counts.open, counts.waiting, gate.entered.get()),
        (3, 37, 3)
    );
    let reason = async |id| world.get(id).await.waiting_for.unwrap().reason;
    assert_eq!(reason(id).await, WaitReason::Children);
    assert_eq!(
        reason(world.children(id, 40).await[39].run_id).await,
        WaitReason::Limit
    );

    gate.let_through(40);
    assert_eq!(world.output(id).await, json!((0..40).collect::<Vec<_>>()));
    assert_eq!(executions.get(), 2);
}

#[tokio::test]
async fn a_map_gives_nothing_for_nothing_and_reads_many_or_large_outputs() {
    let world = World::new().await;
    let child = single("child", async |size, _| {
        Ok("x".repeat(size.as_u64().unwrap() as usize).into())
    });
    let _host = world.serve(&[&mapper(None), &child], no_polling()).await;

    for sizes in [vec![], vec![1; 4500], vec![3, 2_000_000, 60_000, 70_000, 0]] {
        let outputs = world.output(world.create(&sizes).await).await;
        let outputs: Vec<String> = serde_json::from_value(outputs).unwrap();
        assert_eq!(outputs.iter().map(String::len).collect::<Vec<_>>(), sizes);
    }
    let error = world.error(world.create([17 << 20; 2]).await).await;
    assert!(
        error.contains("the sum of the outputs of map is larger than the limit of 32 MiB"),
        "{error}"
    );
}

#[tokio::test]
async fn the_first_failure_cancels_the_rest_unless_the_map_continues() {
    let (world, sink) = (World::new().await, Recorder::default());
    let tolerant = single("tolerant", async |_, context| {
        let ends = context
            .map_results::<Value>("map", "child", 0..3, None)
            .await?;
        Ok(ends
            .into_iter()
            .map(|end| end.unwrap_or_else(|error| error.failure().code.clone().into()))
            .collect())
    });
    let workflows = [&mapper(Some(2)), &tolerant, &signalled_child()];
    let _host = start(
        world
            .builder(&workflows, no_polling())
            .event_sink(sink.clone()),
    )
    .await;

    let id = world
        .create_run(NewRun::new("w", [0; 5]).idempotency_key("order-1"))
        .await;
    let children = world.children(id, 5).await;
    let culprit = children[1].run_id;
    world.signal(culprit, "fail").await;
    assert_eq!(
        world.error(id).await,
        format!("STAGE_FAILED: child run {culprit} of child failed: told to")
    );
    let counts = world.client().children(id).await.unwrap().remove(0);
    assert_eq!((counts.failed, counts.cancelled), (1, 4));
    sink.gets(2, "workflow.failed").await;
    let failed = |run_id| {
        let mut events = sink.events().into_iter();
        let event =
            events.find(|event| event.run_id() == run_id && event.name() == "workflow.failed");
        serde_json::to_value(event).unwrap()
    };
    assert_eq!(failed(id)["data"]["stageId"], "a");
    assert_eq!(failed(id)["data"]["idempotencyKey"], "order-1");
    assert_eq!(failed(culprit)["data"]["parentRunId"], json!(id));

    let id = world.create_run(NewRun::new("tolerant", ())).await;
    let children = world.children(id, 3).await;
    world.signal(children[0].run_id, "fail").await;
    world
        .client()
        .cancel(children[1].run_id, None)
        .await
        .unwrap();
    world.signal(children[2].run_id, "fine").await;
    assert_eq!(
        world.output(id).await,
        json!(["STAGE_FAILED", "CANCELLED", "fine"])
    );
}

#[tokio::test]
async fn cancelling_reaches_every_descendant_but_the_detached() {
    let world = World::new().await;
    let parent = single("w", async |_, context| {
        context.start("detached", "child", ()).await?;
        Ok(context
            .map::<Value>("map", "middle", 0..20, 15)
            .await?
            .into())
    });
    let middle = single("middle", async |_, context| {
        Ok(context
            .map::<Value>("map", "child", 0..10, None)
            .await?
            .into())
    });
    let _host = world
        .serve(&[&parent, &middle, &signalled_child()], no_polling())
        .await;
    let id = world.create(()).await;
    until("the tree", async || world.count("run").await == 172).await;

    world.client().cancel(id, None).await.unwrap();

    until("the tree to end", async || {
        world.count("result WHERE status = 'CANCELLED'").await == 171
    })
    .await;
    let detached = world.children(id, 21).await[0].run_id;
    world.signal(detached, "on").await;
    assert_eq!(world.output(detached).await, "on");
}

#[tokio::test]
async fn cancelling_needs_no_worker() {
    let world = World::new().await;
    world.register(&signalled_child()).await;
    let host = world.host(&mapper(None), no_polling()).await;
    let id = world.create([0; 30]).await;
    world.suspended(id, 0).await;
    host.stop().await;

    world.client().cancel(id, None).await.unwrap();

    assert_eq!(world.count("job").await, 0);
}

#[tokio::test]
async fn a_child_gets_the_version_of_its_parents_host_or_else_the_route() {
    let world = World::new().await;
    let child = |version: &'static str| {
        let tell = stage("a", move |_, _| std::future::ready(Ok(version.into())));
        Workflow::builder("child")
            .version(version)
            .pipe(tell)
            .build()
    };
    let old = world.serve(&[&caller(), &child("1")], no_polling()).await;
    let _new = world.host(&child("2"), no_polling()).await;
    assert_eq!(
        world
            .output(world.create_run(NewRun::new("child", ())).await)
            .await,
        "2"
    );

    assert_eq!(world.output(world.create(()).await).await, "1");
    old.stop().await;
    let _alone = world.host(&caller(), no_polling()).await;
    assert_eq!(world.output(world.create(()).await).await, "2");
}

#[tokio::test]
async fn mistakes_get_a_clear_error() {
    let parent = single("w", async |input, context| match input.as_str().unwrap() {
        "unknown" => context.call("call", "tiped", ()).await,
        "unfit" => context.call("call", "typed", "seven").await,
        "endless" => context.call("call", "w", "endless").await,
        "wide" => Ok(context
            .map::<Value>("map", "typed", 0.., None)
            .await?
            .into()),
        _ => Ok(context.map::<Value>("map", "typed", 0..2, 0).await?.into()),
    });
    let typed = stand_in("typed", |number: u32| Ok(number));
    let kit = TestKit::start(registry(&[&parent, &typed])).await.unwrap();

    for (input, cause) in [
        ("unknown", "did you mean typed"),
        ("unfit", "the input does not fit typed@"),
        ("endless", "more than 100 ancestors"),
        ("wide", "at most 200000 items"),
        ("none at once", "at least 1 child"),
    ] {
        let run = kit.run(NewRun::new("w", input)).await.unwrap();
        let error = run.error.as_ref().unwrap().to_string();
        assert!(
            error.contains(cause) && error.len() < 300,
            "{input}: {error}"
        );
    }
}

#[tokio::test]
async fn a_run_never_waits_for_a_place_that_its_ancestor_holds() {
    let world = World::new().await;
    let countdown = stage("a", async |left, context| match left.as_u64().unwrap() {
        0 => Ok("done".into()),
        left => context.call("call", "w", left - 1).await,
    });
    let workflow = Workflow::builder("w")
        .max_concurrent_runs(1)
        .pipe(countdown)
        .build();
    let _host = world.host(&workflow, no_polling()).await;

    for id in [world.create(3).await, world.create(2).await] {
        assert_eq!(world.output(id).await, "done");
    }
}

#[tokio::test]
async fn retention_spares_a_child_until_its_parent_has_read_it() {
    let world = World::new().await;
    let _host = world
        .serve(&[&mapper(None), &signalled_child()], no_polling())
        .await;
    let purge = async || {
        world
            .client()
            .purge(&Purge::older_than(Duration::ZERO), |_| ())
            .await
            .unwrap()
    };
    let id = world.create([0; 2]).await;
    let children = world.children(id, 2).await;
    world.signal(children[0].run_id, "first").await;
    world.wait(children[0].run_id).await;

    assert_eq!(purge().await, 0);
    world.signal(children[1].run_id, "second").await;
    assert_eq!(world.output(id).await, json!(["first", "second"]));
    until("the purge of all", async || {
        (purge().await, world.count("run").await).1 == 0
    })
    .await;
    assert_eq!(
        world.count("child").await + world.count("child_set").await,
        0
    );
}

#[tokio::test]
async fn the_test_kit_skips_a_childs_waits_or_stands_in_for_it() {
    let slow = single("child", async |_, context| {
        context.sleep("nap", 24 * HOUR).await?;
        Ok("real".into())
    });
    let fake = stand_in("child", |number: u32| Ok(number * 2));
    for (workflows, output) in [
        (vec![&slow], r#"["real","real"]"#),
        (vec![&slow, &fake], "[2,4]"),
    ] {
        let kit = TestKit::start(registry(&workflows).with(mapper(Some(1))))
            .await
            .unwrap();
        assert_eq!(
            end_of(&kit.run(NewRun::new("w", [1, 2])).await.unwrap()),
            output
        );
    }
}
