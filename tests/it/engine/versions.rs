//! Versions, routes and owners.

use hostpool::client::RedriveFrom;
use hostpool::{Context, Error, HostOptions, NewRun, Serves, Stage, Timestamp, Workflow};
use serde_json::{Value, json};

use super::support::*;

fn says(version: &'static str, stages: usize) -> Workflow {
    labelled(
        version,
        (0..stages).map(|n| {
            stage(&format!("s{n}"), move |_, _| {
                std::future::ready(Ok(json!(version)))
            })
        }),
    )
}

#[test]
fn the_hash_of_a_structure_never_changes() {
    #[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
    struct Order {
        id: u32,
        note: Option<String>,
        lines: Vec<(String, f64)>,
    }
    let typed = Workflow::builder::<Order>("w")
        .pipe(Stage::new("a", async |order: Order, _: Context| {
            Ok(order.lines.len())
        }))
        .build();
    let sample = hostpool::Registry::new()
        .load("examples/workflows/analyse.yaml")
        .unwrap();
    assert_eq!(
        (typed.version(), sample.workflows()[0].version()),
        ("be66c05229f9", "320fa898264e")
    );
}

#[tokio::test]
async fn an_unowned_route_follows_the_latest_version_that_a_live_host_offers() {
    let world = World::new().await;
    let routed = async || world.output(world.create(0).await).await;
    let _old = world.host(&says("1", 1), no_polling()).await;
    let new = world.host(&says("2", 2), no_polling()).await;
    let _old_again = world.host(&says("1", 1), no_polling()).await;
    assert_eq!(routed().await, "2");

    world.client().route("w", Some("1")).await.unwrap();
    let _new_again = world.host(&says("2", 2), brisk()).await;
    assert_eq!(routed().await, "1");
    world.client().route("w", None).await.unwrap();
    assert_eq!(routed().await, "2");
    new.stop().await;
    _new_again.stop().await;
    assert_eq!(routed().await, "1");
}

#[tokio::test]
async fn hosts_that_start_together_agree_and_a_label_stands_for_one_structure() {
    let world = World::new().await;
    world.sql("DROP SCHEMA hostpool CASCADE").await;
    let workflow = says("1", 1);
    let _hosts =
        futures::future::join_all((0..4).map(|_| world.host(&workflow, no_polling()))).await;
    let other = Workflow::builder::<Value>("other").pipe(pass("a")).build();

    let error = world
        .builder(&[&other, &says("1", 2)], no_polling())
        .build()
        .unwrap()
        .start()
        .await
        .unwrap_err();

    assert!(
        error
            .to_string()
            .contains("version 1 of workflow w already stands for other stages"),
        "{error}"
    );
    assert_eq!(
        (world.count("definition").await, world.count("host").await),
        (1, 4)
    );
}

#[tokio::test]
async fn a_host_leaves_alone_what_it_does_not_serve() {
    let world = World::new().await;
    world.register(&says("1", 1)).await;
    let foreign = NewRun::batch("w", vec![hostpool::Json::null(); 30]);
    world
        .client()
        .create_batch(foreign.clone().start_at(Timestamp::now() + HOUR), |_| ())
        .await
        .unwrap();
    world.client().create_batch(foreign, |_| ()).await.unwrap();
    let (v1, v2) = (says("1", 1), says("2", 1));
    let host = start(
        world
            .builder(&[&v1, &v2], brisk())
            .serves("w@2".parse().unwrap()),
    )
    .await;
    let _none = start(world.builder(&[&v1], brisk()).serves(Serves::Only(vec![]))).await;
    for empty in [" ", ","] {
        assert!(
            empty
                .parse::<Serves>()
                .unwrap_err()
                .to_string()
                .contains("lists no version")
        );
    }
    let own = world
        .create_run(NewRun::new("w", 0).start_at(Timestamp::now() + 2 * HOUR))
        .await;

    world.advance(24 * HOUR).await;

    assert_eq!(world.output(own).await, "2");
    ticks_pass(&host).await;
    assert_eq!(world.count("job WHERE state IN ('ready', 'scheduled') AND changed_at < clock() - interval '1 hour'").await, 60);
}

