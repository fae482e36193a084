//! What the pools' tasks share, for one term as the leader.

use std::sync::Arc;
use std::time::Duration;

use kube::runtime::events::{Event, Recorder};

use super::cluster::Cluster;
use super::database::Databases;
use super::metrics::OperatorMetrics;
use super::observe::children::Children;
use super::resources::{MANAGER, Owner};
use super::tasks::PoolTasks;

pub(super) struct Term {
    /// As `namespace/name`.
    pub lease: String,
    pub cluster: Cluster,
    recorder: Recorder,
    pub metrics: Arc<OperatorMetrics>,
    pub secret_poll_interval: Duration,
    pub pools: PoolTasks,
    pub children: Children,
    pub databases: Databases,
}

impl Term {
    /// Starts with empty caches, so that nothing is left of what was true in an earlier term.
    pub fn new(
        client: kube::Client,
        lease: String,
        metrics: Arc<OperatorMetrics>,
        secret_poll_interval: Duration,
    ) -> Self {
        Self {
            lease,
            cluster: Cluster::new(client.clone(), metrics.api_writes.clone()),
            recorder: Recorder::new(client, MANAGER.into()),
            metrics,
            secret_poll_interval,
            pools: PoolTasks::default(),
            children: Children::default(),
            databases: Databases::default(),
        }
    }

    /// Logs an Event about a pool, and publishes it if it can.
    pub async fn publish(&self, pool: &Owner, event: &Event) {
        let note = event.note.as_deref().unwrap_or_default();
        tracing::info!(reason = event.reason, "{note}");
        let subject = pool.object_reference();
        if let Err(error) = self
            .cluster
            .write(self.recorder.publish(event, &subject))
            .await
        {
            tracing::warn!("cannot publish an Event: {error}");
        }
    }
}
