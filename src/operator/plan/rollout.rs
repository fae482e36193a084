//! How a rollout begins, what people ask of it, and how far it should have come.

use super::observation::{Observation, Revision};
use super::{restarts, roles};
use crate::model::fleet::EndedRuns;
use crate::operator::crd::{
    ConditionReason, Explanation, Rollout, RolloutAction, RolloutPolicy, RolloutStage, RolloutStep,
    Time,
};

/// The idempotency key of a rollout's gate run, so that a restarted operator finds it again.
pub(crate) fn gate_key(pool_uid: &str, revision: &Revision) -> String {
    format!(
        "gate/{pool_uid}/{}/{}",
        revision.name, revision.state.sequence
    )
}

/// Starts a rollout if the spec has turned to another revision.
pub(super) fn follow_spec(seen: &Observation, revisions: &mut [Revision]) {
    let named = seen
        .wanted
        .as_ref()
        .ok()
        .and_then(|name| revisions.iter().position(|r| r.name == *name));
    let Some(index) = named else {
        return;
    };
    let current = roles::current(revisions);
    if seen.spec.paused && current != Some(index) {
        return;
    }
    let state = &revisions[index].state;
    let is_rolled_back = state.failure.is_some() && current.is_some();
    // An inherited record may be the latest without being any of these.
    let has_begun = current == Some(index) || state.rollout.is_some() || is_rolled_back;
    if roles::wanted(revisions) != Some(index) || !has_begun {
        begin(revisions, index, seen.now);
    }
}

fn begin(revisions: &mut [Revision], index: usize, now: Time) {
    let sequence = revisions
        .iter()
        .map(|revision| revision.state.sequence)
        .max()
        .unwrap_or(0)
        + 1;
    let is_current = roles::current(revisions) == Some(index);
    let state = &mut revisions[index].state;
    state.sequence = sequence;
    state.failure = None;
    state.failed_stage = None;
    state.stop_judging();
    // The spec names its Secrets again.
    state.launch.database = None;
    state.rollout = (!is_current).then_some(Rollout {
        started_at: now,
        stage: RolloutStage::Starting,
        admitted_at: None,
        steps_done: 0,
        timer: None,
        waiting_since: None,
        most_ready: 0,
        frozen_at: None,
        baseline: EndedRuns::default(),
    });
    if !state.has_been_current() {
        // What was wrong with it may have been put right under the same tag.
        state.resolved_image = None;
        state.launch.pinned_image = None;
    }
}

pub(super) fn follow_requests(seen: &Observation, revisions: &mut [Revision]) {
    for request in seen.requests {
        let Some(index) = revisions
            .iter()
            .position(|revision| revision.name == request.revision)
        else {
            continue;
        };
        let is_wanted = roles::wanted(revisions) == Some(index);
        let can_go_back = roles::current(revisions).is_some();
        let revision = &mut revisions[index];
        match (&request.action, &mut revision.state.rollout) {
            (RolloutAction::Promote { step }, Some(rollout)) => {
                let done = step.unwrap_or(seen.spec.rollout.steps.len() as u32);
                if done > rollout.steps_done {
                    rollout.steps_done = done;
                    if rollout.stage != RolloutStage::Gate {
                        rollout.timer = None;
                    }
                }
            }
            (RolloutAction::Abort, Some(_)) if can_go_back => abandon(
                revision,
                ConditionReason::Aborted.because("its rollout was aborted"),
            ),
            (RolloutAction::Restart { token }, _)
                if revision.state.last_restart.as_ref() != Some(token) =>
            {
                revision.state.last_restart = Some(token.clone());
                restarts::restart(seen, revision, token);
                if is_wanted
                    && (revision.state.failure.is_some() || revision.state.rollout.is_some())
                {
                    begin(revisions, index, seen.now);
                }
            }
            _ => {}
        }
    }
}

pub(super) fn abandon(revision: &mut Revision, failure: Explanation) {
    revision.state.stop_judging();
    revision.state.failure = Some(failure);
}

/// The step that an admitted candidate is at. Past the last one, it grows to the pool's whole size.
pub(crate) fn step_of<'a>(policy: &'a RolloutPolicy, rollout: &Rollout) -> Option<&'a RolloutStep> {
    match rollout.stage {
        RolloutStage::Admitted => policy.steps.get(rollout.steps_done as usize),
        RolloutStage::Starting | RolloutStage::Gate => None,
    }
}

/// How many pods a candidate should reach for now. It has one even in an idle pool, or it could not
/// be judged.
pub(super) fn goal(policy: &RolloutPolicy, rollout: &Rollout, pool_size: u32) -> u32 {
    match (rollout.stage, step_of(policy, rollout)) {
        (RolloutStage::Starting | RolloutStage::Gate, _) => 1,
        (RolloutStage::Admitted, Some(step)) => (pool_size * step.percent).div_ceil(100).max(1),
        (RolloutStage::Admitted, None) => pool_size.max(1),
    }
}
