//! Writes to the pool itself: its status, the Events that go with it, and the removal of requests.

use std::time::{Duration, Instant};

use kube::api::{ObjectMeta, PartialObjectMeta};
use serde_json::json;

use super::cluster::{ReconcileError, json_patch, params};
use super::crd::{PoolStatus, REQUEST_ANNOTATIONS, WorkflowHostPool};
use super::resources::Owner;
use super::status;
use super::term::Term;

/// How often a status is written if only its counters have changed.
const COUNTER_INTERVAL: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(crate) struct Reporter {
    last: Option<WrittenStatus>,
}

struct WrittenStatus {
    at: Instant,
    status: PoolStatus,
    /// The version of the pool that the watch showed then. While it still does, it is behind.
    over_version: Option<String>,
}

impl Reporter {
    /// The status that the pool has, given the one that the watch shows.
    pub fn present<'a>(&'a self, pool: &ObjectMeta, watched: &'a PoolStatus) -> &'a PoolStatus {
        self.last
            .as_ref()
            .filter(|last| last.over_version == pool.resource_version)
            .map_or(watched, |last| &last.status)
    }

    pub async fn report(
        &mut self,
        term: &Term,
        pool: &ObjectMeta,
        watched: &PoolStatus,
        mut status: PoolStatus,
    ) -> Result<(), ReconcileError> {
        status.operator_lease = Some(term.lease.clone());
        let present = self.present(pool, watched);
        let is_recent = self
            .last
            .as_ref()
            .is_some_and(|last| last.at.elapsed() < COUNTER_INTERVAL);
        if *present == status
            || is_recent && status::without_counters(present) == status::without_counters(&status)
        {
            return Ok(());
        }
        let same_pool = json!({"op": "test", "path": "/metadata/uid", "value": pool.uid});
        let patch = json_patch(vec![
            same_pool,
            json!({"op": "add", "path": "/status", "value": status}),
        ]);
        let cluster = &term.cluster;
        let api = api(term, pool);
        cluster
            .write(api.patch_status(pool.name.as_deref().unwrap_or_default(), &params(), &patch))
            .await?;

        // The watch may yet show earlier writes, from which the same transitions would follow
        // again.
        let told = self.last.as_ref().map_or(watched, |last| &last.status);
        let events = status::transitions(told, &status);
        self.last = Some(WrittenStatus {
            at: Instant::now(),
            status,
            over_version: pool.resource_version.clone(),
        });
        for event in &events {
            term.publish(&Owner::of(pool), event).await;
        }
        Ok(())
    }
}

/// Removes the requests that a plan has dealt with, unless they have been replaced since.
pub(crate) async fn clear_requests(term: &Term, pool: &ObjectMeta) -> Result<(), ReconcileError> {
    let mut operations = Vec::new();
    for (key, value) in pool
        .annotations
        .iter()
        .flatten()
        .filter(|(key, _)| REQUEST_ANNOTATIONS.contains(&key.as_str()))
    {
        let path = format!("/metadata/annotations/{}", key.replace('/', "~1"));
        operations.extend([
            json!({"op": "test", "path": path, "value": value}),
            json!({"op": "remove", "path": path}),
        ]);
    }
    if operations.is_empty() {
        return Ok(());
    }
    let name = pool.name.as_deref().unwrap_or_default();
    match term
        .cluster
        .write(api(term, pool).patch(name, &params(), &json_patch(operations)))
        .await
    {
        // The test failed: the watch is about to show what is there now.
        Err(ReconcileError::Api(kube::Error::Api(status))) if status.code == 422 => Ok(()),
        other => other.map(drop),
    }
}

/// Metadata only, so that the answer can be read even if the spec cannot.
fn api(term: &Term, pool: &ObjectMeta) -> kube::Api<PartialObjectMeta<WorkflowHostPool>> {
    term.cluster
        .api(pool.namespace.as_deref().unwrap_or_default())
}
