//! The claim on a workflow's events: as short as the host's leases, and never shared.

use hostpool::{Event, EventSink, Host, HostOptions, SinkError, async_trait};

use crate::engine::support::*;

struct Slow(Gate);

#[async_trait]
impl EventSink for Slow {
    fn destination(&self) -> String {
        "slow".into()
    }

    async fn deliver(&self, _: &[Event]) -> Result<(), SinkError> {
        self.0.hold().await;
        Ok(())
    }
}

async fn host_with_short_leases(world: &World, gate: &Gate) -> Host {
    let options = HostOptions {
        stale_lease_threshold: ms(2000),
        job_heartbeat_interval: ms(200),
        ..brisk()
    };
    let builder = world.builder(&[&chain([pass("a")])], options);
    start(builder.event_sink(Slow(gate.clone()))).await
}

#[tokio::test]
async fn a_delivery_that_outlasts_the_lease_keeps_its_claim() {
    let world = World::new().await;
    let gate = Gate::new();
    let _one = host_with_short_leases(&world, &gate).await;
    let _other = host_with_short_leases(&world, &gate).await;
    world.create(0).await;
    gate.entered.reach(1).await;
    until("two leases have passed", async || {
        let old = "outbox WHERE created_at < clock() - interval '4 seconds'";
        world.count(old).await > 0
    })
    .await;
    assert_eq!((gate.entered.get(), gate.aborted.get()), (1, 0));
    gate.let_through(100);
    until("delivery", async || world.count("outbox").await == 0).await;
}

#[tokio::test]
async fn a_host_that_cannot_renew_its_claim_breaks_off_the_delivery() {
    let world = World::new().await;
    let gate = Gate::new();
    let host = host_with_short_leases(&world, &gate).await;
    world.create(0).await;
    gate.entered.reach(1).await;
    let mut blocker = world.connect().await;
    sqlx::raw_sql("BEGIN; SELECT FROM outbox_claim FOR UPDATE")
        .execute(&mut blocker)
        .await
        .unwrap();
    gate.aborted.reach(1).await;
    // It was not the sink's timeout that ended the call.
    assert_eq!(host.stats().event_sink.last_error, None);
    drop(blocker);
    gate.let_through(100);
    until("delivery", async || world.count("outbox").await == 0).await;
}

#[cfg(feature = "cli")]
#[tokio::test]
async fn the_events_of_a_killed_host_wait_no_longer_than_its_leases() {
    use std::time::Duration;

    use axum::{Router, body::Bytes, routing::post};
    use serde_json::json;

    use crate::local::Local;

    let local = Local::new().await;
    let requests = Calls::default();
    let counter = requests.clone();
    let hang_once = async move |_: Bytes| {
        if counter.add() == 1 {
            std::future::pending::<()>().await;
        }
    };
    let url = serve(Router::new().route("/", post(hang_once))).await;
    let flags =
        format!("--event-sink {url} --stale-lease-threshold 3s --job-heartbeat-interval 1s");
    let flags: Vec<_> = flags.split(' ').collect();
    let doomed = local.worker(&flags).await;
    local.create("echo", json!(0)).await;
    requests.reach(1).await;
    doomed.kill().await;

    let lease = Duration::from_secs(3);
    local.database.advance(lease).await.unwrap();
    let standing = "SELECT count(*) FROM hostpool.outbox_claim WHERE until > hostpool.clock()";
    let standing = local.psql(&[standing]).output().await.unwrap().stdout;
    assert_eq!(standing, b"0\n");
    let _next = local.worker(&flags).await;
    requests.reach(2).await;
}
