//! Statements that wait, and links that are slow or silent.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use futures::future::join_all;
use hostpool::{Client, Error, Host, NewRun};
use sqlx::{AssertSqlSafe, Executor, Row};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};

use super::server::Server;
use super::through;
use crate::common::patience::eventually;
use crate::common::pgbouncer::pgbouncer;
use crate::engine::support::*;

const WAITING_FOR_STANDBY: &str = "pg_stat_activity WHERE wait_event = 'SyncRep'";

/// A relay to the database that carries 1 MiB a second each way on each connection.
#[derive(Default)]
struct Link {
    connections: AtomicUsize,
    /// So many of the first connections carry nothing any more, and stay open.
    silenced: AtomicUsize,
}

impl Link {
    async fn to(world: &World) -> (Arc<Self>, url::Url) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = through(world, listener.local_addr().unwrap().port());
        let port = world.0.url().parse::<url::Url>().unwrap().port().unwrap();
        let link = Arc::new(Self::default());
        let shared = link.clone();
        tokio::spawn(async move {
            while let Ok((near, _)) = listener.accept().await {
                let number = shared.connections.fetch_add(1, SeqCst);
                let far = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
                let (from_near, to_near) = near.into_split();
                let (from_far, to_far) = far.into_split();
                tokio::spawn(shared.clone().carry(number, from_near, to_far));
                tokio::spawn(shared.clone().carry(number, from_far, to_near));
            }
        });
        (link, url)
    }

    async fn carry(
        self: Arc<Self>,
        number: usize,
        mut from: OwnedReadHalf,
        mut to: OwnedWriteHalf,
    ) {
        let mut buffer = vec![0; 256 << 10];
        while let Ok(size @ 1..) = from.read(&mut buffer).await {
            if number < self.silenced.load(SeqCst) {
                continue;
            }
            tokio::time::sleep(Duration::from_secs(1) * size as u32 / (1 << 20)).await;
            if to.write_all(&buffer[..size]).await.is_err() {
                return;
            }
        }
    }
}

/// Each of these outlasts one of the real limits of 15 to 25 seconds, so they wait side by side.
#[tokio::test(flavor = "multi_thread")]
async fn only_what_has_stalled_is_given_up() {
    tokio::join!(
        Box::pin(a_slow_upload_in_a_transaction_goes_through()),
        Box::pin(a_slow_download_goes_through()),
        Box::pin(a_wait_for_a_lock_is_ended_by_the_server()),
        Box::pin(a_silent_listener_is_replaced()),
        Box::pin(waits_for_an_absent_standby_do_not_pile_up()),
    );
}

/// More than 20 seconds' worth for a [`Link`].
fn large() -> String {
    "x".repeat(22 << 20)
}

async fn a_slow_upload_in_a_transaction_goes_through() {
    let world = World::new().await;
    world.register(&chain([pass("a")])).await;
    let run = world.create(0).await;
    let client = Client::connect(Link::to(&world).await.1).await.unwrap();
    assert!(client.signal(run, "large", large()).await.unwrap());
    assert_eq!(world.count("signal").await, 1);
}

async fn a_slow_download_goes_through() {
    let world = World::new().await;
    world.register(&chain([pass("a")])).await;
    let run = world.create(large()).await;
    let client = Client::connect(Link::to(&world).await.1).await.unwrap();
    let input = client.get(run).await.unwrap().input;
    assert!(input.decode::<String>().unwrap() == large());
}

async fn a_wait_for_a_lock_is_ended_by_the_server() {
    let world = World::new().await;
    let mut holder = world.connect().await;
    holder.execute("BEGIN; LOCK run").await.unwrap();
    let error = world.client().list(&Default::default()).await.unwrap_err();
    assert!(
        error.is_transient() && error.to_string().contains("lock timeout"),
        "{error}"
    );
    assert_eq!(world.count(BLOCKED).await, 0);
}

