//! The database as others run it: without privileges, behind PgBouncer, and over a link that
//! breaks.

mod buffers;
mod failover;
mod server;
mod stalls;
mod tls;
mod urls;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use hostpool::{Client, DatabaseConfig, Error, Host, HostOptions, NewRun, Workflow};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::support::*;
use crate::common::pgbouncer::pgbouncer;

fn through(world: &World, port: u16) -> url::Url {
    let mut url: url::Url = world.0.url().parse().unwrap();
    url.set_port(Some(port)).unwrap();
    url
}

#[tokio::test]
async fn an_unreachable_or_empty_database_is_an_error_that_holds_no_password() {
    let port = free_port();
    let error = Client::connect(format!("postgres://me:hunter2@127.0.0.1:{port}/db"))
        .await
        .err()
        .unwrap()
        .to_string();
    assert!(
        error.starts_with(&format!("cannot reach the database at 127.0.0.1:{port}: "))
            && !error.contains("hunter2"),
        "{error}"
    );
    let world = World::new().await;
    world.sql("DROP SCHEMA hostpool CASCADE").await;
    assert!(matches!(
        world.client().create(NewRun::new("w", 0)).await,
        Err(Error::NotMigrated)
    ));
    assert!(matches!(
        world.client().workflows().await,
        Err(Error::NotMigrated)
    ));
}

