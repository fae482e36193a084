//! `hostpool pool promote`, `abort` and `restart`.

use std::time::Duration;

use kube::api::{Patch, PatchParams};
use kube::runtime::wait::await_condition;
use kube::{Api, ResourceExt};
use serde_json::{Map, Value, json};

use super::args::{cluster_error, refusal};
use crate::cli::output::Output;
use crate::operator::crd::{
    Phase, REQUEST_ANNOTATIONS, RolloutAction, RolloutRequest, WorkflowHostPool,
};
use crate::{Error, Result};

/// How long the operator is given to take up a request.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);

/// Has the operator carry out an action, and says so.
pub(super) async fn run(
    api: Api<WorkflowHostPool>,
    pool: &WorkflowHostPool,
    action: RolloutAction,
    output: Output,
) -> Result<()> {
    let request = request(pool, action)?;
    send(api, pool, &request).await?;
    let done = match request.action {
        RolloutAction::Promote { .. } => "promoted",
        RolloutAction::Abort => "aborted",
        RolloutAction::Restart { .. } => "restarted",
    };
    let name = pool.name_any();
    let revision = request.revision;
    output.print(
        &json!({"pool": name, "revision": revision, "action": done}),
        |_| format!("revision {revision} of pool {name} {done}"),
    )
}

/// The action that ends the step that the pool's rollout is at.
pub(super) fn end_of_step(pool: &WorkflowHostPool) -> Result<RolloutAction> {
    match pool.status.as_ref().and_then(|it| it.rollout.as_ref()) {
        Some(rollout) => Ok(RolloutAction::Promote {
            step: Some(rollout.step),
        }),
        None => Err(refusal(
            pool,
            "has no rollout at a step; `--full` skips steps that lie ahead",
        )),
    }
}

/// Aims an action at the revision that the spec describes, if it can apply to it.
fn request(pool: &WorkflowHostPool, action: RolloutAction) -> Result<RolloutRequest> {
    let status = pool
        .status
        .as_ref()
        .filter(|status| Some(status.observed_generation) == pool.metadata.generation);
    let status =
        status.ok_or_else(|| refusal(pool, "has a spec that the operator has not seen yet"))?;
    let wanted = status
        .wanted_revision
        .as_ref()
        .and_then(|name| status.revision(name));
    let wanted = wanted.ok_or_else(|| refusal(pool, "has no revision for its spec yet"))?;
    match action {
        RolloutAction::Promote { .. } | RolloutAction::Abort
            if wanted.phase != Phase::Candidate =>
        {
            Err(refusal(pool, "has no rollout under way"))
        }
        RolloutAction::Abort if status.current_revision.is_none() => {
            Err(refusal(pool, "has no earlier revision to go back to"))
        }
        action => Ok(RolloutRequest {
            revision: wanted.name.clone(),
            action,
        }),
    }
}

/// Makes a request, in place of any that waits, and returns once the operator has taken it.
async fn send(
    api: Api<WorkflowHostPool>,
    pool: &WorkflowHostPool,
    request: &RolloutRequest,
) -> Result<()> {
    let name = pool.name_any();
    let (key, value) = request.annotation();
    let mut annotations: Map<_, _> = REQUEST_ANNOTATIONS
        .iter()
        .map(|key| (key.to_string(), Value::Null))
        .collect();
    annotations.insert(key.into(), value.into());
    let patch = Patch::Merge(json!({"metadata": {"annotations": annotations}}));
    api.patch(&name, &PatchParams::default(), &patch)
        .await
        .map_err(cluster_error)?;

    let is_taken = |pool: Option<&WorkflowHostPool>| {
        pool.is_none_or(|pool| !pool.annotations().contains_key(key))
    };
    match tokio::time::timeout(ANSWER_TIMEOUT, await_condition(api, &name, is_taken)).await {
        Ok(watched) => watched
            .map(drop)
            .map_err(|error| Error::io("cannot watch the pool")(std::io::Error::other(error))),
        Err(_) => Err(refusal(
            pool,
            "has the request, but no operator has taken it up: it stands until one does",
        )),
    }
}
