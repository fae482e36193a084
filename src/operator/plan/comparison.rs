//! Tells a bad build from an outage.
//!
//! When a stage does worse on a new revision than it used to, the revision before is given some of
//! the same work at the same time. Only what the new one alone suffers is held against it.

use std::collections::BTreeSet;
use std::time::Duration;

use super::observation::{Observation, Revision};
use super::size::Size;
use super::stage_rules::StageEvidence;
use super::{probation, roles};
use crate::model::executions::StageName;
use crate::model::fleet::{Snapshot, StageResults};
use crate::operator::crd::{Comparison, Explanation, SuspectStage};

/// How long the revision before has to execute a failing stage, before the verdict goes without it.
const WAIT_FOR_FAILURES: Duration = Duration::from_secs(25);
/// The same for a stage that hangs. A worker tells of an execution once it has lasted 30 s.
const WAIT_FOR_HANGS: Duration = Duration::from_secs(90);
/// A worker's list of slow executions may be this old.
const SLOW_LIST_AGE: Duration = Duration::from_secs(10);
/// While both revisions fare alike, the counts start anew this often, so that the end of an outage
/// shows. No comparison is shorter, so that pods do not come and go.
const ROUND: Duration = Duration::from_secs(30);

/// A stage that a revision has broken.
pub(super) struct BrokenStage {
    pub name: StageName,
    /// Its failure rate, unless it hangs.
    pub percent: Option<u32>,
    pub why: Explanation,
}

/// The part that the revision before plays in a comparison.
pub(crate) struct Control {
    pub index: usize,
    /// The workflows of which it gets a share. None, until it has a worker that counts its stages.
    pub workflows: BTreeSet<String>,
    /// Those of them that the judged revision leaves to it for now. A single pod would otherwise
    /// see too little of a quiet pool's work.
    pub has_turn: BTreeSet<String>,
}

/// Begins, continues or ends a revision's comparison, and says if it has come to a verdict.
pub(super) fn advance(
    seen: &Observation,
    snapshot: &Snapshot,
    results: &StageResults,
    revision: &mut Revision,
    can_previous_answer: bool,
) -> Option<BrokenStage> {
    let policy = &seen.spec.rollout;
    let earlier = revision.state.comparison.take();
    if policy.max_failure_percent >= 100 {
        return None;
    }
    let mut comparison = earlier.unwrap_or(Comparison {
        began_at: seen.now,
        counted_since: None,
        suspects: Vec::new(),
    });
    let earlier_suspects = std::mem::take(&mut comparison.suspects);
    let is_young = !seen.has_passed(ROUND, comparison.began_at);
    let slots = revision.profile.slots;
    let mut is_round_done = true;

    for stage in &results.stages {
        let evidence = StageEvidence {
            stage,
            results,
            policy,
            slots: slots.saturating_mul(revision.ready().max(1)),
        };
        let known = earlier_suspects.iter().find(|it| it.name == stage.name);
        let is_still_worse = is_young || evidence.exceeds(&stage.judged, &stage.previous);
        let is_suspect = evidence.is_suspect() || evidence.hangs().is_some();
        if !(is_suspect || known.is_some() && is_still_worse) {
            continue;
        }
        let mut suspect = known.cloned().unwrap_or(SuspectStage {
            name: stage.name.clone(),
            failing_since: None,
            hanging_since: None,
            has_fared_alike: false,
        });
        let broken = judge_failures(seen, &evidence, &mut suspect)
            .or_else(|| judge_hanging(seen, &evidence, &mut suspect));
        if broken.is_some() {
            return broken;
        }
        suspect.has_fared_alike |= evidence.fares_alike() || evidence.is_slow_on_previous();
        is_round_done &= evidence.fares_alike();
        comparison.suspects.push(suspect);
    }

    let is_over = |since| is_round_done && snapshot.has_passed(ROUND, since);
    if can_previous_answer && comparison.counted_since.is_none_or(is_over) {
        comparison.counted_since = Some(snapshot.taken_at);
    }
    revision.state.comparison = (!comparison.suspects.is_empty()).then_some(comparison);
    None
}

