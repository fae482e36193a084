//! The outbox: delivery, order, sink health and dead letters.

#[cfg(feature = "cli")]
mod backlog;
mod claims;
mod receivers;

use hostpool::client::EventFilter;
use hostpool::{HostOptions, SinkError, SinkStatus};

use super::support::*;

#[tokio::test]
async fn runs_complete_while_the_sink_is_down_and_their_events_follow_in_order() {
    let (world, sink) = (World::new().await, Recorder::default());
    sink.go_down();
    let host = start(
        world
            .builder(&[&chain([pass("a"), pass("b")])], brisk())
            .event_sink(sink.clone()),
    )
    .await;
    let healthy_since = host.stats().event_sink.since;
    for id in world.create_many(300).await {
        world.output(id).await;
    }
    until("failures", async || {
        host.stats().event_sink.consecutive_failures >= 3
    })
    .await;
    let health = world
        .client()
        .hosts(false)
        .await
        .unwrap()
        .remove(0)
        .stats
        .event_sink;
    assert_eq!(
        (
            health.status,
            health.last_error.as_deref(),
            health.dead_lettered
        ),
        (SinkStatus::Degraded, Some("down"), 0)
    );
    assert!(health.since >= healthy_since);
    assert_eq!(
        world.client().event_backlogs().await.unwrap()[0].undelivered,
        300 * 7
    );

    sink.recover();
    until("recovery", async || {
        host.stats().event_sink.status == SinkStatus::Healthy
    })
    .await;
    sink.gets(300, "workflow.completed").await;

    sink.assert_in_order();
    assert_eq!(
        (sink.events().len(), host.stats().event_sink.last_error),
        (300 * 7, None)
    );
    until("empty tables", async || {
        world.count("outbox").await
            + world.count("event_hold").await
            + world.count("held_event").await
            == 0
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn hosts_that_flush_at_once_deliver_each_event_once_in_batches_of_the_page_size() {
    let (world, sink) = (World::new().await, Recorder::default());
    let options = HostOptions {
        max_outbox_flush_per_tick: Some(7),
        ..no_polling()
    };
    let mut hosts = vec![];
    for _ in 0..3 {
        hosts.push(
            start(
                world
                    .builder(&[&chain([pass("a"), pass("b")])], options.clone())
                    .event_sink(sink.clone()),
            )
            .await,
        );
    }
    world.create_many(500).await;
    sink.gets(500, "workflow.completed").await;
    sink.assert_in_order();
    assert_eq!(sink.largest_batch(), 7);
}

#[tokio::test]
async fn a_bad_event_sinks_alone_and_holds_back_its_run_until_it_is_replayed_or_discarded() {
    let (world, sink) = (World::new().await, Recorder::default());
    let workflow = chain([pass("a")]);
    let builder = || {
        world
            .builder(
                &[&workflow],
                HostOptions {
                    event_retry_budget: Some(HOUR.into()),
                    ..brisk()
                },
            )
            .event_sink(sink.clone())
    };
    start(builder()).await.stop().await;
    let ids = world.create_many(20).await;
    let bad = [ids[3], ids[11]];
    sink.object(move |events| {
        events
            .iter()
            .any(|event| bad.contains(&event.run_id()) && event.name() == "stage.started")
            .then(|| SinkError::Refused("bad".into()))
    });
    let (host, client, all) = (
        start(builder()).await,
        world.client(),
        EventFilter::default(),
    );

    sink.gets(18, "workflow.completed").await;
    ticks_pass(&host).await;
    assert_eq!(
        (
            host.stats().event_sink.status,
            client.dead_letters(&all, 9).await.unwrap().len()
        ),
        (SinkStatus::Degraded, 0)
    );
    world.advance(HOUR).await;
    until("dead letters", async || {
        host.stats().event_sink.dead_lettered == 2
    })
    .await;
    let letters = client.dead_letters(&all, 9).await.unwrap();
    assert_eq!(
        (
            letters[0].run_id,
            letters[0].event.as_str(),
            letters[0].held_behind
        ),
        (bad[0], "stage.started", 2)
    );
    assert_eq!(sink.names(bad[0]), ["workflow.created", "workflow.started"]);

    assert_eq!(
        client
            .discard_dead_letters(&EventFilter::default().run(bad[0]))
            .await
            .unwrap(),
        1
    );
    sink.gets(19, "workflow.completed").await;
    assert_eq!(
        sink.names(bad[0])[2..],
        ["stage.completed", "workflow.completed"]
    );
    sink.recover();
    assert_eq!(client.replay_dead_letters(&all).await.unwrap(), 1);
    sink.gets(20, "workflow.completed").await;
    assert_eq!(sink.names(bad[1]), sink.names(ids[0]));
    until("health", async || {
        host.stats().event_sink.status == SinkStatus::Healthy
    })
    .await;
}

#[tokio::test]
async fn events_claimed_by_a_host_that_died_are_delivered_when_the_claim_runs_out() {
    let (world, sink) = (World::new().await, Recorder::default());
    let host = start(
        world
            .builder(&[&chain([pass("a")])], brisk())
            .event_sink(sink.clone()),
    )
    .await;
    world.sql("UPDATE outbox_claim SET host_id = gen_random_uuid(), token = 1, until = clock() + interval '1 hour'").await;
    world.output(world.create(0).await).await;
    ticks_pass(&host).await;
    assert!(sink.events().is_empty());
    world.advance(HOUR).await;
    sink.gets(1, "workflow.completed").await;
}

#[tokio::test]
async fn only_the_latest_sink_gets_a_workflows_events_and_without_one_none_are_stored() {
    let (world, workflow) = (World::new().await, chain([pass("a")]));
    let _plain = world.host(&workflow, brisk()).await;
    world.output(world.create(0).await).await;
    assert_eq!(world.count("outbox").await, 0);

    let (mut old, mut new) = (Recorder::default(), Recorder::default());
    (old.name, new.name) = ("old", "new");
    let _old = start(world.builder(&[&workflow], brisk()).event_sink(old.clone())).await;
    let _new = start(world.builder(&[&workflow], brisk()).event_sink(new.clone())).await;
    world.create_many(50).await;
    new.gets(50, "workflow.completed").await;
    assert!(old.events().is_empty());
}

#[tokio::test]
async fn a_stop_delivers_the_last_events_unless_told_not_to() {
    for flushes in [None, Some(false)] {
        let (world, gate, sink) = (World::new().await, Gate::new(), Recorder::default());
        let options = HostOptions {
            flush_outbox_on_stop: flushes,
            ..no_polling()
        };
        let host = start(
            world
                .builder(&[&chain([gate.stage("a")])], options)
                .event_sink(sink.clone()),
        )
        .await;
        // After this many failures the next retry is far enough away for only the stop to deliver.
        sink.go_down();
        world.create(0).await;
        until("failures", async || {
            host.stats().event_sink.consecutive_failures >= 5
        })
        .await;
        sink.recover();
        world.sql("UPDATE event_hold SET retry_at = clock()").await;
        gate.let_through(1);
        host.stop().await;
        assert_eq!(
            sink.count("workflow.completed"),
            usize::from(flushes.is_none())
        );
    }
}

#[tokio::test]
async fn batches_shrink_until_the_sink_can_take_them() {
    let (world, sink) = (World::new().await, Recorder::default());
    sink.object(|events| (events.len() > 10).then(|| SinkError::Unavailable("too slow".into())));
    let _host = start(
        world
            .builder(&[&chain([pass("a")])], brisk())
            .event_sink(sink.clone()),
    )
    .await;
    world.create_many(60).await;
    sink.gets(60, "workflow.completed").await;
    sink.assert_in_order();
}

#[tokio::test]
async fn a_failure_halfway_through_holding_an_event_loses_nothing() {
    let (world, sink) = (World::new().await, Recorder::default());
    sink.go_down();
    let options = HostOptions {
        event_retry_budget: ms(0),
        ..brisk()
    };
    let _host = start(
        world
            .builder(&[&chain([pass("a")])], options)
            .event_sink(sink.clone()),
    )
    .await;
    // By the time that it needs this table, the flush has deleted the events from the outbox.
    let mut blocker = world.connect().await;
    sqlx::raw_sql("BEGIN; LOCK held_event IN SHARE MODE")
        .execute(&mut blocker)
        .await
        .unwrap();
    world.output(world.create(0).await).await;

    world.end_blocked_statement().await;
    drop(blocker);

    until("a dead letter", async || {
        world.count("event_hold WHERE retry_at IS NULL").await == 1
    })
    .await;
    sink.recover();
    world
        .client()
        .replay_dead_letters(&EventFilter::default())
        .await
        .unwrap();
    sink.gets(1, "workflow.completed").await;
    sink.assert_in_order();
}

#[tokio::test]
async fn a_sink_whose_events_are_all_dead_stays_degraded_until_a_delivery_succeeds() {
    let (world, sink) = (World::new().await, Recorder::default());
    sink.go_down();
    let options = HostOptions {
        event_retry_budget: ms(0),
        ..brisk()
    };
    let builder = world.builder(&[&chain([pass("a")])], options);
    let host = start(builder.event_sink(sink.clone())).await;
    world.output(world.create(0).await).await;
    until("the events are held", async || {
        world.count("held_event").await == 5
    })
    .await;
    ticks_pass(&host).await;
    assert_eq!(host.stats().event_sink.dead_lettered, 1);
    assert_eq!(host.stats().event_sink.status, SinkStatus::Degraded);

    sink.recover();
    world.client().discard_all_events("w").await.unwrap();
    ticks_pass(&host).await;
    assert_eq!(host.stats().event_sink.status, SinkStatus::Degraded);

    world.create(0).await;
    until("health", async || {
        host.stats().event_sink.status == SinkStatus::Healthy
    })
    .await;
}

#[tokio::test]
async fn good_runs_get_through_among_many_that_are_refused() {
    let (world, sink) = (World::new().await, Recorder::default());
    let builder = || {
        let builder = world.builder(&[&chain([pass("a")])], brisk());
        builder.event_sink(sink.clone())
    };
    start(builder()).await.stop().await;
    let ids = world.create_many(100).await;
    let good = ids[90..].to_vec();
    sink.object(move |events| {
        let has_bad = events.iter().any(|event| !good.contains(&event.run_id()));
        has_bad.then(|| SinkError::Refused("bad".into()))
    });
    let _host = start(builder()).await;
    sink.gets(10, "workflow.completed").await;
    sink.recover();
    sink.gets(100, "workflow.completed").await;
    sink.assert_in_order();
}