async fn a_silent_listener_is_replaced() {
    let world = World::new().await;
    let (link, url) = Link::to(&world).await;
    let workflow = chain([pass("a")]);
    let host = start(Host::builder(url, registry(&[&workflow])).options(no_polling())).await;
    link.silenced.store(link.connections.load(SeqCst), SeqCst);
    until("it notices", async || !host.stats().listening).await;
    until("it listens again", async || host.stats().listening).await;
}

/// A server whose commits wait for a standby that is not there, and a host that was started before.
async fn without_its_standby() -> (Server, Host) {
    let server = Server::start().await;
    let workflow = chain([pass("a")]);
    let host = start(Host::builder(server.url(), registry(&[&workflow])).options(brisk())).await;
    server.set("synchronous_standby_names", "absent").await;
    // Commits begin to wait only when the checkpointer has read the setting too.
    server.sql("CHECKPOINT").await;
    (server, host)
}

async fn waits_for_an_absent_standby_do_not_pile_up() {
    let (server, host) = without_its_standby().await;
    let create = |input| host.client().create(NewRun::new("w", input));
    let mut watcher = server.connect().await;
    let mut most = 0;
    let watch = async {
        // A backend that was closed may outlast the start of the next by a moment.
        let count = "SELECT count(*) FROM pg_stat_activity
                     WHERE application_name = 'hostpool' AND now() - backend_start > '2 s'";
        loop {
            most = most.max(watcher.fetch_one(count).await.unwrap().get::<i64, _>(0));
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    let waiting = async || -> Vec<i32> {
        let pids = AssertSqlSafe(format!("SELECT pid FROM {WAITING_FOR_STANDBY}"));
        let pids = sqlx::query_scalar(pids);
        pids.fetch_all(&mut server.connect().await).await.unwrap()
    };
    let stall = async {
        let some_wait = eventually("some wait", async || {
            Some(waiting().await).filter(|pids| pids.len() >= 4)
        });
        let (outcomes, first) = tokio::join!(join_all((0..8).map(create)), some_wait);
        for outcome in outcomes {
            assert!(matches!(outcome, Err(Error::Timeout(_))), "{outcome:?}");
        }
        let standby_returns = async {
            until("others wait in their place", async || {
                let pids = waiting().await;
                pids.len() >= 4 && !pids.iter().any(|pid| first.contains(pid))
            })
            .await;
            server.set("synchronous_standby_names", "").await;
        };
        tokio::join!(join_all((8..16).map(create)), standby_returns).0
    };
    let created = tokio::select! {
        created = stall => created,
        never = watch => never,
    };
    assert_eq!(most, 9);
    for run in created {
        within("the run", host.client().wait(run.unwrap().run_id))
            .await
            .unwrap();
    }
    until("no run is left behind", async || {
        server.count("hostpool.job").await == 0
    })
    .await;
}

#[tokio::test]
async fn a_statement_whose_caller_has_gone_is_ended_also_behind_pgbouncer() {
    let server = Server::start().await;
    let workflow = chain([pass("a")]);
    start(Host::builder(server.url(), registry(&[&workflow])))
        .await
        .stop()
        .await;
    // A role without privileges, which takes another role as it logs in.
    server
        .sql(
            "CREATE ROLE team; CREATE ROLE guest LOGIN PASSWORD 'p' IN ROLE team;
              GRANT pg_read_all_data, pg_write_all_data TO team; ALTER ROLE guest SET role = team",
        )
        .await;
    server.set("synchronous_standby_names", "absent").await;
    server.sql("CHECKPOINT").await;
    let (bouncer_port, _bouncer) = pgbouncer(server.url(), 20).await;

    for port in [server.port(), bouncer_port] {
        let url = format!("postgres://guest:p@127.0.0.1:{port}/postgres");
        let client = Client::connect(url).await.unwrap();
        let waits = until("it waits", async || {
            server.count(WAITING_FOR_STANDBY).await == 1
        });
        tokio::select! {
            created = client.create(NewRun::new("w", port)) => panic!("{created:?}"),
            () = waits => {}
        }
        until("it is ended", async || {
            server.count(WAITING_FOR_STANDBY).await == 0
        })
        .await;
    }
    // Both had committed on this server before they began to wait.
    assert_eq!(server.count("hostpool.run").await, 2);
}
