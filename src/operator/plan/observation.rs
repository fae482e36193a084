//! The planner's input.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use uuid::Uuid;

use crate::model::DefinitionId;
use crate::model::fleet::{CandidateResults, Snapshot, StageQuery, StageResults};
use crate::operator::crd::{
    ConditionReason, DatabaseSpec, Explanation, PoolSpec, PoolStatus, Profile, Reference,
    ReferenceKind, RevisionState, RolloutRequest, RolloutStage, SecretKeyRef, Time,
};

/// How often a new revision's worker may restart before the revision is given up.
const RESTART_LIMIT: u32 = 3;
const FIRST_REPORT_SHOWS_WITHIN: Duration = Duration::from_secs(10);

/// One pool, as seen at one moment.
pub(crate) struct Observation<'a> {
    pub now: Time,
    /// `namespace/name`, as the database knows the pool.
    pub pool: &'a str,
    pub uid: &'a str,
    pub generation: i64,
    pub spec: &'a PoolSpec,
    pub status: &'a PoolStatus,
    pub requests: &'a [RolloutRequest],
    /// The revision that the spec describes. While that is unknown, the last one stays wanted.
    pub wanted: Result<String, Explanation>,
    pub revisions: &'a [Revision],
    pub database: DatabaseState<'a>,
    /// Set while the schema is older than the operator.
    pub migration: Option<PendingMigration>,
    /// If there was a rollout when the database was read.
    pub rollout_results: Option<RolloutResults>,
    /// What `stage_query` asked for.
    pub stage_results: Option<&'a (StageQuery, StageResults)>,
    pub retention_due: bool,
    /// Worker containers that Kubernetes reported as ended, those of deleted pods too.
    pub exits: &'a [ContainerExit],
    /// What is known of another pool, by its `namespace/name`.
    pub presence_of: &'a dyn Fn(&str) -> PoolPresence,
}

impl Observation<'_> {
    /// Without its namespace.
    pub fn pool_name(&self) -> &str {
        self.pool.rsplit('/').next().unwrap_or_default()
    }

    /// Whether `span` has gone by since `since`.
    pub fn has_passed(&self, span: impl Into<Duration>, since: Time) -> bool {
        (self.now - since)
            .to_std()
            .is_ok_and(|elapsed| elapsed >= span.into())
    }

    /// Whether a pod got ready so lately that a snapshot may not show its worker yet.
    pub fn may_be_unreported(&self, pod: &Pod) -> bool {
        pod.ready && !self.has_passed(FIRST_REPORT_SHOWS_WITHIN, pod.readiness_changed_at)
    }

    /// How many of a revision's ready pods do not report to the database. A worker stays ready
    /// without it, so Kubernetes cannot tell.
    pub fn disconnected_pods(&self, snapshot: &Snapshot, revision: &Revision) -> u32 {
        let row = snapshot.revision(self.pool, &revision.name);
        let is_disconnected = |pod: &&Pod| {
            let host = row.and_then(|row| row.host_in(&pod.uid));
            pod.ready && !self.may_be_unreported(pod) && !host.is_some_and(|host| host.live)
        };
        revision.live_pods().filter(is_disconnected).count() as u32
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum PoolPresence {
    /// It would start pods for its revisions.
    Exists,
    /// The API server has no such pool.
    Deleted,
    /// It may be in a namespace or a cluster that this operator does not see.
    Unknown,
}

/// How the operator's attempt to bring a schema up to date fares.
#[derive(Clone)]
pub(crate) struct PendingMigration {
    pub since: Time,
    /// Why it cannot succeed without help.
    pub failure: Option<Explanation>,
}

impl PendingMigration {
    pub fn explanation(&self) -> Explanation {
        self.failure.clone().unwrap_or_else(|| {
            ConditionReason::Migrating.because("the operator is bringing the schema up to date")
        })
    }
}

/// How the rollout with this sequence fares.
#[derive(Clone)]
pub(crate) struct RolloutResults {
    pub sequence: u64,
    pub results: CandidateResults,
}

#[derive(Clone)]
pub(crate) enum DatabaseState<'a> {
    /// A fresh reading, begun after the operator's last write.
    Known(&'a Snapshot),
    /// It answers, but no worker has made the tables yet.
    Empty,
    /// It answers, but its schema is too old for work to be counted.
    Outdated {
        installation: Uuid,
    },
    Unknown(Explanation),
}

impl<'a> DatabaseState<'a> {
    pub fn snapshot(&self) -> Option<&'a Snapshot> {
        match self {
            Self::Known(snapshot) => Some(snapshot),
            Self::Empty | Self::Outdated { .. } | Self::Unknown(_) => None,
        }
    }

    /// Which database it is, if it answers and has tables.
    pub fn installation(&self) -> Option<Uuid> {
        match self {
            Self::Known(snapshot) => Some(snapshot.installation),
            Self::Outdated { installation } => Some(*installation),
            Self::Empty | Self::Unknown(_) => None,
        }
    }
}

/// A revision's record, with its children.
#[derive(Clone, Debug)]
pub(crate) struct Revision {
    pub name: String,
    pub profile: Arc<Profile>,
    pub state: RevisionState,
    /// The Secrets that its containers read whole, through `envFrom`.
    pub env_secrets: Vec<String>,
    /// Its Secret values as they are now, or the reference that is missing.
    pub secrets: Result<SecretsDigest, Explanation>,
    pub deployment: Option<Deployment>,
    pub pods: Vec<Pod>,
}

