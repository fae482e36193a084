//! The first of several steps.

use hostpool::testing::TestKit;
use hostpool::{Message, NewRun, StageError};
use serde_json::json;

use super::*;

/// Races a message, a signal, a child and an hour, and gives the winner with the next message.
fn four_way() -> Workflow {
    single("w", async |_, context| {
        let winner: Value = context
            .race("first")
            .or("hour", async {
                context.sleep("hour", HOUR).await.map(|()| "hour".into())
            })
            .or("message", context.receive("message", "chat", None))
            .or("signal", context.signal("go", None))
            .or("child", context.call("child", "child", ()))
            .await?;
        let next: Value = context.receive("next", "chat", None).await?;
        Ok(json!([winner, next]))
    })
}

async fn chat(world: &World, id: RunId, text: &str) {
    world
        .client()
        .send(id, Message::new("chat", text))
        .await
        .unwrap();
}

#[tokio::test]
async fn what_happened_first_wins_however_late_the_worker_looks() {
    let world = World::new().await;
    let _children = world.host(&signalled_child(), no_polling()).await;
    let all = ["hour", "message", "signal", "child"];
    for first in 0..all.len() {
        let host = world.host(&four_way(), no_polling()).await;
        let id = world.create(()).await;
        world.suspended(id, 0).await;
        host.stop().await;
        let child = world.only_child(id).await;

        for what in all.iter().cycle().skip(first).take(all.len()) {
            match *what {
                "hour" => world.advance(2 * HOUR).await,
                "message" => chat(&world, id, "message").await,
                "signal" => world.signal(id, "signal").await,
                _ => {
                    world.signal(child, "child").await;
                    world.wait(child).await;
                }
            }
        }
        chat(&world, id, "another").await;
        let host = world.host(&four_way(), no_polling()).await;

        let left = if all[first] == "message" {
            "another"
        } else {
            "message"
        };
        assert_eq!(world.output(id).await, json!([all[first], left]));
        host.stop().await;
    }
}

#[tokio::test]
async fn the_winner_is_remembered_and_the_losers_end() {
    let world = World::new().await;
    let _host = world
        .serve(&[&four_way(), &signalled_child()], no_polling())
        .await;
    let id = world.create(()).await;
    let child = world.only_child(id).await;

    world.signal(id, "signal").await;

    assert_eq!(world.status(child).await, RunStatus::Cancelled);
    assert_eq!(
        world.suspended(id, 0).await.wake_at,
        None,
        "the hour no longer counts"
    );
    world.advance(2 * HOUR).await;
    chat(&world, id, "later").await;
    assert_eq!(world.output(id).await, json!(["signal", "later"]));
    let steps = world.client().steps(id).await.unwrap();
    let lost = steps.iter().filter(|step| {
        step.error
            .as_ref()
            .is_some_and(|error| error.code == "LOST_RACE")
    });
    assert_eq!(lost.count(), 3);
}

#[tokio::test]
async fn a_message_that_does_not_fit_wins_nothing() {
    let world = World::new().await;
    let workflow = single("w", async |_, context| {
        let race = context
            .race("first")
            .or("number", context.receive::<u32>("number", "chat", None));
        Ok(race.or("signal", context.signal("go", None)).await?.into())
    });
    world.register(&workflow).await;
    let id = world.create(()).await;
    chat(&world, id, "no number").await;
    world.client().signal(id, "go", 7).await.unwrap();

    let _host = world.host(&workflow, no_polling()).await;

    assert_eq!(world.output(id).await, 7);
}

#[tokio::test]
async fn races_nest_and_work_or_a_failure_can_win() {
    let workflow = single("w", async |input, context| {
        let context = &context;
        let nap = |name: &'static str, hours| async move {
            context
                .sleep(name, hours * HOUR)
                .await
                .map(|()| Value::from(name))
        };
        let inner = async {
            context
                .race("inner")
                .or("three", nap("three", 3))
                .or("one", nap("one", 1))
                .await
        };
        let outer = context
            .race("outer")
            .or("two", nap("two", 2))
            .or("inner", inner);
        let winner = match input.as_str().unwrap() {
            "work" => {
                outer
                    .or("work", context.step("work", || async { Ok("work".into()) }))
                    .await?
            }
            "failure" => {
                outer
                    .or(
                        "work",
                        context.step("work", || async { Err(StageError::permanent("no")) }),
                    )
                    .await?
            }
            "stepless" => outer.or("now", async { Ok("now".into()) }).await?,
            "twice" => outer.or("two", nap("again", 1)).await?,
            _ => outer.await?,
        };
        nap("replay", 10).await?;
        Ok(winner)
    });
    let kit = TestKit::start(registry(&[&workflow])).await.unwrap();

    for (input, end) in [
        ("timers", r#""one""#),
        ("work", r#""work""#),
        ("failure", "STAGE_FAILED: no"),
        ("stepless", r#""now""#),
        (
            "twice",
            "INVALID_STEP: race outer needs branches, each with a label of its own",
        ),
    ] {
        assert_eq!(
            end_of(&kit.run(NewRun::new("w", input)).await.unwrap()),
            end
        );
    }
}