fn judge_failures(
    seen: &Observation,
    evidence: &StageEvidence,
    suspect: &mut SuspectStage,
) -> Option<BrokenStage> {
    let stage = evidence.stage;
    if !evidence.fails() {
        suspect.failing_since = None;
        return None;
    }
    if stage.judged.failed >= evidence.sample() {
        suspect.failing_since.get_or_insert(seen.now);
    }
    let is_overdue = suspect
        .failing_since
        .is_some_and(|since| seen.has_passed(WAIT_FOR_FAILURES, since));
    let is_unanswered = !suspect.has_fared_alike && stage.previous_alongside.count() == 0;
    let has_recovered = stage.judged_alongside.count() > 0
        && !evidence.exceeds(&stage.judged_alongside, &stage.previous);
    let is_broken = evidence.fails_on_judged_only(suspect.has_fared_alike, is_overdue)
        || (is_overdue && is_unanswered && !has_recovered);
    is_broken.then(|| BrokenStage {
        name: stage.name.clone(),
        percent: Some(stage.judged.percent_failed().round() as u32),
        why: evidence.describe_failures(),
    })
}

fn judge_hanging(
    seen: &Observation,
    evidence: &StageEvidence,
    suspect: &mut SuspectStage,
) -> Option<BrokenStage> {
    let Some(why) = evidence.hangs().filter(|_| !evidence.is_slow_on_previous()) else {
        suspect.hanging_since = None;
        return None;
    };
    let since = *suspect.hanging_since.get_or_insert(seen.now);
    let wait = match evidence.stage.previous_alongside.succeeded {
        0 => WAIT_FOR_HANGS,
        _ => SLOW_LIST_AGE,
    };
    seen.has_passed(wait, since).then(|| BrokenStage {
        name: suspect.name.clone(),
        percent: None,
        why,
    })
}

/// Whether a revision has a worker that takes jobs and counts its stages.
pub(super) fn can_answer(seen: &Observation, snapshot: &Snapshot, revision: &Revision) -> bool {
    let Some(row) = snapshot.revision(seen.pool, &revision.name) else {
        return false;
    };
    revision
        .live_pods()
        .filter(|pod| pod.ready)
        .filter_map(|pod| row.host_in(&pod.uid))
        .any(|host| host.live && !host.is_of_first_release())
}

pub(super) fn control(
    seen: &Observation,
    snapshot: &Snapshot,
    revisions: &[Revision],
) -> Option<Control> {
    let comparison = revisions[roles::wanted(revisions)?]
        .state
        .comparison
        .as_ref()?;
    let index = probation::previous(revisions)?;
    let mut control = Control {
        index,
        workflows: BTreeSet::new(),
        has_turn: BTreeSet::new(),
    };
    if !can_answer(seen, snapshot, &revisions[index]) {
        return Some(control);
    }
    let sample = u64::from(seen.spec.rollout.min_sample_size);
    let results = seen.stage_results.map(|(_, results)| results);
    let stages = results.iter().flat_map(|it| &it.stages);
    for suspect in &comparison.suspects {
        // A child gets the version that its parent's host offers, whatever the route says.
        let callers = results.and_then(|it| it.callers.get(&suspect.name.workflow));
        let mut workflows = callers.cloned().unwrap_or_default();
        workflows.push(suspect.name.workflow.clone());
        control.workflows.extend(workflows.clone());
        if let Some(stage) = stages.clone().find(|stage| stage.name == suspect.name)
            && stage.previous_alongside.count() < sample
            && stage.previous_alongside.count() <= stage.judged_alongside.count()
        {
            control.has_turn.extend(workflows);
        }
    }
    Some(control)
}

/// Gives the revision before a pod, if it has none.
pub(super) fn keep_control_awake(seen: &Observation, control: &Control, sizes: &mut [Size]) {
    let size = &mut sizes[control.index];
    if size.pods == 0 && seen.spec.max_pods() > 0 {
        *size = Size::of(
            1,
            "it executes a stage that does worse on the new revision, to compare",
        );
    }
}
