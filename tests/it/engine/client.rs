//! One client that many callers share.

use std::pin::pin;

use futures::future::join_all;
use futures::{FutureExt, poll};
use hostpool::client::Created;
use hostpool::{Client, Json, NewRun};

use crate::engine::support::{World, brisk, chain, end_of, pass, within};

#[tokio::test]
async fn a_wait_outlasts_the_runtime_of_an_earlier_one() {
    let world = World::new().await;
    let workflow = chain([pass("a")]);
    world.register(&workflow).await;
    let id = world.create(7).await;
    let client = Client::connect(world.0.url()).await.unwrap();

    let other = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap();
    let mut earlier = Box::pin(client.wait(id));
    {
        let _inside = other.enter();
        assert!(earlier.as_mut().now_or_never().is_none());
    }
    let mut later = pin!(client.wait(id));
    assert!(poll!(&mut later).is_pending());
    drop(earlier);
    other.shutdown_background();

    let (run, _host) = tokio::join!(within("the wait", later), world.host(&workflow, brisk()));
    assert_eq!(end_of(&run.unwrap()), "7");
}

async fn batch(
    client: &Client,
    workflow: &str,
    key: &str,
    count: usize,
) -> hostpool::Result<Vec<Created>> {
    let inputs = (0..count).map(|n| Json::encode(&n).unwrap());
    let runs = NewRun::batch(workflow, inputs).idempotency_key(key);
    within("the batch", client.create_batch(runs, |_| ())).await
}

#[tokio::test]
async fn large_batches_may_take_all_of_a_clients_connections() {
    let world = World::new().await;
    world.register(&chain([pass("a")])).await;
    let client = Client::connect(world.0.url()).await.unwrap();
    let keys: Vec<_> = (0..8).map(|n| n.to_string()).collect();

    for refused in join_all(keys.iter().map(|key| batch(&client, "ww", key, 2001))).await {
        let error = refused.unwrap_err().to_string();
        assert!(error.contains("no worker has registered it"), "{error}");
    }
    for created in join_all(keys.iter().map(|key| batch(&client, "w", key, 2001))).await {
        assert_eq!(created.unwrap().len(), 2001);
    }
    assert_eq!(world.count("run").await, 8 * 2001);
}

#[tokio::test]
async fn a_batch_that_meets_its_version_on_a_later_page_gives_each_run_once() {
    let world = World::new().await;
    world.register(&chain([pass("a")])).await;
    // Keys that are taken need no route, so a new client learns of it only after them.
    let first = batch(world.client(), "w", "k", 2000).await.unwrap();
    let client = Client::connect(world.0.url()).await.unwrap();

    let again = batch(&client, "w", "k", 2001).await.unwrap();

    assert_eq!(again.len(), 2001);
    assert_eq!(again[0].run_id, first[0].run_id);
    assert!(again[2000].is_new);
    assert_eq!(world.count("run").await, 2001);
}
