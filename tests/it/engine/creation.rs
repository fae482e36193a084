//! Creating runs: refusals, idempotency keys, transactions and SQL.

use std::collections::BTreeMap;

use hostpool::client::RunFilter;
use hostpool::{Context, Error, Json, NewRun, RunStatus, Stage, Workflow};
use serde_json::{Value, json};
use sqlx::Connection;

use super::support::*;

#[tokio::test]
async fn a_refused_create_names_its_cause_and_writes_nothing() {
    let world = World::new().await;
    let double = Stage::new("double", async |n: u32, _: Context| Ok(n * 2))
        .config(BTreeMap::from([("by", 2)]));
    world
        .register(&Workflow::builder::<u32>("invoice").pipe(double).build())
        .await;
    let batch = (0..4100).map(|n| Json::parse(if n == 4099 { "[]" } else { "1" }).unwrap());
    let cases = [
        (
            NewRun::new("invoise", 1),
            "UNKNOWN_WORKFLOW",
            "did you mean invoice?",
        ),
        (
            NewRun::new("invoice", 1).version("9"),
            "UNKNOWN_VERSION",
            "no version 9",
        ),
        (
            NewRun::new("invoice", "one"),
            "INVALID_INPUT",
            "is not of type \"integer\"",
        ),
        (
            NewRun::new("invoice", 1).config(json!({"doubel": {}})),
            "INVALID_INPUT",
            "did you mean double?",
        ),
        (
            NewRun::new("invoice", 1).config(json!({"double": {"by": "x"}})),
            "INVALID_INPUT",
            "at /by",
        ),
        (
            NewRun::new("invoice", "x".repeat(33 << 20)),
            "INVALID_INPUT",
            "limit of 32 MiB",
        ),
        (
            NewRun::new("invoice", 1).idempotency_key(""),
            "INVALID_INPUT",
            "1 to 255 bytes",
        ),
    ];
    for (run, code, part) in cases {
        let error = world.client().create(run).await.unwrap_err();
        assert!(
            error.code() == code && error.to_string().contains(part),
            "{error:?}"
        );
    }
    let batch = NewRun::batch("invoice", batch);
    let error = world
        .client()
        .create_batch(batch, |_| ())
        .await
        .unwrap_err();
    assert!(
        error.code() == "INVALID_INPUT" && error.to_string().contains("input 4100"),
        "{error:?}"
    );
    assert_eq!(world.count("run").await + world.count("job").await, 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_idempotency_key_gives_one_run_and_refuses_another_input() {
    let world = World::new().await;
    world.register(&chain([pass("a")])).await;
    let create = |text: &str| {
        world
            .client()
            .create(NewRun::new("w", Json::parse(text).unwrap()).idempotency_key("k"))
    };

    let racing = futures::future::try_join_all((0..20).map(|_| create(r#"{"a": 1, "b": 2}"#)))
        .await
        .unwrap();

    assert_eq!(racing.iter().filter(|created| created.is_new).count(), 1);
    assert!(
        racing
            .iter()
            .all(|created| created.run_id == racing[0].run_id)
    );
    assert_eq!(
        create(r#"{"b":2,"a":1}"#).await.unwrap().run_id,
        racing[0].run_id
    );
    let error = create(r#""\u0000""#).await.unwrap_err();
    assert!(
        matches!(&error, Error::IdempotencyConflict(why) if why.to_string().contains("different input")),
        "{error:?}"
    );
    let batch = || {
        world.client().create_batch(
            NewRun::batch("w", [Json::null(), Json::null()]).idempotency_key("file"),
            |_| (),
        )
    };
    assert_eq!(
        batch().await.unwrap()[1].run_id,
        batch().await.unwrap()[1].run_id
    );
    assert_eq!((world.count("run").await, world.count("job").await), (3, 3));
}

#[tokio::test]
async fn a_run_created_in_the_callers_transaction_exists_only_if_that_commits() {
    let world = World::new().await;
    let _host = world.host(&chain([pass("a")]), brisk()).await;
    let mut connection = sqlx::PgConnection::connect(world.0.url()).await.unwrap();
    let mut ids = vec![];
    for commits in [false, true] {
        let mut tx = connection.begin().await.unwrap();
        ids.push(
            world
                .client()
                .create_in(&mut tx, NewRun::new("w", commits))
                .await
                .unwrap()
                .run_id,
        );
        if commits {
            tx.commit().await.unwrap()
        } else {
            tx.rollback().await.unwrap()
        }
    }
    assert_eq!(world.output(ids[1]).await, true);
    assert!(matches!(
        world.client().get(ids[0]).await,
        Err(Error::NotFound(_))
    ));
}

#[tokio::test]
async fn a_run_created_from_sql_has_its_input_checked_by_the_host() {
    let world = World::new().await;
    let workflow = Workflow::builder::<Value>("w")
        .input_schema(json!({"required": ["n"]}))
        .pipe(pass("a"))
        .build();
    let _host = world.host(&workflow, brisk()).await;
    world
        .sql(r#"SELECT create_run('w', '{}'); SELECT create_run('w', '{"n": 1}'::jsonb, 'key')"#)
        .await;
    let runs = world.client().list(&RunFilter::default()).await.unwrap();
    let mut ends = [
        world.wait(runs[0].run_id).await,
        world.wait(runs[1].run_id).await,
    ];
    ends.sort_by_key(|run| run.error.is_some());
    assert_eq!(
        (
            ends[0].status,
            ends[1].error.as_ref().unwrap().code.as_str()
        ),
        (RunStatus::Completed, "INVALID_INPUT")
    );
}