/// Stands for the Secret values that a revision's pods read as they start.
#[derive(Clone, Debug, Default)]
pub(crate) struct SecretsDigest {
    pub digest: String,
    /// Other digests that are no reason to restart a pod.
    pub equivalents: Vec<String>,
}

impl From<&str> for SecretsDigest {
    fn from(digest: &str) -> Self {
        Self {
            digest: digest.to_owned(),
            equivalents: Vec::new(),
        }
    }
}

impl Revision {
    /// How many pods its Deployment asks for, less those that only finish their stages.
    pub fn replicas(&self) -> u32 {
        self.deployment_replicas().saturating_sub(self.finishing())
    }

    pub fn deployment_replicas(&self) -> u32 {
        self.deployment
            .as_ref()
            .map_or(0, |deployment| deployment.replicas)
    }

    /// Its pods, less those that are on their way out.
    pub fn live_pods(&self) -> impl Iterator<Item = &Pod> {
        self.pods
            .iter()
            .filter(|pod| !pod.leaving && !pod.finishing)
    }

    /// Whether a restart replaces this pod.
    pub fn is_outdated(&self, pod: &Pod) -> bool {
        self.state.outdated_pods.contains(&pod.uid)
    }

    pub fn finishing(&self) -> u32 {
        self.pods.iter().filter(|pod| pod.finishing).count() as u32
    }

    pub fn live(&self) -> u32 {
        self.live_pods().count() as u32
    }

    pub fn ready(&self) -> u32 {
        self.live_pods().filter(|pod| pod.ready).count() as u32
    }

    pub fn stage(&self) -> Option<RolloutStage> {
        self.state.rollout.as_ref().map(|rollout| rollout.stage)
    }

    /// Whether its rollout has let it take real work.
    pub fn is_admitted(&self) -> bool {
        self.stage() == Some(RolloutStage::Admitted)
    }

    pub fn serves(&self, snapshot: &Snapshot) -> BTreeSet<DefinitionId> {
        self.state
            .serves
            .iter()
            .filter_map(|pair| snapshot.definition_id(pair))
            .collect()
    }

    /// The objects without which its pods cannot start.
    pub fn references(&self) -> Vec<Reference> {
        let mut references = self.profile.references.clone();
        if let Some(present) = &self.state.launch.database {
            let replaced = secret_references(&self.profile.database);
            references.retain(|reference| !replaced.contains(reference));
            references.extend(secret_references(present));
        }
        references
    }

    /// Says so if the worker of a pod that was made since then keeps ending.
    pub fn crash_loop_since(&self, since: Time) -> Option<Explanation> {
        // A pod's creation time is cut to the second.
        let is_recent = |pod: &Pod| pod.created_at.timestamp() >= since.timestamp();
        self.live_pods()
            .any(|pod| pod.restarts >= RESTART_LIMIT && is_recent(pod))
            .then(|| {
                let message = format!("its worker keeps crashing{}", self.trouble());
                ConditionReason::CrashLooping.because(message)
            })
    }

    /// Why a pod is missing or not ready, as the end of a sentence.
    pub fn trouble(&self) -> String {
        let reference = self.secrets.as_ref().err().map(|problem| &problem.message);
        let pod = self
            .live_pods()
            .filter_map(|pod| pod.trouble.as_ref())
            .min();
        let deployment = self
            .deployment
            .as_ref()
            .and_then(|deployment| deployment.trouble.as_ref());
        reference
            .or(pod)
            .or(deployment)
            .map_or_else(String::new, |trouble| format!(": {trouble}"))
    }
}

fn secret_references(database: &DatabaseSpec) -> Vec<Reference> {
    let keys = database
        .worker_secrets()
        .into_iter()
        .filter_map(|(_, key)| key);
    let reference = |secret: &SecretKeyRef, key| Reference {
        kind: ReferenceKind::Secret,
        name: secret.name.clone(),
        key,
    };
    let variables = keys.map(|secret| reference(secret, Some(secret.key.clone())));
    // A volume is named without its key, and its changes restart nothing.
    let password = database.password_secret_key_ref.iter();
    variables
        .chain(password.map(|secret| reference(secret, None)))
        .collect()
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Deployment {
    pub replicas: u32,
    /// It still has pods of an earlier template.
    pub restarting: bool,
    /// Its status does not show its latest change yet.
    pub lagging: bool,
    /// Why it cannot create a pod.
    pub trouble: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Pod {
    pub name: String,
    pub uid: String,
    pub created_at: Time,
    pub ready: bool,
    /// When it last became ready, or stopped being so.
    pub readiness_changed_at: Time,
    /// Terminating, or ended for good.
    pub leaving: bool,
    /// Its worker is draining. The planner sets this, from the database.
    pub finishing: bool,
    /// Its worker has other versions than the revision. The planner sets this too.
    pub is_stray: bool,
    pub restarts: u32,
    pub deletion_cost: i32,
    /// Its worker's image by digest, if the node knows one that can be pulled.
    pub resolved_image: Option<String>,
    /// Its worker's image, if the node has failed to pull it, or it is for another architecture.
    pub unusable_image: Option<String>,
    /// Why it is not ready.
    pub trouble: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct ContainerExit {
    pub pod_name: String,
    pub pod_uid: String,
    /// By the node's clock, cut to the second. `None` if the kubelet has evicted the pod, which
    /// ends all its processes.
    pub at: Option<Time>,
    /// The pod will start no other container.
    pub is_final: bool,
    /// The kubelet's reason for evicting the pod.
    pub eviction: Option<String>,
}