#[tokio::test]
async fn a_plain_role_runs_in_a_schema_of_its_own_whatever_the_databases_defaults() {
    let world = World::new().await;
    let role = format!("guest_{:x}", rand::random::<u64>());
    world
        .sql(&format!(
            "CREATE ROLE {role} LOGIN PASSWORD 'p'; CREATE SCHEMA \"order\" AUTHORIZATION {role}"
        ))
        .await;
    world
        .sql(&format!(
            "ALTER ROLE {role} SET default_transaction_isolation = serializable"
        ))
        .await;
    let mut url: url::Url = world.0.url().parse().unwrap();
    url.set_username(&role)
        .and(url.set_password(Some("p")))
        .unwrap();
    let mut database = DatabaseConfig::new(format!("\u{feff}{url}\r\n"));
    database.schema = "order".into();
    let host = start(Host::builder(database, registry(&[&chain([pass("a")])]))).await;
    assert!(
        host.run_and_wait(NewRun::new("w", 1), Default::default())
            .await
            .unwrap()
            .output
            .is_some()
    );

    // A later release's migration leaves this one running.
    world
        .sql(r#"ALTER TABLE "order".job ADD later int; INSERT INTO "order".migration SELECT max(number) + 1 FROM "order".migration"#)
        .await;
    assert_eq!(host.client().migrate().await.unwrap(), 0);
    assert!(
        within(
            "the run",
            host.run_and_wait(NewRun::new("w", 2), Default::default())
        )
        .await
        .unwrap()
        .output
        .is_some()
    );
    assert_eq!(
        (world.count("\"order\".run").await, world.count("run").await),
        (2, 0)
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn everything_works_through_pgbouncer_in_transaction_mode() {
    let world = World::new().await;
    world.sql("DROP SCHEMA hostpool CASCADE").await;
    let direct: url::Url = world.0.url().parse().unwrap();
    let (port, _bouncer) = pgbouncer(world.0.url(), 3).await;
    let (gate, sink) = (Gate::new(), Recorder::default());
    let step = stage("b", async |input, context| {
        context.step("s", || async { Ok(input) }).await
    });
    let workflow = Workflow::builder::<Value>("w")
        .pipe(gate.stage("first"))
        .parallel((pass("a"), step))
        .build();
    let pooled = DatabaseConfig::new(through(&world, port));
    let host = Host::builder(pooled.clone(), registry(&[&workflow]))
        .options(brisk())
        .event_sink(sink.clone())
        .build()
        .unwrap();
    host.start().await.unwrap();
    let client = Client::connect(pooled.clone()).await.unwrap();

    let cancelled = client.create(NewRun::new("w", 0)).await.unwrap().run_id;
    gate.entered.reach(1).await;
    client.cancel(cancelled, None).await.unwrap();
    gate.aborted.reach(1).await;
    gate.let_through(100);
    for (n, run) in
        futures::future::try_join_all((0..100).map(|n| client.create(NewRun::new("w", n))))
            .await
            .unwrap()
            .iter()
            .enumerate()
    {
        assert_eq!(world.output(run.run_id).await, json!({"a": n, "b": n}));
    }
    sink.gets(100, "workflow.completed").await;
    sink.assert_in_order();
    assert!(!host.stats().listening);
    let mut borrowed = <sqlx::PgConnection as sqlx::Connection>::connect_with(
        &through(&world, port)
            .as_str()
            .parse::<sqlx::postgres::PgConnectOptions>()
            .unwrap()
            .extra_float_digits(None),
    )
    .await
    .unwrap();
    let setting = sqlx::raw_sql("SHOW enable_seqscan")
        .fetch_one(&mut borrowed)
        .await
        .unwrap();
    assert_eq!(
        sqlx::Row::get::<&str, _>(&setting, 0),
        "on",
        "no setting leaks to the pooler's other users"
    );

    let mut with_direct = pooled;
    with_direct.direct_url = Some(direct.into());
    start(Host::builder(with_direct, registry(&[&workflow]))).await;
}

#[tokio::test]
async fn a_host_rides_out_the_loss_of_all_its_connections() {
    let (world, gate) = (World::new().await, Gate::new());
    let host = world
        .host(&chain([gate.stage("a"), pass("b")]), no_polling())
        .await;
    let before = world.create(0).await;
    gate.entered.reach(1).await;
    let others = "pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()";
    world
        .sql(&format!("SELECT pg_terminate_backend(pid) FROM {others}"))
        .await;
    gate.let_through(2);
    until("the outcome", async || world.count("result").await == 1).await;
    until("the listener", async || {
        host.stats().listening
            && world
                .count(&format!("{others} AND query LIKE 'LISTEN%hosts%'"))
                .await
                == 1
    })
    .await;

    let client = Client::connect(world.0.url()).await.unwrap();
    let after = client.create(NewRun::new("w", 1)).await.unwrap().run_id;
    within("the run", client.wait(after)).await.unwrap();
    assert_eq!(
        (
            client.get(before).await.unwrap().stages[0].attempts,
            gate.entered.get()
        ),
        (1, 2)
    );
}

/// Relays to the database. Once, it lets through the first message that holds `marker` and then
/// drops the answer.
async fn lossy_link(world: &World, marker: &'static [u8]) -> (u16, Arc<AtomicBool>) {
    let (listener, has_cut) = (
        TcpListener::bind("127.0.0.1:0").await.unwrap(),
        Arc::new(AtomicBool::new(false)),
    );
    let (port, target, cut) = (
        listener.local_addr().unwrap().port(),
        world.0.url().parse::<url::Url>().unwrap().port().unwrap(),
        has_cut.clone(),
    );
    tokio::spawn(async move {
        while let Ok((mut near, _)) = listener.accept().await {
            let cut = cut.clone();
            tokio::spawn(async move {
                let mut far = TcpStream::connect(("127.0.0.1", target)).await?;
                let (mut up, mut down, mut is_doomed) = (vec![0; 1 << 16], vec![0; 1 << 16], false);
                loop {
                    tokio::select! {
                        Ok(size @ 1..) = near.read(&mut up) => {
                            let mut parts = up[..size].windows(marker.len());
                            // Only a Bind carries parameters.
                            if up[0] == b'B' && parts.any(|part| part == marker) {
                                is_doomed |= !cut.swap(true, SeqCst);
                            }
                            far.write_all(&up[..size]).await?;
                        }
                        Ok(size @ 1..) = far.read(&mut down) => {
                            if is_doomed {
                                break;
                            }
                            near.write_all(&down[..size]).await?;
                        }
                        else => break,
                    }
                }
                std::io::Result::Ok(())
            });
        }
    });
    (port, has_cut)
}

#[tokio::test]
async fn a_claim_or_a_commit_whose_answer_is_lost_is_neither_repeated_nor_left_to_its_lease() {
    for marker in [&b"ready"[..], b"stage.completed"] {
        let (world, calls, sink) = (World::new().await, Calls::default(), Recorder::default());
        let workflow = chain([calls.stage("a"), calls.stage("b")]);
        start(
            world
                .builder(&[&workflow], no_polling())
                .event_sink(sink.clone()),
        )
        .await
        .stop()
        .await;
        let id = world.create(0).await;
        let (port, has_cut) = lossy_link(&world, marker).await;
        let options = HostOptions {
            job_poll_interval: ms(100),
            ..no_polling()
        };
        let _host = start(
            Host::builder(through(&world, port), registry(&[&workflow]))
                .options(options)
                .event_sink(sink.clone()),
        )
        .await;

        world.output(id).await;

        sink.gets(1, "workflow.completed").await;
        sink.assert_in_order();
        assert_eq!(
            (
                has_cut.load(SeqCst),
                calls.get(),
                sink.count("stage.completed")
            ),
            (true, 2, 2)
        );
    }
}

#[tokio::test]
async fn a_database_that_cannot_hold_every_character_is_refused() {
    let (world, name) = (
        World::new().await,
        format!("latin_{:x}", rand::random::<u64>()),
    );
    let create = format!("CREATE DATABASE {name} TEMPLATE template0 ENCODING 'LATIN1'");
    sqlx::raw_sql(sqlx::AssertSqlSafe(create))
        .execute(&mut world.connect().await)
        .await
        .unwrap();
    let mut url: url::Url = world.0.url().parse().unwrap();
    url.set_path(&name);
    let refusal = Client::connect(url)
        .await
        .unwrap()
        .migrate()
        .await
        .unwrap_err()
        .to_string();
    assert!(refusal.contains("encoding is LATIN1"), "{refusal}");
}

#[tokio::test]
async fn runs_are_announced_together_and_never_from_a_callers_transaction() {
    let world = World::new().await;
    world.register(&chain([pass("a")])).await;
    let mut listener = sqlx::postgres::PgListener::connect(world.0.url())
        .await
        .unwrap();
    listener.listen("hostpool_hosts").await.unwrap();
    let mut heard = async || {
        world.client().flush().await;
        world.sql("NOTIFY hostpool_hosts, 'end'").await;
        let mut payloads = vec![];
        while payloads.last().is_none_or(|last| last != "end") {
            payloads.push(listener.recv().await.unwrap().payload().to_owned());
        }
        payloads.len() - 1
    };

    // The caller's temporary tables must not be taken for ours.
    world
        .sql(
            "CREATE TEMPORARY TABLE job ();
               SELECT create_run('w', n::text) FROM generate_series(1, 100) n",
        )
        .await;
    world
        .client()
        .create_in(&mut world.connect().await, NewRun::new("w", 0))
        .await
        .unwrap();
    assert_eq!(heard().await, 0);
    world.create_many(5000).await;
    assert_eq!((heard().await, world.count("job").await), (1, 5101));
}
