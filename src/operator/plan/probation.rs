//! Judges the wanted revision by its stages, from when it takes real work until `rollout.watch`
//! after its promotion.

use super::observation::{Observation, Revision};
use super::{comparison, roles};
use crate::model::fleet::{Snapshot, StageQuery, StageResults};
use crate::operator::crd::{Explanation, FailedStage, RevisionState};

/// What must be read from the database for the next plan.
pub(crate) fn stage_query(revisions: &[Revision]) -> Option<StageQuery> {
    let wanted = &revisions[roles::wanted(revisions)?];
    let state = &wanted.state;
    if let Some(failed) = &state.failed_stage {
        return Some(StageQuery {
            revision: revisions[roles::current(revisions)?].name.clone(),
            previous: None,
            since: failed.rolled_back_at,
            alongside_since: None,
        });
    }
    let since = match &state.probation {
        Some(probation) => probation.admitted_at,
        None => state.rollout.as_ref()?.admitted_at?,
    };
    Some(StageQuery {
        revision: wanted.name.clone(),
        previous: Some(revisions[previous(revisions)?].name.clone()),
        since,
        alongside_since: state.comparison.as_ref().and_then(|it| it.counted_since),
    })
}

/// The revision against which the wanted one is being judged.
pub(super) fn previous(revisions: &[Revision]) -> Option<usize> {
    let state = &revisions[roles::wanted(revisions)?].state;
    match &state.probation {
        Some(probation) => revisions
            .iter()
            .position(|it| it.name == probation.previous),
        // Going back is how people escape a bad revision, whose runs may well fail on this one.
        None if state.has_been_current() || state.rollout.is_none() => None,
        None => roles::current(revisions),
    }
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
    let Some(index) = roles::wanted(revisions) else {
        return;
    };
    let results = stage_results(seen, revisions);
    let can_previous_answer = previous(revisions)
        .is_some_and(|previous| comparison::can_answer(seen, snapshot, &revisions[previous]));
    let revision = &mut revisions[index];
    if let Some(probation) = &revision.state.probation
        && let Some(failure) = revision.crash_loop_since(probation.started_at)
    {
        return roll_back(&mut revision.state, failure);
    }
    let Some(results) = results else {
        return;
    };
    if revision.state.failed_stage.is_some() {
        return check_for_same_fault(seen, results, revision);
    }
    let verdict = comparison::advance(seen, snapshot, results, revision, can_previous_answer);
    if let Some(broken) = verdict {
        roll_back(&mut revision.state, broken.why);
        revision.state.failed_stage = broken.percent.map(|percent| FailedStage {
            name: broken.name,
            percent,
            rolled_back_at: snapshot.taken_at,
        });
    }
}

fn roll_back(state: &mut RevisionState, failure: Explanation) {
    state.stop_judging();
    // Without it, the revision before is current again.
    state.promotion = None;
    state.failure = Some(failure);
}

fn end_what_is_over(seen: &Observation, snapshot: &Snapshot, revisions: &mut [Revision]) {
    let policy = &seen.spec.rollout;
    let wanted = roles::wanted(revisions);
    let can_go_back = previous(revisions).is_some_and(|index| revisions[index].secrets.is_ok());
    for (index, revision) in revisions.iter_mut().enumerate() {
        let state = &mut revision.state;
        let mut watch = policy.watch.0;
        if state.has_open_suspicion() {
            watch = watch.saturating_add(policy.progress_deadline.0);
        }
        state.probation.take_if(|probation| {
            wanted != Some(index) || !can_go_back || seen.has_passed(watch, probation.promoted_at)
        });
        if wanted != Some(index) || (state.probation.is_none() && state.rollout.is_none()) {
            state.comparison = None;
        }
        state
            .failed_stage
            .take_if(|failed| snapshot.has_passed(policy.watch.0, failed.rolled_back_at));
    }
}

/// If the revision before could not be asked in time, an outage shows only after the rollback.
fn check_for_same_fault(seen: &Observation, of_current: &StageResults, revision: &mut Revision) {
    let policy = &seen.spec.rollout;
    let state = &mut revision.state;
    if let Some(failed) = &state.failed_stage
        && let Some(stage) = of_current.stages.iter().find(|it| it.name == failed.name)
        && stage.judged.count() >= u64::from(policy.min_sample_size)
        && let percent = stage.judged.percent_failed()
        && percent + f64::from(policy.max_failure_percent) >= f64::from(failed.percent)
        && let Some(failure) = &mut state.failure
    {
        failure.message += &format!(
            ". Since then {percent:.0}% have failed on the current revision too, \
             so the cause may lie elsewhere"
        );
        state.failed_stage = None;
    }
}
