//! Sending and receiving.

use hostpool::{Error, Message, NewRun};
use serde_json::json;

use super::*;

/// A stage that receives numbers on `numbers` until one is 0.
fn collector(id: &str) -> AnyStage {
    stage(id, async |_, context| {
        let mut numbers = vec![];
        loop {
            let name = format!("number-{}", numbers.len());
            match context.receive::<u32>(&name, "numbers", None).await? {
                0 => return Ok(numbers.into()),
                number => numbers.push(number),
            }
        }
    })
}

async fn send(world: &World, id: RunId, payload: impl serde::Serialize) {
    world
        .client()
        .send(id, Message::new("numbers", payload))
        .await
        .unwrap();
}

#[tokio::test]
async fn messages_are_taken_in_order_and_once_through_restarts() {
    let world = World::new().await;
    let workflow = chain([collector("a")]);
    world.register(&workflow).await;
    let id = world.create(()).await;
    send(&world, id, 1).await;
    send(&world, id, "no number").await;
    world
        .client()
        .send(id, Message::new("other", 9))
        .await
        .unwrap();

    for round in 0..4 {
        let host = world.host(&workflow, no_polling()).await;
        for number in 2..27 {
            send(&world, id, round * 25 + number).await;
        }
        host.stop().await;
    }
    send(&world, id, 0).await;
    let _host = world.host(&workflow, no_polling()).await;

    assert_eq!(world.output(id).await, json!((1..102).collect::<Vec<_>>()));
    let kept = world.client().messages(id, 0, 3).await.unwrap();
    assert_eq!(kept[0].taken_by.as_deref(), Some("a/number-0"));
    assert!(kept[1].is_dropped && kept[2].taken_by.is_none());
    let late = world.client().send(id, Message::new("numbers", 1)).await;
    assert!(matches!(late, Err(Error::Conflict(_))), "{late:?}");
}

#[tokio::test]
async fn parallel_stages_share_a_channel_and_no_message_goes_to_both() {
    let world = World::new().await;
    let workflow = Workflow::builder("w")
        .parallel(vec![collector("a"), collector("b")])
        .build();
    let _host = world.host(&workflow, no_polling()).await;
    let id = world.create(()).await;
    for number in (1..=60).chain([0, 0]) {
        send(&world, id, number).await;
    }

    let output = world.output(id).await;
    let of = |stage: &str| serde_json::from_value::<Vec<u32>>(output[stage].clone()).unwrap();
    assert!(of("a").is_sorted() && of("b").is_sorted());
    let mut all = [of("a"), of("b")].concat();
    all.sort();
    assert_eq!(all, (1..=60).collect::<Vec<_>>());
}

#[tokio::test]
async fn senders_that_race_and_repeat_make_one_run_and_one_message_for_each_key() {
    let world = World::new().await;
    let _host = world.host(&chain([collector("a")]), no_polling()).await;
    let send = async |input: u32, number: u32| {
        let run = NewRun::new("w", input).idempotency_key("ticket");
        let message = Message::new("numbers", number).idempotency_key(number.to_string());
        world.client().send_or_create(run, message).await.unwrap()
    };

    let sent = futures::future::join_all((0..24).map(|sender| send(sender, 1 + sender % 3))).await;
    assert_eq!(sent.iter().filter(|sent| sent.is_new).count(), 3);
    let id = send(0, 0).await.run_id;

    assert_eq!(world.output(id).await.as_array().unwrap().len(), 3);
    assert_eq!(world.count("run").await, 1);
    assert!(
        !send(0, 0).await.is_new,
        "a repeat is answered after the run's end"
    );
    let other = Message::new("numbers", 5).idempotency_key("1");
    assert!(matches!(
        world.client().send(id, other).await,
        Err(Error::IdempotencyConflict(_))
    ));
}

#[tokio::test]
async fn a_message_after_the_timeout_is_left_for_the_next_step_however_late_the_worker_is() {
    let world = World::new().await;
    let workflow = single("w", async |_, context| {
        let first = context.receive::<u32>("first", "numbers", HOUR).await.ok();
        let second = context.receive::<u32>("second", "numbers", None).await?;
        Ok(json!([first, second]))
    });
    let host = world.host(&workflow, no_polling()).await;
    let (punctual, late) = (world.create(()).await, world.create(()).await);
    world.suspended(punctual, 0).await;
    world.suspended(late, 0).await;
    host.stop().await;

    send(&world, punctual, 1).await;
    world.advance(2 * HOUR).await;
    send(&world, punctual, 2).await;
    send(&world, late, 2).await;
    let _host = world.host(&workflow, no_polling()).await;

    assert_eq!(world.output(punctual).await, json!([1, 2]));
    assert_eq!(world.output(late).await, json!([null, 2]));
}
