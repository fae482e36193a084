//! The planner's input.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::model::DefinitionId;
use crate::operator::crd::{
    PoolSpec, PoolStatus, Problem, Profile, Request, RevisionState, Stage, Time,
};
use crate::store::fleet::{Snapshot, Trial};

/// One pool, as seen at one moment.
pub(crate) struct Observation<'a> {
    pub now: Time,
    /// `namespace/name`, as the database knows the pool.
    pub pool: &'a str,
    pub uid: &'a str,
    pub generation: i64,
    pub spec: &'a PoolSpec,
    pub status: &'a PoolStatus,
    pub requests: &'a [Request],
    /// The revision that the spec describes. While that is unknown, the last one stays wanted.
    pub wanted: Result<String, Problem>,
    pub revisions: &'a [Revision],
    pub database: Database<'a>,
    /// How the rollout with this sequence fares, if there was one when the database was read.
    pub trial: Option<(u64, Trial)>,
    pub retention_due: bool,
    /// Worker containers that Kubernetes reported as ended, those of deleted pods too.
    pub endings: &'a [Ending],
    /// Whether a pool of this name exists, and so would start pods for its revisions.
    pub pool_exists: &'a dyn Fn(&str) -> bool,
}

#[derive(Clone)]
pub(crate) enum Database<'a> {
    /// A fresh reading, begun after the operator's last write.
    Known(&'a Snapshot),
    /// It answers, but no worker has made the tables yet.
    Empty,
    Unknown(Problem),
}

impl<'a> Database<'a> {
    pub fn snapshot(&self) -> Option<&'a Snapshot> {
        match self {
            Self::Known(snapshot) => Some(snapshot),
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
    /// The digest of its Secret values as they are now, or the reference that is missing.
    pub secrets: Result<String, Problem>,
    pub deployment: Option<Deployment>,
    pub pods: Vec<Pod>,
}

impl Revision {
    /// How many pods its Deployment asks for.
    pub fn replicas(&self) -> u32 {
        self.deployment
            .as_ref()
            .map_or(0, |deployment| deployment.replicas)
    }

    /// Its pods, less those that are on their way out.
    pub fn live_pods(&self) -> impl Iterator<Item = &Pod> {
        self.pods.iter().filter(|pod| !pod.leaving)
    }

    pub fn live(&self) -> u32 {
        self.live_pods().count() as u32
    }

    pub fn ready(&self) -> u32 {
        self.live_pods().filter(|pod| pod.ready).count() as u32
    }

    pub fn stage(&self) -> Option<Stage> {
        self.state.rollout.as_ref().map(|rollout| rollout.stage)
    }

    pub fn serves(&self, snapshot: &Snapshot) -> BTreeSet<DefinitionId> {
        self.state
            .serves
            .iter()
            .filter_map(|pair| snapshot.definition_id(pair))
            .collect()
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
    /// Terminating, or ended for good.
    pub leaving: bool,
    pub restarts: u32,
    pub deletion_cost: u32,
    /// Its worker's image by digest, if the node knows one that can be pulled.
    pub resolved_image: Option<String>,
    /// Why it is not ready.
    pub trouble: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Ending {
    pub pod_uid: String,
    /// By the node's clock, cut to the second.
    pub at: Time,
    /// The pod will start no other container.
    pub is_final: bool,
}
