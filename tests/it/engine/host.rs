//! Starting and stopping a host, its stats, and `run_and_wait`.

use hostpool::{Error, HostOptions, NewRun, RunStatus, Serves, StageStatus, WaitOptions};
use serde_json::json;

use super::support::*;

#[tokio::test]
async fn a_stop_lets_a_stage_finish_and_takes_no_other() {
    let (world, gate, next) = (World::new().await, Gate::new(), Calls::default());
    let host = world
        .host(
            &chain([gate.stage("a"), next.stage("b")]),
            HostOptions {
                concurrency: Some(1),
                ..brisk()
            },
        )
        .await;
    let ids = world.create_many(2).await;
    gate.entered.reach(1).await;

    let release = async {
        until("the stop to begin", async || {
            world.count("live_host").await == 0
        })
        .await;
        gate.let_through(9);
    };
    tokio::join!(host.stop(), release);

    assert_eq!(
        world
            .get(ids[0])
            .await
            .stages
            .iter()
            .map(|stage| stage.status)
            .collect::<Vec<_>>(),
        [StageStatus::Completed, StageStatus::Pending]
    );
    let stats = host.stats();
    assert_eq!(
        (
            stats.is_running,
            stats.jobs_processed,
            gate.entered.get(),
            next.get()
        ),
        (false, 1, 1, 0)
    );
    host.start().await.unwrap();
    assert_eq!(
        (world.output(ids[1]).await, host.stats().is_running),
        (json!(1), true)
    );
}

#[tokio::test(flavor = "multi_thread", worker_threads = 3)]
async fn work_that_outlasts_the_shutdown_timeout_is_handed_back_with_its_attempt() {
    let (world, gate) = (World::new().await, Gate::new());
    let blocker = std::sync::Arc::new(tokio::sync::Mutex::new(()));
    let (held, blocking, _blocked) = (gate.clone(), blocker.clone(), blocker.lock().await);
    let body = stage("a", move |input, _| {
        let (gate, blocker) = (held.clone(), blocking.clone());
        async move {
            if input == 0 {
                gate.hold().await;
            }
            // One that cannot be aborted, since it never yields.
            gate.entered.add();
            tokio::task::block_in_place(|| drop(blocker.blocking_lock()));
            Ok(input)
        }
    });
    let host = world
        .host(
            &chain([body]),
            HostOptions {
                shutdown_timeout: ms(50),
                ..no_polling()
            },
        )
        .await;
    let ids = world.create_many(2).await;
    gate.entered.reach(2).await;

    host.stop().await;

    assert_eq!(
        (
            gate.aborted.get(),
            world
                .count("job WHERE state = 'ready' AND attempt = 1 AND losses = 0")
                .await
        ),
        (1, 2)
    );
    let _next = world.host(&chain([pass("a")]), no_polling()).await;
    assert_eq!(world.wait(ids[0]).await.stages[0].attempts, 1);
}

#[tokio::test]
async fn a_stop_during_a_claim_gives_the_job_back_unstarted() {
    let (world, calls) = (World::new().await, Calls::default());
    world.register(&chain([calls.stage("a")])).await;
    world.create(0).await;
    let mut blocker = world.connect().await;
    sqlx::raw_sql("BEGIN; LOCK TABLE run")
        .execute(&mut blocker)
        .await
        .unwrap();
    let host = world.host(&chain([calls.stage("a")]), no_polling()).await;
    until("the claim to block", async || {
        world.count(BLOCKED).await > 0
    })
    .await;

    let release = async {
        until("the stop to begin", async || {
            world.count("live_host").await == 0
        })
        .await;
        drop(blocker);
    };
    tokio::join!(host.stop(), release);

    assert_eq!(
        (
            calls.get(),
            world
                .count("job WHERE state = 'ready' AND attempt = 1 AND NOT begun")
                .await
        ),
        (0, 1)
    );
}

