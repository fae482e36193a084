//! The Kubernetes operator, which turns each `WorkflowHostPool` into a Deployment per revision.
//!
//! The leader's `controller` keeps a `reconciler` for each pool, which goes round in four steps:
//! `observe` the children and the database, `plan` what should be, `apply` that, and `report` it.

mod apply;
pub(crate) mod cluster;
mod controller;
pub(crate) mod crd;
mod leader;
mod metrics;
mod observe;
mod plan;
mod process;
mod reconciler;
mod report;
mod resources;
mod status;

use std::sync::Arc;
use std::time::Duration;

use kube::runtime::events::Recorder;

pub use process::main;

/// What the pools' tasks share, for one term as the leader.
struct Context {
    cluster: cluster::Cluster,
    recorder: Recorder,
    metrics: Arc<metrics::Metrics>,
    secret_poll_interval: Duration,
    pools: controller::Pools,
    children: observe::children::Children,
    databases: observe::database::Databases,
}

impl Context {
    /// Starts with empty caches, so that nothing is left of what was true in an earlier term.
    fn new(
        client: kube::Client,
        metrics: Arc<metrics::Metrics>,
        secret_poll_interval: Duration,
    ) -> Self {
        let cluster = cluster::Cluster::new(client.clone(), metrics.api_writes.clone());
        let (pools, children, databases) = Default::default();
        Self {
            cluster,
            recorder: Recorder::new(client, resources::MANAGER.into()),
            metrics,
            secret_poll_interval,
            pools,
            children,
            databases,
        }
    }
}
