//! `receive` and `race`.

use std::time::Duration;

use hostpool::{Message, RunStatus};

use super::{Embedded, awaits_something, end_of};
use crate::local::until;

const TWO_DAYS: Duration = Duration::from_secs(2 * 86_400);

#[tokio::test]
async fn each_receive_takes_the_next_message_of_its_channel() {
    let host = Embedded::of(
        "
id: w
stages:
  - {id: notes, receive: }
  - {id: second, receive: notes}
  - {id: third, receive: {channel: notes, timeout: 1d, default: none}}
  - {id: all, with: outputs}
",
    )
    .await;
    let (client, id) = (host.kit.client(), host.create().await);
    for (channel, text) in [("other", "x"), ("notes", "a"), ("notes", "b")] {
        client.send(id, Message::new(channel, text)).await.unwrap();
    }
    until("the third waits", async || {
        client.get(id).await.unwrap().stages[2].wake_at.is_some()
    })
    .await;
    host.kit.advance(TWO_DAYS).await.unwrap();
    let output = r#"{"notes":"a","second":"b","third":"none"}"#;
    assert_eq!(end_of(&host.wait(id).await), output);
}

#[tokio::test]
async fn a_race_gives_its_winner_by_id_and_cancels_a_child_that_loses() {
    let host = Embedded::of(
        "
id: w
stages:
  - id: first
    race:
      - {id: approve, signal: }
      - {id: note, receive: notes}
      - {id: robot, call: robot}
      - {id: too-late, sleep: 1d}
---
{id: robot, stages: [{id: decide, signal: }]}
",
    )
    .await;
    let client = host.kit.client();
    for (winner, output) in [
        ("approve", r#"{"approve":1}"#),
        ("note", r#"{"note":2}"#),
        ("robot", r#"{"robot":3}"#),
        ("too-late", r#"{"too-late":0}"#),
    ] {
        let id = host.create().await;
        awaits_something(client, id).await;
        let robot = crate::local::eventually("the child is there", async || {
            let mut robots = host.runs_of("robot").await.into_iter();
            robots.find(|robot| robot.parent_run_id == Some(id))
        })
        .await;
        match winner {
            "approve" => drop(client.signal(id, "approve", 1).await.unwrap()),
            "note" => drop(client.send(id, Message::new("notes", 2)).await.unwrap()),
            "robot" => drop(client.signal(robot.run_id, "decide", 3).await.unwrap()),
            _ => host.kit.advance(TWO_DAYS).await.unwrap(),
        }
        assert_eq!(end_of(&host.wait(id).await), output);
        let status = host.wait(robot.run_id).await.status;
        assert_eq!(status == RunStatus::Cancelled, winner != "robot");
    }
}
