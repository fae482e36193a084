//! A URL with several hosts.

use hostpool::{Client, Host, NewRun};

use super::server::Server;
use crate::engine::support::*;

const LISTENERS: &str = "pg_stat_activity WHERE query LIKE 'LISTEN%'";

#[tokio::test(flavor = "multi_thread")]
async fn a_host_and_its_listener_follow_a_promotion() {
    let primary = Server::start().await;
    let standby = primary.standby().await;
    let url = format!(
        "postgres://postgres:{}@127.0.0.1:{},127.0.0.1:{}/postgres?target_session_attrs=read-write",
        primary.password(),
        standby.port(),
        primary.port()
    );
    let workflow = chain([pass("a")]);
    let host = start(Host::builder(&url, registry(&[&workflow])).options(no_polling())).await;
    let run = host.run_and_wait(NewRun::new("w", 1), Default::default());
    within("the first run", run).await.unwrap();
    assert_eq!(
        primary.count(LISTENERS).await,
        1,
        "the host and its client share one"
    );
    until("the standby has the run", async || {
        standby.count("hostpool.run").await == 1
    })
    .await;

    drop(primary);
    let error = Client::connect(&url).await.unwrap_err().to_string();
    assert!(
        error.contains("it is read-only; nor at 127.0.0.1:"),
        "{error}"
    );
    standby.sql("SELECT pg_promote()").await;
    until("it listens on the new primary", async || {
        standby.count(LISTENERS).await == 1
    })
    .await;

    // The host does not poll, so only a notice can tell it of this run.
    let client = Client::connect(&url).await.unwrap();
    let created = client.create(NewRun::new("w", 2)).await.unwrap();
    let run = within("the second run", client.wait(created.run_id))
        .await
        .unwrap();
    assert_eq!(run.output.unwrap().decode::<i32>().unwrap(), 2);
}
