//! Judges the wanted revision by its stages, from when it takes real work until `rollout.watch`
//! after its promotion.

use super::observation::{Observation, Revision, StageQuery};
use super::roles;
use super::stage_rules::{broken_stage, count, percent_failed};
use crate::model::fleet::{Snapshot, StageResults};
use crate::operator::crd::FailedStage;

/// What must be read from the database for the next plan.
pub(crate) fn stage_query(revisions: &[Revision]) -> Option<StageQuery> {
    let wanted = &revisions[roles::wanted(revisions)?];
    let current = &revisions[roles::current(revisions)?];
    if let Some(failed) = &wanted.state.failed_stage {
        return Some(StageQuery {
            revision: current.name.clone(),
            previous: None,
            since: failed.rolled_back_at,
        });
    }
    let (previous, since) = match &wanted.state.probation {
        Some(probation) => (&probation.previous, probation.admitted_at),
        // Going back is how people escape a bad revision, whose runs may well fail on this one.
        None if wanted.state.has_been_current() => return None,
        None => (&current.name, wanted.state.rollout.as_ref()?.admitted_at?),
    };
    Some(StageQuery {
        revision: wanted.name.clone(),
        previous: Some(previous.clone()),
        since,
    })
}

/// The results that were read, unless they answer another question than today's.
pub(super) fn stage_results<'a>(
    seen: &Observation<'a>,
    revisions: &[Revision],
) -> Option<&'a StageResults> {
    let (query, results) = seen.stage_results?;
    (Some(query) == stage_query(revisions).as_ref()).then_some(results)
}

pub(super) fn judge(seen: &Observation, snapshot: &Snapshot, revisions: &mut [Revision]) {
    end_what_is_over(seen, snapshot, revisions);
    let (Some(index), Some(results)) = (roles::wanted(revisions), stage_results(seen, revisions))
    else {
        return;
    };
    let revision = &mut revisions[index];
    if revision.state.failed_stage.is_some() {
        return check_for_same_fault(seen, results, revision);
    }
    let slots = revision
        .profile
        .slots
        .saturating_mul(revision.ready().max(1));
    let Some(broken) = broken_stage(results, &seen.spec.rollout, slots) else {
        return;
    };
    let state = &mut revision.state;
    state.rollout = None;
    state.probation = None;
    // Without it, the revision before is current again.
    state.promotion = None;
    state.failure = Some(broken.why);
    state.failed_stage = broken.percent.map(|percent| FailedStage {
        name: broken.name,
        percent,
        rolled_back_at: snapshot.taken_at,
    });
}

fn end_what_is_over(seen: &Observation, snapshot: &Snapshot, revisions: &mut [Revision]) {
    let watch = seen.spec.rollout.watch;
    let wanted = roles::wanted(revisions);
    for index in 0..revisions.len() {
        let state = &revisions[index].state;
        let goes_on = state.probation.as_ref().is_some_and(|probation| {
            let previous = revisions.iter().find(|it| it.name == probation.previous);
            let can_go_back = previous.is_some_and(|it| it.secrets.is_ok());
            wanted == Some(index) && can_go_back && !seen.has_passed(watch, probation.promoted_at)
        });
        let state = &mut revisions[index].state;
        if !goes_on {
            state.probation = None;
        }
        state.failed_stage.take_if(|failed| {
            let elapsed = (snapshot.taken_at - failed.rolled_back_at).to_std();
            elapsed.is_ok_and(|elapsed| elapsed >= watch.0)
        });
    }
}

/// An outage that begins after a promotion hits only the new revision, until that is rolled back.
fn check_for_same_fault(seen: &Observation, of_current: &StageResults, revision: &mut Revision) {
    let policy = &seen.spec.rollout;
    let state = &mut revision.state;
    if let Some(failed) = &state.failed_stage
        && let Some(stage) = of_current.stages.iter().find(|it| it.name == failed.name)
        && count(&stage.judged) >= u64::from(policy.min_sample_size)
        && percent_failed(&stage.judged) + f64::from(policy.max_failure_percent)
            >= f64::from(failed.percent)
        && let Some(failure) = &mut state.failure
    {
        let percent = percent_failed(&stage.judged);
        failure.message += &format!(
            ". Since then {percent:.0}% have failed on the current revision too, \
             so the cause may lie elsewhere"
        );
        state.failed_stage = None;
    }
}
