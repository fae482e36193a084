//! `hostpool pool wait`.
//!
//! An edit of the workflows' ConfigMap does not change the pool's generation, so for a moment
//! `Ready` is about the old files. This works out the revision's name itself.

use std::time::Duration;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, ResourceExt};
use serde_json::json;

use super::args::{cluster_error, refusal};
use crate::Result;
use crate::cli::output::{Output, note};
use crate::model::Span;
use crate::operator::cluster::explain;
use crate::operator::crd::{ConditionReason, ConditionType, PoolStatus, WorkflowHostPool};
use crate::operator::resources::revision::{self, Files};
use crate::text::escape::printable;

const POLL_INTERVAL: Duration = Duration::from_millis(500);

enum WaitState {
    Ready {
        revision: String,
    },
    Waiting(String),
    /// With the end of a sentence that starts with the pool.
    Failed(String),
}

pub(super) async fn run(
    api: Api<WorkflowHostPool>,
    pool: &WorkflowHostPool,
    timeout: Span,
    output: Output,
) -> Result<()> {
    let name = pool.name_any();
    let mut waits_for = "the cluster has not answered".to_owned();
    let poll = async {
        loop {
            let why = match look(&api, &name).await {
                Ok(WaitState::Ready { revision }) => return Ok(revision),
                Ok(WaitState::Failed(why)) => return Err(refusal(pool, &printable(&why))),
                Ok(WaitState::Waiting(why)) => why,
                Err(kube::Error::Api(status)) if matches!(status.code, 401 | 403) => {
                    return Err(cluster_error(kube::Error::Api(status)));
                }
                Err(error) => format!("cannot use the cluster: {}", explain(&error)),
            };
            let why = printable(&why).into_owned();
            if why != waits_for {
                note(format_args!("{why}"));
                waits_for = why;
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    };
    let Ok(ended) = tokio::time::timeout(timeout.into(), poll).await else {
        return Err(refusal(
            pool,
            &format!("is not ready after {timeout}: {waits_for}"),
        ));
    };
    let revision = ended?;
    output.print(&json!({"pool": name, "revision": revision}), |_| {
        format!("pool {name} is ready, with revision {revision}")
    })
}

async fn look(api: &Api<WorkflowHostPool>, name: &str) -> kube::Result<WaitState> {
    let Some(pool) = api.get_opt(name).await? else {
        return Ok(WaitState::Failed("was deleted".into()));
    };
    let mut files = Files::new();
    if let Some(workflows) = &pool.spec.workflows {
        let name = &workflows.config_map_ref.name;
        let namespace = pool.namespace().unwrap_or_default();
        let config_maps = Api::<ConfigMap>::namespaced(api.clone().into_client(), &namespace);
        match config_maps.get_opt(name).await? {
            Some(config_map) => files = revision::files_of(config_map),
            None => {
                return Ok(WaitState::Waiting(format!(
                    "ConfigMap {name} does not exist"
                )));
            }
        }
    }
    Ok(readiness(&pool, revision::name(&pool.spec, &files)))
}

fn readiness(pool: &WorkflowHostPool, revision: String) -> WaitState {
    let unseen = || WaitState::Waiting(format!("no operator has seen revision {revision} yet"));
    let is_up_to_date =
        |status: &&PoolStatus| Some(status.observed_generation) == pool.metadata.generation;
    let Some(status) = pool.status.as_ref().filter(is_up_to_date) else {
        return unseen();
    };
    let Some(ready) = status.condition(ConditionType::Ready) else {
        return unseen();
    };
    let stalled = || {
        WaitState::Failed(format!(
            "is stalled ({:?}): {}",
            ready.reason, ready.message
        ))
    };
    match ready.reason {
        ConditionReason::InvalidSpec => stalled(),
        // The object may be a later part of the same `kubectl apply`, or come from another
        // operator.
        ConditionReason::SecretMissing
        | ConditionReason::ConfigMapMissing
        | ConditionReason::ReconcileFailed => WaitState::Waiting(ready.message.clone()),
        _ if status.wanted_revision.as_ref() != Some(&revision) => unseen(),
        _ if status.is(ConditionType::Stalled) => stalled(),
        _ if status.is(ConditionType::Reconciling) => WaitState::Waiting(ready.message.clone()),
        _ => WaitState::Ready { revision },
    }
}
