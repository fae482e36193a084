//! The record of a revision: all that is needed to rebuild its pods and to carry on its rollout.

#![allow(
    clippy::duplicated_attributes,
    reason = "two printer columns may have the same type"
)]

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::ByteString;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use uuid::Uuid;

use super::schema::any_object;
use super::{DatabaseSpec, Explanation, Time};
use crate::model::Pair;
use crate::model::executions::StageName;
use crate::model::fleet::{EndedRuns, Retention};

/// The state is part of the spec, because backup tools drop a status.
#[derive(CustomResource, JsonSchema, Serialize, Deserialize, Clone, Debug)]
#[kube(
    group = "hostpool.dev",
    version = "v1alpha1",
    kind = "WorkflowHostRevision",
    doc = "The operator's record of one revision of a WorkflowHostPool. Do not edit it.",
    shortname = "whr",
    category = "hostpool",
    namespaced,
    printcolumn(name = "Image", type_ = "string", json_path = ".spec.profile.image"),
    printcolumn(
        name = "Sequence",
        type_ = "integer",
        json_path = ".spec.state.sequence"
    ),
    printcolumn(
        name = "Failure",
        type_ = "string",
        json_path = ".spec.state.failure.reason"
    ),
    printcolumn(
        name = "Age",
        type_ = "date",
        json_path = ".metadata.creationTimestamp"
    )
)]
pub(crate) struct RevisionSpec {
    /// The rendered pod template.
    #[schemars(schema_with = "any_object")]
    pub template: Value,
    /// The workflow files, as they were when the revision was made, in base64.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(with = "BTreeMap<String, String>")]
    pub files: BTreeMap<String, ByteString>,
    /// What the operator needs to know of the template.
    #[schemars(schema_with = "any_object")]
    pub profile: Profile,
    /// What has happened to the revision. This alone changes.
    #[schemars(schema_with = "any_object")]
    pub state: RevisionState,
}

#[derive(Serialize, Deserialize, Clone, Debug, PartialEq)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Profile {
    /// The whole hash of which the revision's name is the start.
    pub digest: String,
    pub image: String,
    pub database: DatabaseSpec,
    /// How many jobs one pod runs at once.
    pub slots: u32,
    pub serves_all: bool,
    pub has_files: bool,
    pub has_sink: bool,
    pub retention: Option<Retention>,
    /// The objects without which its pods cannot start.
    pub references: Vec<Reference>,
}

#[derive(Serialize, Deserialize, Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Reference {
    pub kind: ReferenceKind,
    pub name: String,
    pub key: Option<String>,
}

#[derive(Serialize, Deserialize, Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum ReferenceKind {
    Secret,
    ConfigMap,
}

#[derive(Serialize, Deserialize, Clone, Debug, Default, PartialEq)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct RevisionState {
    /// Rises above all others whenever the spec turns to this revision, or it is retried.
    pub sequence: u64,
    /// Its sequence when it was last promoted. The highest is current, so a promotion is one write.
    pub promotion: Option<u64>,
    /// It was current in an earlier pool of the same name.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub promoted_in_earlier_pool: bool,
    /// The pool whose decisions these are. A record may outlive it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pool_uid: Option<String>,
    /// The database in which it registered.
    pub database_id: Option<Uuid>,
    pub serves: Vec<Pair>,
    /// Of those, the ones for new runs.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub offers: Vec<Pair>,
    pub rollout: Option<Rollout>,
    pub failure: Option<Explanation>,
    /// Set while it is judged although it is current.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub probation: Option<Probation>,
    /// Set while some of its stages do worse than they used to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub comparison: Option<Comparison>,
    /// The stage for which it was rolled back, while the current revision is checked for the same
    /// fault.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failed_stage: Option<FailedStage>,
    /// Since when no run, route or event has needed it.
    pub unneeded_since: Option<Time>,
    pub launch: Launch,
    /// The digest of its Secret values, if that has changed since `launch.secrets`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub latest_secrets: Option<String>,
    /// The token of the last request to restart it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_restart: Option<String>,
    /// The uids of the pods that a restart is replacing.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub outdated_pods: BTreeSet<String>,
    /// The image that its first ready pod ran, by digest.
    pub resolved_image: Option<String>,
    /// Digests that some node could not pull or run.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub unusable_images: BTreeSet<String>,
}

