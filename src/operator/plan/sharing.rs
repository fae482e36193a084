//! How the pool's pods pass from one revision to the next during a rollout.

use super::observation::{Observation, Revision};
use super::roles::Roles;
use super::rollout;
use super::size::Size;
use crate::operator::crd::{ReplacementBudget, Rollout, RolloutStage};

/// Divides the pool's size between the current revision, the candidate and those that stand in,
/// within `maxSurge` and `maxUnavailable`. Pods that a revision needs for its own work come on top.
pub(super) fn share_pool(
    seen: &Observation,
    revisions: &[Revision],
    roles: &Roles,
    current: usize,
    total: u32,
    sizes: &mut [Size],
) {
    let policy = &seen.spec.rollout;
    let ReplacementBudget { surge, unavailable } = policy.budget(total);
    let candidate = roles
        .candidate
        .and_then(|i| Some((i, revisions[i].state.rollout.as_ref()?)));

    let goal = |index: usize, rollout: &Rollout| {
        let goal = rollout::goal(policy, rollout, total);
        if seen.spec.paused {
            goal.min(revisions[index].replicas().max(1))
        } else {
            goal
        }
    };

    let mut share = total;
    if let Some((index, rollout)) = candidate {
        let given_up = match rollout.stage {
            RolloutStage::Admitted => revisions[index].ready() + unavailable,
            // No working pod makes way for an untried one, unless there is no other room.
            RolloutStage::Starting | RolloutStage::Gate if surge > 0 => 0,
            RolloutStage::Starting | RolloutStage::Gate => 1,
        };
        let stays = surge > 0 || rollout::step_of(policy, rollout).is_some();
        share -= given_up.min(goal(index, rollout)).min(total);
        if stays && total > 0 {
            share = share.max(1);
        }
    }

    let mut shortfall = share.saturating_sub(revisions[current].ready() + unavailable);
    let mut standing_in = 0;
    for (index, revision) in revisions.iter().enumerate() {
        let pods = shortfall.min(revision.replicas());
        if roles.is_old(index) && revision.is_admitted() && pods > 0 {
            let reason = "it stands in until the current revision has its pods back";
            sizes[index] = Size {
                stands_in: true,
                ..Size::of(pods.max(sizes[index].pods), reason)
            };
            shortfall -= pods;
            standing_in += pods;
        }
    }

    let grow = |index: usize, goal: u32, others: u32| {
        goal.min(
            (total + surge)
                .saturating_sub(others)
                .max(revisions[index].replicas()),
        )
    };
    let share = grow(current, share, standing_in);
    let reason = match (candidate, total, &seen.spec.autoscaling) {
        (Some(_), ..) => "it serves until the candidate has taken over",
        (None, 0, Some(_)) => "the pool is idle, and work will wake it",
        (None, _, Some(_)) => "it is sized by its due and running jobs",
        (None, _, None) => "it is sized by `replicas`",
    };
    sizes[current] = Size::of(share.max(sizes[current].pods), reason);

    if let Some((index, rollout)) = candidate {
        let yet_to_go = revisions[current]
            .live()
            .saturating_sub(sizes[current].pods);
        let pods = grow(index, goal(index, rollout), share + standing_in + yet_to_go);
        sizes[index] = Size::of(pods.max(sizes[index].pods).max(1), "it is being rolled out");
    }
}
