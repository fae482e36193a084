//! The changes that are made to single pods, and not through their Deployment.

use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::api::{DeleteParams, Patch};
use serde_json::json;

use super::Applier;
use crate::operator::cluster::{ReconcileError, params};
use crate::operator::observe::pod::DELETION_COST;
use crate::operator::plan::RevisionPlan;
use crate::operator::resources::WORKER;

impl Applier<'_> {
    pub(super) async fn change_pods(&self, planned: &RevisionPlan) -> Result<(), ReconcileError> {
        let cluster = &self.term.cluster;
        let pods = self.pods();
        for name in &planned.deletions {
            cluster
                .write(pods.delete_opt(name, &DeleteParams::default()))
                .await?;
        }
        for (name, image) in &planned.images {
            let worker = json!({"name": WORKER, "image": image});
            let patch = Patch::Strategic(json!({"spec": {"containers": [worker]}}));
            cluster.write(pods.patch(name, &params(), &patch)).await?;
        }
        Ok(())
    }

    /// Only a preference, so a failure does not hold up the scale-down.
    pub(super) async fn set_deletion_cost(&self, pod: &str, cost: i32) {
        let annotations = json!({DELETION_COST: cost.to_string()});
        let patch = Patch::Merge(json!({"metadata": {"annotations": annotations}}));
        let cluster = &self.term.cluster;
        if let Err(error) = cluster
            .write(self.pods().patch(pod, &params(), &patch))
            .await
        {
            tracing::debug!(pod, "cannot set the deletion cost: {error}");
        }
    }

    fn pods(&self) -> Api<Pod> {
        self.term.cluster.api(&self.owner.namespace)
    }
}
