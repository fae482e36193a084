//! Stages with many steps, which wait in memory instead of being replayed.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use hostpool::{Message, Retry};

use super::*;

/// Takes 1,000 steps, which lets it wait in memory for 20 s.
async fn grow_long(context: &Context) -> StageResult<()> {
    let names: Vec<_> = (0..1000).map(|index| format!("early-{index}")).collect();
    let steps = names
        .iter()
        .map(|name| context.step(name, || async { Ok(()) }));
    futures::future::try_join_all(steps).await.map(drop)
}

#[tokio::test]
async fn long_loops_are_not_replayed_at_each_turn_and_keep_to_the_slots() {
    static AT_WORK: AtomicUsize = AtomicUsize::new(0);
    async fn work() -> StageResult<()> {
        assert_eq!(AT_WORK.fetch_add(1, SeqCst), 0, "there is one slot");
        tokio::time::sleep(Duration::from_millis(1)).await;
        AT_WORK.fetch_sub(1, SeqCst);
        Ok(())
    }
    let (world, executions) = (World::new().await, Calls::default());
    let counted = executions.clone();
    let agent = stage("a", move |_, context| {
        counted.add();
        async move {
            grow_long(&context).await?;
            let mut sum = 0;
            for turn in 0..40 {
                context.step(&format!("think-{turn}"), work).await?;
                sum += context
                    .call::<u32>(&format!("tool-{turn}"), "child", turn)
                    .await?;
            }
            Ok(sum.into())
        }
    });
    let tool = stage("a", async |input, _| work().await.map(|()| input));
    let (agent, tool) = (
        agent.retry(Retry::attempts(1)),
        tool.retry(Retry::attempts(1)),
    );
    let one_slot = HostOptions {
        concurrency: Some(1),
        ..no_polling()
    };
    let _host = world
        .serve(&[&chain([agent]), &of_stage("child", tool)], one_slot)
        .await;

    for id in world.create_many(3).await {
        assert_eq!(world.output(id).await, 780);
    }
    // An execution that has lasted a minute is suspended, which a slow machine may see.
    assert!(executions.get() <= 6, "{}", executions.get());
}

#[tokio::test]
async fn a_stage_that_waits_in_memory_is_suspended_by_a_stop_and_ended_by_a_cancellation() {
    let (world, waiting) = (World::new().await, Calls::default());
    let counted = waiting.clone();
    let workflow = single("w", move |_, context| {
        let waiting = counted.clone();
        async move {
            grow_long(&context).await?;
            waiting.add();
            context.receive("next", "chat", None).await
        }
    });
    let host = world.host(&workflow, no_polling()).await;
    let (stopped, cancelled) = (world.create(()).await, world.create(()).await);
    waiting.reach(2).await;
    until("free slots", async || host.stats().running_jobs == 0).await;
    assert_eq!(world.count("job WHERE state = 'running'").await, 2);

    world.client().cancel(cancelled, None).await.unwrap();
    host.stop().await;

    assert_eq!(
        world
            .count("job WHERE state = 'waiting' AND NOT interrupted")
            .await,
        1
    );
    world
        .client()
        .send(stopped, Message::new("chat", "hello"))
        .await
        .unwrap();
    let _host = world.host(&workflow, no_polling()).await;
    assert_eq!(world.output(stopped).await, "hello");
}
