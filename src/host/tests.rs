//! What cannot be brought about from outside.

use std::time::Duration;

use tokio_util::task::TaskTracker;

use super::*;
use crate::{Context, Stage, Workflow, worker::probes};

#[tokio::test]
async fn liveness_fails_for_a_job_loop_that_stands_still_and_not_for_one_without_a_database() {
    let workflow = Workflow::builder("w")
        .pipe(Stage::new("a", async |_: (), _: Context| Ok(())))
        .build();
    let host = Host::builder(
        "postgres://127.0.0.1:1/none",
        Registry::new().with(workflow),
    )
    .build()
    .unwrap();
    let state = Arc::new(HostState::new(host.0.setup.clone()));
    *host.0.latest.lock() = Some(state.clone());
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/healthz", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, probes::router(host)).into_future());
    let client = crate::net::outbound::client_for(&url.parse().unwrap()).unwrap();

    state.dispatch.pretend_to_stall(Duration::from_secs(125));
    assert_eq!(client.get(&url).send().await.unwrap().status(), 503);

    let mut loops = lifecycle::Loops::new(state.clone());
    let committer = commit::start(&state, &mut loops);
    loops.spawn(
        "job",
        dispatch::run(state.clone(), committer, TaskTracker::new()),
    );
    assert_eq!(client.get(&url).send().await.unwrap().status(), 200);
}
