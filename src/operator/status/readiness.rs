//! Whether the pool has reached its spec, is on its way, or needs help.

use crate::operator::crd::{ConditionReason, ConditionType, Explanation};
use crate::operator::plan::{DatabaseState, Findings, Progress, Revision};

/// A pod's name starts with at most this much of its Deployment's.
const KEPT_OF_DEPLOYMENT_NAME: usize = 58;

/// How the pool stands towards its spec.
pub(super) enum Readiness {
    Ready(Explanation),
    /// Ready, while its pods are replaced.
    Restarting(Explanation),
    Underway(Explanation),
    Stalled(Explanation),
}

pub(super) fn about(revision: &Revision, problem: &Explanation) -> Explanation {
    problem
        .reason
        .because(format!("revision {}: {}", revision.name, problem.message))
}

pub(super) fn readiness(found: &Findings) -> Readiness {
    let name = match (&found.seen.wanted, &found.database) {
        (Err(problem), _) => return Readiness::Stalled(problem.clone()),
        (_, DatabaseState::Unknown(problem)) if !may_pass_by_itself(problem) => {
            return Readiness::Stalled(problem.clone());
        }
        (Ok(name), _) => name,
    };
    let has_begun = found
        .roles
        .wanted
        .is_some_and(|index| found.revisions[index].name == *name)
        && (found.roles.current.is_some() || found.roles.candidate.is_some());
    if found.seen.spec.paused && !has_begun {
        let message = format!("revision {name}: its rollout waits until `paused` is unset");
        return Readiness::Underway(ConditionReason::Paused.because(message));
    }
    let Some(index) = found
        .revisions
        .iter()
        .position(|revision| revision.name == *name)
    else {
        return Readiness::Underway(
            ConditionReason::Starting
                .because(format!("revision {name}: waiting for its first pod")),
        );
    };
    let revision = &found.revisions[index];
    match (&revision.state.failure, &found.database, &found.progress) {
        (Some(failure), ..) => Readiness::Stalled(rolled_back(found, name, failure)),
        (None, DatabaseState::Unknown(problem), _) => Readiness::Underway(problem.clone()),
        (None, _, Some(Progress::Stuck(problem))) => Readiness::Stalled(about(revision, problem)),
        (None, _, Some(Progress::Underway(problem))) => {
            Readiness::Underway(about(revision, problem))
        }
        (None, _, None) => routes(found).unwrap_or_else(|| availability(found, index)),
    }
}

fn rolled_back(found: &Findings, revision: &str, failure: &Explanation) -> Explanation {
    let mut message = format!(
        "revision {revision} was rolled back: {}. \
         Change the spec, or retry with `hostpool pool restart`",
        failure.message
    );
    if failure.reason == ConditionReason::FailureRateExceeded {
        let mut pods = format!("{}-{revision}", found.seen.pool_name());
        pods.truncate(KEPT_OF_DEPLOYMENT_NAME);
        message += &format!(
            ". To run again what failed on it: `hostpool run redrive --all --failed-on {pods} --move`"
        );
    }
    failure.reason.because(message)
}

/// Says so if new runs of a workflow go to a pool that seems to be gone.
fn routes(found: &Findings) -> Option<Readiness> {
    let mut abandoned = found.abandoned_workflows.iter();
    let workflow = abandoned.find(|it| it.is_misrouted && !it.is_free)?;
    let message = format!(
        "new runs of {0} are routed by the pool {1}, which has no worker and is not known to \
         exist: if it is gone, run `hostpool workflow take-over {0} --pool {2}`",
        workflow.name, workflow.owner, found.seen.pool
    );
    Some(Readiness::Stalled(
        ConditionReason::OwnedByAnotherPool.because(message),
    ))
}

fn availability(found: &Findings, current: usize) -> Readiness {
    let revision = &found.revisions[current];
    let pods = found.sizes[current].pods;
    let say = |reason: ConditionReason, message: String| about(revision, &reason.because(message));
    // A pool that grows with its load is available all the while.
    let required = pods.min(found.seen.spec.min_pods().max(1));
    let was_restarting = found
        .seen
        .status
        .condition(ConditionType::Ready)
        .is_some_and(|ready| ready.reason == ConditionReason::Restarting);
    let is_restarting = revision
        .deployment
        .as_ref()
        .is_some_and(|it| it.restarting || it.lagging && was_restarting)
        || revision.live_pods().any(|pod| revision.is_outdated(pod))
        || revision.state.launch != found.seen.revisions[current].state.launch;
    let disconnected = found.database.snapshot().map_or(0, |snapshot| {
        found.seen.disconnected_pods(snapshot, revision)
    });
    if revision.ready() - found.drains[current].retiring < required {
        Readiness::Underway(say(
            ConditionReason::PodsUnavailable,
            format!("waiting for pods{}", revision.trouble()),
        ))
    } else if pods == 0 {
        Readiness::Ready(say(
            ConditionReason::Idle,
            "current, and scaled to zero".into(),
        ))
    } else if disconnected > 0 && disconnected == revision.ready() {
        let message = "its pods run, but no worker has reached the database for 30 s: \
                       see their logs, and check the URL in their Secret";
        Readiness::Underway(say(ConditionReason::WorkersDisconnected, message.into()))
    } else if is_restarting {
        Readiness::Restarting(say(
            ConditionReason::Restarting,
            format!("replacing its pods{}", revision.trouble()),
        ))
    } else {
        Readiness::Ready(say(
            ConditionReason::Available,
            "current and available".into(),
        ))
    }
}

fn may_pass_by_itself(problem: &Explanation) -> bool {
    matches!(
        problem.reason,
        ConditionReason::DatabaseUnreachable | ConditionReason::Migrating
    )
}
