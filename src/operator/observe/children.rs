//! The children and pods of all pools, kept up to date by watches.

use std::fmt::Debug;
use std::sync::Arc;
use std::time::{Duration, Instant};

use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::api::PartialObjectMeta;
use kube::core::DeserializeGuard;
use kube::{Resource, ResourceExt};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;

use super::index::Index;
use super::pod::{self, PodSummary};
use crate::operator::crd::{POOL_LABEL, Profile, RevisionState, WorkflowHostRevision};
use crate::operator::plan::{self, ContainerExit};
use crate::operator::resources::deployment::KUBECTL_RESTART;
use crate::operator::resources::{Owner, pod_template};

/// How long the exit of a deleted pod is kept, in case its database cannot be read just then.
const REMEMBER_EXITS: Duration = Duration::from_secs(300);

#[derive(Default)]
pub(crate) struct Children {
    /// `None` for a record that cannot be read.
    pub records: Index<Option<RecordSummary>>,
    pub deployments: Index<DeploymentSummary>,
    pub budgets: Index<()>,
    pub config_maps: Index<()>,
    pub pods: Index<PodSummary>,
    deleted_pods: Mutex<Vec<DeletedPod>>,
}

/// The exit of a pod that has been deleted.
struct DeletedPod {
    at: Instant,
    pool: String,
    exit: ContainerExit,
}

/// A record without its template and files, which are fetched when they are needed.
#[derive(Clone, Debug)]
pub(crate) struct RecordSummary {
    pub profile: Arc<Profile>,
    pub env_secrets: Vec<String>,
    pub state: RevisionState,
}

#[derive(Clone, Debug)]
pub(crate) struct DeploymentSummary {
    pub deployment: plan::Deployment,
    pub kubectl_restart: Option<String>,
}

/// A kind of child that is cached.
pub(crate) trait Cached:
    Resource<DynamicType = (), Scope = NamespaceResourceScope>
    + Clone
    + DeserializeOwned
    + Debug
    + Send
    + 'static
{
    type Summary: Clone;
    fn index(children: &Children) -> &Index<Self::Summary>;
    fn summary(&self) -> Self::Summary;
    fn on_delete(&self, _: &Children) {}
}

impl Cached for DeserializeGuard<WorkflowHostRevision> {
    type Summary = Option<RecordSummary>;

    fn index(children: &Children) -> &Index<Self::Summary> {
        &children.records
    }

    fn summary(&self) -> Self::Summary {
        let spec = &self.0.as_ref().ok()?.spec;
        Some(RecordSummary {
            profile: Arc::new(spec.profile.clone()),
            env_secrets: pod_template::env_secrets(&spec.template),
            state: spec.state.clone(),
        })
    }
}

impl Cached for Deployment {
    type Summary = DeploymentSummary;

    fn index(children: &Children) -> &Index<Self::Summary> {
        &children.deployments
    }

    fn summary(&self) -> DeploymentSummary {
        let spec = self.spec.as_ref();
        let status = self.status.as_ref();
        let mut conditions = status
            .iter()
            .flat_map(|status| status.conditions.iter().flatten());
        let refusal = conditions
            .find(|condition| condition.type_ == "ReplicaFailure" && condition.status == "True");
        let annotations =
            spec.and_then(|spec| spec.template.metadata.as_ref()?.annotations.as_ref());
        DeploymentSummary {
            deployment: plan::Deployment {
                replicas: spec
                    .and_then(|spec| spec.replicas)
                    .unwrap_or(0)
                    .unsigned_abs(),
                restarting: status.is_some_and(|status| {
                    status.updated_replicas.unwrap_or(0) < status.replicas.unwrap_or(0)
                }),
                lagging: status.and_then(|status| status.observed_generation)
                    < self.metadata.generation,
                trouble: refusal.and_then(|condition| condition.message.clone()),
            },
            kubectl_restart: annotations
                .and_then(|annotations| annotations.get(KUBECTL_RESTART).cloned()),
        }
    }
}

impl Cached for PartialObjectMeta<PodDisruptionBudget> {
    type Summary = ();

    fn index(children: &Children) -> &Index<()> {
        &children.budgets
    }

    fn summary(&self) {}
}

impl Cached for PartialObjectMeta<ConfigMap> {
    type Summary = ();

    fn index(children: &Children) -> &Index<()> {
        &children.config_maps
    }

    fn summary(&self) {}
}

impl Cached for Pod {
    type Summary = PodSummary;

    fn index(children: &Children) -> &Index<PodSummary> {
        &children.pods
    }

    fn summary(&self) -> PodSummary {
        pod::summary(self)
    }

    fn on_delete(&self, children: &Children) {
        let mut deleted_pods = children.deleted_pods.lock();
        deleted_pods.retain(|pod| pod.at.elapsed() < REMEMBER_EXITS);
        if let (Some(exit), Some(pool)) = (self.summary().exit, self.labels().get(POOL_LABEL)) {
            deleted_pods.push(DeletedPod {
                at: Instant::now(),
                pool: pool.clone(),
                exit,
            });
        }
    }
}

impl Children {
    /// A pool's revisions in the order of their names, as if their Secrets were unchanged.
    pub fn revisions(&self, owner: &Owner) -> Vec<plan::Revision> {
        let deployments = self.deployments.of(owner);
        let pods = self.pods.of(owner);
        let mut revisions = Vec::new();
        for record in self.records.of(owner) {
            if !record.belongs_to(owner) {
                continue;
            }
            let Some(RecordSummary {
                profile,
                env_secrets,
                state,
            }) = record.summary
            else {
                continue;
            };
            let name = record.revision;
            let deployment = deployments
                .iter()
                .find(|child| child.revision == name && child.belongs_to(owner));
            revisions.push(plan::Revision {
                profile,
                env_secrets,
                secrets: Ok(state.secrets_of_pods().unwrap_or_default().into()),
                state,
                deployment: deployment.map(|child| child.summary.deployment.clone()),
                pods: pods
                    .iter()
                    .filter(|child| child.revision == name)
                    .map(|child| child.summary.pod.clone())
                    .collect(),
                name,
            });
        }
        revisions
    }

    /// The exits of a pool's pods, those that were deleted lately too.
    pub fn exits(&self, owner: &Owner) -> Vec<ContainerExit> {
        let present = self
            .pods
            .of(owner)
            .into_iter()
            .filter_map(|pod| pod.summary.exit);
        let deleted_pods = self.deleted_pods.lock();
        present
            .chain(
                deleted_pods
                    .iter()
                    .filter(|pod| pod.pool == owner.name)
                    .map(|pod| pod.exit.clone()),
            )
            .collect()
    }
}