#[tokio::test]
async fn run_and_wait_reports_stages_and_stops_only_a_host_that_it_started() {
    let (world, gate) = (World::new().await, Gate::new());
    let host = world
        .builder(&[&chain([gate.stage("a")])], no_polling())
        .build()
        .unwrap();
    let mut seen = vec![];
    let options = WaitOptions::default().on_stage_change(|stages| {
        seen.push(stages[0].status);
        gate.let_through(usize::from(stages[0].status == StageStatus::Running));
    });

    let run = within("the run", host.run_and_wait(NewRun::new("w", 5), options))
        .await
        .unwrap();

    assert!(
        seen.ends_with(&[StageStatus::Running, StageStatus::Completed]) && !host.stats().is_running,
        "{seen:?}"
    );
    let shape = serde_json::to_value(&run).unwrap();
    assert_eq!(
        (
            &shape["status"],
            &shape["output"],
            &shape["totalTokens"],
            &shape["stages"][0]["stageId"]
        ),
        (&json!("COMPLETED"), &json!(5), &json!(0), &json!("a"))
    );
    assert!(shape["runId"].is_string() && shape["duration"].is_u64() && shape["error"].is_null());

    host.start().await.unwrap();
    gate.let_through(1);
    let unpolled = WaitOptions::default().poll_interval(HOUR);
    assert_eq!(
        within("the run", host.run_and_wait(NewRun::new("w", 6), unpolled))
            .await
            .unwrap()
            .status,
        RunStatus::Completed
    );
    assert!(host.stats().is_running);
}

#[tokio::test]
async fn a_cancelled_run_and_wait_stops_its_host_and_leaves_the_run() {
    let (world, gate) = (World::new().await, Gate::new());
    let host = world
        .builder(
            &[&chain([gate.stage("a")])],
            HostOptions {
                shutdown_timeout: ms(0),
                ..no_polling()
            },
        )
        .build()
        .unwrap();
    let cancel = tokio::sync::Notify::new();
    let wait = host.run_and_wait(
        NewRun::new("w", 0),
        WaitOptions::default().cancel_on(cancel.notified()),
    );
    let (ended, ()) = tokio::join!(wait, async {
        gate.entered.reach(1).await;
        cancel.notify_one();
    });
    assert!(matches!(ended, Err(Error::Aborted)) && !host.stats().is_running);
    assert_eq!(world.count("job WHERE state = 'ready'").await, 1);
}

#[tokio::test]
async fn settings_that_cannot_work_are_refused_before_anything_connects() {
    let builder = |workflow, options| {
        hostpool::Host::builder("postgres://127.0.0.1:1/none", registry(&[&workflow]))
            .options(options)
    };
    let plain = || builder(chain([pass("a")]), HostOptions::default());
    let cases = [
        (
            builder(
                chain([pass("a")]),
                HostOptions {
                    stale_lease_threshold: ms(1000),
                    ..brisk()
                },
            ),
            "must be shorter than staleLeaseThreshold",
        ),
        (
            builder(
                chain([pass("a")]),
                HostOptions {
                    concurrency: Some(0),
                    ..brisk()
                },
            ),
            "concurrency must be more than 0",
        ),
        (
            builder(chain([pass("a").timeout(2 * HOUR)]), brisk()),
            "longer than jobAbsoluteTimeout",
        ),
        (
            builder(chain([pass("a"), pass("a")]), brisk()),
            "two stages have the id a",
        ),
        (
            plain().serves("w@9".parse::<Serves>().unwrap()),
            "lists w@9",
        ),
        (
            plain().event_sink_url("ftp://user:hunter2@host", None),
            "must start with http://",
        ),
    ];
    for (builder, part) in cases {
        let error = builder.build().expect_err(part).to_string();
        assert!(
            error.contains(part) && !error.contains("hunter2"),
            "{error}"
        );
    }
}

#[tokio::test]
async fn a_stage_that_a_stop_cuts_off_shows_in_the_runs_attempts() {
    let (world, gate) = (World::new().await, Gate::new());
    let hurried = HostOptions {
        shutdown_timeout: ms(0),
        ..no_polling()
    };
    let host = world.host(&chain([gate.stage("a")]), hurried).await;
    let id = world.create(0).await;
    gate.entered.reach(1).await;

    host.stop().await;

    let attempts = serde_json::to_value(world.client().attempts(id).await.unwrap()).unwrap();
    assert_eq!(attempts[0]["error"]["code"], "INTERRUPTED", "{attempts}");
}