impl RevisionState {
    pub fn has_been_current(&self) -> bool {
        self.promotion.is_some() || self.promoted_in_earlier_pool
    }

    pub fn stop_judging(&mut self) {
        self.rollout = None;
        self.probation = None;
        self.comparison = None;
    }

    /// Whether a stage does worse than it used to, and it is not yet known why.
    pub fn has_open_suspicion(&self) -> bool {
        let mut suspects = self.comparison.iter().flat_map(|it| &it.suspects);
        suspects.any(|suspect| !suspect.has_fared_alike)
    }

    /// Whether it was left by an earlier pool of the same name, or restored from a backup.
    pub fn is_inherited(&self, pool_uid: &str) -> bool {
        self.pool_uid.as_ref().is_some_and(|uid| uid != pool_uid)
    }

    /// Whether the record may go with its pool. Any other has no owner, so that it stays for its
    /// runs.
    pub fn goes_with_pool(&self) -> bool {
        self.unneeded_since.is_some()
    }

    /// The latest digest of the Secret values with which its pods start.
    pub fn secrets_of_pods(&self) -> Option<&str> {
        self.latest_secrets
            .as_deref()
            .or(self.launch.secrets.as_deref())
    }
}

#[derive(Serialize, Deserialize, Clone, Debug, PartialEq)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Probation {
    /// The revision that it replaced.
    pub previous: String,
    /// When its rollout began.
    pub started_at: Time,
    /// By the database's clock.
    pub admitted_at: Time,
    pub promoted_at: Time,
}

/// The revision before executes some stages alongside the judged one.
#[derive(Serialize, Deserialize, Clone, Debug, PartialEq)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Comparison {
    pub began_at: Time,
    /// By the database's clock. `None` until the revision before has a worker.
    pub counted_since: Option<Time>,
    pub suspects: Vec<SuspectStage>,
}

#[derive(Serialize, Deserialize, Clone, Debug, PartialEq)]
#[serde(rename_all = "camelCase")]
pub(crate) struct SuspectStage {
    pub name: StageName,
    /// Since when it has failed enough for a rollback, unless there is an outage.
    pub failing_since: Option<Time>,
    pub hanging_since: Option<Time>,
    /// At some time it did no worse than on the revision before.
    pub has_fared_alike: bool,
}

#[derive(Serialize, Deserialize, Clone, Debug, PartialEq)]
#[serde(rename_all = "camelCase")]
pub(crate) struct FailedStage {
    pub name: StageName,
    pub percent: u32,
    /// By the database's clock.
    pub rolled_back_at: Time,
}

/// What is laid over the template. A change replaces the pods within their Deployment.
#[derive(Serialize, Deserialize, Clone, Debug, Default, PartialEq)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct Launch {
    /// A salted digest of the Secret values that the first pods read.
    pub secrets: Option<String>,
    pub restart_token: Option<String>,
    pub pinned_image: Option<String>,
    /// The pool's present Secrets for the database, in place of those that the template names.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub database: Option<DatabaseSpec>,
}

#[derive(Serialize, Deserialize, Clone, Debug, PartialEq)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Rollout {
    pub started_at: Time,
    pub stage: RolloutStage,
    /// Since when it takes real work, by the database's clock.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub admitted_at: Option<Time>,
    /// How many steps are behind it.
    pub steps_done: u32,
    /// When the gate or the step's pause began.
    pub timer: Option<Time>,
    /// Since when it has waited for one more ready pod than `most_ready`.
    pub waiting_since: Option<Time>,
    pub most_ready: u32,
    /// Since when its clocks stand still, because it is paused or the database cannot be read.
    pub frozen_at: Option<Time>,
    /// What its tally showed before it took real work.
    pub baseline: EndedRuns,
}

#[derive(Serialize, Deserialize, Clone, Copy, Debug, PartialEq)]
pub(crate) enum RolloutStage {
    /// Waits for its first pod.
    Starting,
    /// Runs its gate, and nothing else.
    Gate,
    /// Takes real work: through the steps, and then up to the pool's whole size.
    Admitted,
}