#[tokio::test]
async fn a_host_that_serves_all_runs_what_fits_and_defers_the_rest_at_no_cost() {
    let world = World::new().await;
    let options = HostOptions {
        version_defer: Some((2 * HOUR).into()),
        ..no_polling()
    };
    let _all = start(world.builder(&[&says("3", 1)], options).serves(Serves::All)).await;
    world.register(&says("1", 1)).await;
    world.register(&says("2", 2)).await;

    assert_eq!(
        world
            .output(world.create_run(NewRun::new("w", 0).version("1")).await)
            .await,
        "3"
    );
    let misfit = world.create_run(NewRun::new("w", 0).version("2")).await;
    let stage = world
        .stage_when(misfit, 0, |stage| stage.wake_at.is_some())
        .await;
    assert!(
        stage.attempts == 0 && stage.wake_at > Some(Timestamp::now() + HOUR),
        "{stage:?}"
    );

    _all.stop().await;
    let _right = world.host(&says("2", 2), no_polling()).await;
    world.advance(2 * HOUR).await;
    assert_eq!(world.wait(misfit).await.stages[0].attempts, 1);
}

#[tokio::test]
async fn an_owned_workflow_is_refused_outside_its_pool_and_a_retired_version_takes_no_work() {
    let world = World::new().await;
    world.register(&says("1", 1)).await;
    world
        .client()
        .take_over("w", Some("shop/billing"))
        .await
        .unwrap();
    let laptop = || world.builder(&[&says("2", 1)], brisk());
    let error = laptop().build().unwrap().start().await.unwrap_err();
    assert!(
        error
            .to_string()
            .contains("owned by the pool shop/billing; pass --join"),
        "{error}"
    );
    assert!(matches!(
        world.client().route("w", Some("1")).await,
        Err(Error::Conflict(_))
    ));

    let _joined = start(laptop().join(true)).await;
    let id = world.create(0).await;
    assert_eq!(world.get(id).await.version, "1");

    let open = world
        .create_run(
            NewRun::new("w", 0)
                .version("2")
                .start_at(Timestamp::now() + HOUR),
        )
        .await;
    world.client().cancel(id, None).await.unwrap();
    world
        .sql("UPDATE definition SET retired = true WHERE version = '1'")
        .await;
    let refusals = [
        world
            .client()
            .create(NewRun::new("w", 0))
            .await
            .unwrap_err(),
        world
            .client()
            .redrive(id, RedriveFrom::Start)
            .await
            .unwrap_err(),
        world
            .client()
            .move_runs(hostpool::client::RunSelection::Run(open), "1", false)
            .await
            .unwrap_err(),
    ];
    assert_eq!(refusals.map(|error| error.code()), ["VERSION_RETIRED"; 3]);
}

#[tokio::test]
async fn once_a_pool_owns_a_workflow_other_hosts_neither_take_its_jobs_nor_change_its_limit() {
    let world = World::new().await;
    let limited = |runs| {
        Workflow::builder::<Value>("w")
            .max_concurrent_runs(runs)
            .pipe(pass("a"))
            .build()
    };
    let laptop = world.host(&limited(1), brisk()).await;
    world
        .client()
        .take_over("w", Some("shop/billing"))
        .await
        .unwrap();
    world.sql("UPDATE host SET stopped = true").await;
    until("the laptop's next report", async || {
        world.count("live_host").await == 1
    })
    .await;
    ticks_pass(&laptop).await;
    let id = world.create(0).await;
    ticks_pass(&laptop).await;
    assert_eq!(world.count("result").await, 0);

    let _joined = start(world.builder(&[&limited(9)], brisk()).join(true)).await;
    world.output(id).await;
    assert_eq!(
        world.client().versions(None).await.unwrap()[0].max_concurrent_runs,
        Some(1)
    );
}
