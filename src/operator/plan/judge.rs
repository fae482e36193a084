//! A candidate's way from its first pod, through the gate and the steps, to promotion or rollback.

use super::observation::{DatabaseState, Observation, Revision};
use super::rollout::{abandon, gate_key, goal, step_of};
use super::{probation, registration, roles};
use crate::model::fleet::{CandidateResults, GateRun, GateState, Snapshot, StageResults};
use crate::operator::crd::{
    ConditionReason, Explanation, Gate, Probation, Rollout, RolloutPolicy, RolloutStage,
    RolloutStep, Time,
};

/// Where the candidate stands.
#[derive(Debug)]
pub(crate) enum Progress {
    Underway(Explanation),
    /// It would be rolled back, if there were a revision to go back to.
    Stuck(Explanation),
}

#[derive(Default)]
pub(super) struct Advance {
    pub progress: Option<Progress>,
    pub start_gate: Option<GateRun>,
}

/// Takes the candidate as far as it can go now.
pub(super) fn advance(
    seen: &Observation,
    database: &DatabaseState,
    revisions: &mut [Revision],
    pool_size: u32,
) -> Advance {
    let Some(index) = roles::candidate(revisions) else {
        return Advance::default();
    };
    let current = roles::current(revisions).map(|current| revisions[current].name.clone());
    let is_first = current.is_none();
    let mut rollout = revisions[index]
        .state
        .rollout
        .clone()
        .expect("a candidate has a rollout");
    let revision = &revisions[index];
    let results = seen
        .rollout_results
        .as_ref()
        .filter(|read| read.sequence == revision.state.sequence)
        .map(|read| &read.results);
    let row = database
        .snapshot()
        .and_then(|it| it.revision(seen.pool, &revision.name));
    let mut hosts = row.iter().flat_map(|row| &row.hosts);
    let mut judge = Judge {
        seen,
        stages: probation::stage_results(seen, revisions),
        reports_stages: hosts.any(|host| !host.is_of_first_release()),
        revision,
        results,
        is_first,
        pool_size,
        start_gate: None,
    };

    let decision = if let DatabaseState::Unknown(problem) = database {
        rollout.frozen_at.get_or_insert(seen.now);
        RolloutDecision::Wait(problem.clone())
    } else if seen.spec.paused {
        rollout.frozen_at.get_or_insert(seen.now);
        judge.hold(&rollout)
    } else {
        resume_clocks(&mut rollout, seen.now);
        judge.judge(database.snapshot(), &mut rollout)
    };
    let start_gate = judge.start_gate;
    if rollout.stage == RolloutStage::Admitted
        && let Some(snapshot) = database.snapshot()
    {
        rollout.admitted_at.get_or_insert(snapshot.taken_at);
    }
    let admitted_at = rollout.admitted_at;
    let started_at = rollout.started_at;

    let revision = &mut revisions[index];
    revision.state.rollout = Some(rollout);
    let progress = match decision {
        RolloutDecision::Wait(reason) => Some(Progress::Underway(reason)),
        RolloutDecision::Fail(failure) if is_first => Some(Progress::Stuck(failure)),
        RolloutDecision::Fail(failure) => {
            abandon(revision, failure);
            None
        }
        RolloutDecision::Promote => {
            if !revision.state.has_been_current()
                && let Some(previous) = current
                && let Some(admitted_at) = admitted_at
            {
                revision.state.probation = Some(Probation {
                    previous,
                    started_at,
                    admitted_at,
                    promoted_at: seen.now,
                });
            }
            revision.state.rollout = None;
            revision.state.promotion = Some(revision.state.sequence);
            None
        }
    };
    Advance {
        progress,
        start_gate,
    }
}

/// Moves the clocks on by the time for which they stood still.
fn resume_clocks(rollout: &mut Rollout, now: Time) {
    if let Some(frozen_at) = rollout.frozen_at.take() {
        for clock in [&mut rollout.timer, &mut rollout.waiting_since]
            .into_iter()
            .flatten()
        {
            *clock += now - frozen_at;
        }
    }
}

enum RolloutDecision {
    Wait(Explanation),
    Fail(Explanation),
    Promote,
}

struct Judge<'a> {
    seen: &'a Observation<'a>,
    revision: &'a Revision,
    results: Option<&'a CandidateResults>,
    stages: Option<&'a StageResults>,
    /// Its workers are of a release that does, so `probation` judges it.
    reports_stages: bool,
    is_first: bool,
    pool_size: u32,
    start_gate: Option<GateRun>,
}

impl Judge<'_> {
    fn policy(&self) -> &RolloutPolicy {
        &self.seen.spec.rollout
    }

    fn judge(&mut self, snapshot: Option<&Snapshot>, rollout: &mut Rollout) -> RolloutDecision {
        if let Some(failure) = self.crash_loop(rollout) {
            return RolloutDecision::Fail(failure);
        }
        if rollout.stage != RolloutStage::Admitted {
            if let Some(decision) = self.admit(snapshot, rollout) {
                return decision;
            }
            if self.is_first {
                return RolloutDecision::Promote;
            }
        }
        match self.failure_rate(rollout) {
            Some(failure) => RolloutDecision::Fail(failure),
            None => self.ramp(rollout),
        }
    }

    /// A paused candidate comes no further, but it may not go on doing harm.
    fn hold(&self, rollout: &Rollout) -> RolloutDecision {
        let mut failure = self.crash_loop(rollout);
        if rollout.stage == RolloutStage::Admitted {
            failure = failure.or_else(|| self.failure_rate(rollout));
        }
        match failure {
            Some(failure) => RolloutDecision::Fail(failure),
            None => RolloutDecision::Wait(
                ConditionReason::Paused.because("its rollout is held by `paused`"),
            ),
        }
    }

    fn crash_loop(&self, rollout: &Rollout) -> Option<Explanation> {
        // With nothing to go back to, a worker that has recovered may go on.
        if self.is_first && self.revision.ready() == self.revision.live() {
            return None;
        }
        self.revision.crash_loop_since(rollout.started_at)
    }

    /// Admits the candidate, or says why not.
    fn admit(
        &mut self,
        snapshot: Option<&Snapshot>,
        rollout: &mut Rollout,
    ) -> Option<RolloutDecision> {
        let was_current = self.revision.state.has_been_current();
        let starting = || {
            ConditionReason::Starting.because(format!(
                "waiting for its first pod{}",
                self.revision.trouble()
            ))
        };
        let registered = snapshot.filter(|snapshot| {
            let row = snapshot.revision(self.seen.pool, &self.revision.name);
            row.is_some_and(|row| registration::correction(snapshot, row, self.revision).is_none())
        });
        let (Some(snapshot), Some(results)) = (registered, self.results) else {
            return Some(self.await_pods(rollout, 0, starting()));
        };
        if rollout.stage == RolloutStage::Starting && self.revision.ready() == 0 {
            return Some(self.await_pods(rollout, 0, starting()));
        }
        rollout.waiting_since = None;
        rollout.most_ready = 0;
        if !was_current && let Some(gate) = &self.seen.spec.rollout.gate {
            rollout.stage = RolloutStage::Gate;
            let began = *rollout.timer.get_or_insert(self.seen.now);
            if let Some(decision) = self.gate(snapshot, gate, results, began) {
                return Some(decision);
            }
        }
        rollout.stage = RolloutStage::Admitted;
        rollout.timer = None;
        rollout.baseline = results.outcomes;
        if was_current {
            rollout.steps_done = self.policy().steps.len() as u32;
        }
        None
    }

    fn gate(
        &mut self,
        snapshot: &Snapshot,
        gate: &Gate,
        results: &CandidateResults,
        began: Time,
    ) -> Option<RolloutDecision> {
        let fail = |message: String| {
            Some(RolloutDecision::Fail(
                ConditionReason::GateFailed.because(message),
            ))
        };
        match &results.gate {
            Some(GateState::Completed) => return None,
            Some(GateState::Failed { run, code }) => {
                return fail(format!(
                    "its gate run ended with {code}: see `hostpool run get {run}`"
                ));
            }
            _ if self.seen.has_passed(gate.timeout, began) => {
                return fail(format!(
                    "its gate run did not finish within {}{}",
                    gate.timeout,
                    self.revision.trouble()
                ));
            }
            Some(GateState::Open) => {}
            None => {
                let row = snapshot
                    .revision(self.seen.pool, &self.revision.name)
                    .expect("it has registered");
                let Some(version) = snapshot.offer(row, &gate.workflow) else {
                    return fail(format!(
                        "it does not serve the gate's workflow, {}",
                        gate.workflow
                    ));
                };
                self.start_gate = Some(GateRun {
                    revision_id: row.id,
                    pair: snapshot.definitions[&version].pair.clone(),
                    input: gate.input.clone().unwrap_or_else(|| serde_json::json!({})),
                    key: gate_key(self.seen.uid, self.revision),
                });
            }
        }
        Some(RolloutDecision::Wait(
            ConditionReason::GateRunning.because(format!("running its gate, {}", gate.workflow)),
        ))
    }

    /// Workers of release 0.1 tell only how runs end.
    fn failure_rate(&self, rollout: &Rollout) -> Option<Explanation> {
        if self.reports_stages {
            return None;
        }
        // Going back is how people escape a bad revision, whose runs may well fail on this one.
        if self.revision.state.has_been_current() {
            return None;
        }
        let now = self.results?.outcomes;
        let before = rollout.baseline;
        let failed = now.failed.saturating_sub(before.failed);
        let ended = failed + now.completed.saturating_sub(before.completed);
        let limit = self.policy().max_failure_percent;
        (ended >= u64::from(self.policy().min_sample_size)
            && failed * 100 > ended * u64::from(limit))
        .then(|| {
            ConditionReason::FailureRateExceeded.because(format!(
                "{failed} of the {ended} runs that ended on it failed, which is more than {limit}%"
            ))
        })
    }

    fn ramp(&self, rollout: &mut Rollout) -> RolloutDecision {
        let ready = self.revision.ready();
        loop {
            let step = step_of(self.policy(), rollout);
            let at = |step: &RolloutStep| {
                format!(
                    "at step {} of {}, with {}%",
                    rollout.steps_done + 1,
                    self.policy().steps.len(),
                    step.percent
                )
            };
            let place = step.map(at);
            if ready < goal(self.policy(), rollout, self.pool_size) {
                let trouble = self.revision.trouble();
                let reason = match place {
                    Some(place) => ConditionReason::Ramping
                        .because(format!("{place}, waiting for pods{trouble}")),
                    None => ConditionReason::Replacing.because(format!(
                        "replacing the pods of the current revision{trouble}"
                    )),
                };
                return self.await_pods(rollout, ready, reason);
            }
            rollout.waiting_since = None;
            rollout.most_ready = 0;
            let Some((step, place)) = step.zip(place) else {
                return RolloutDecision::Promote;
            };
            let Some(pause) = step.pause else {
                return RolloutDecision::Wait(
                    ConditionReason::AwaitingPromotion
                        .because(format!("{place}, until `hostpool pool promote`")),
                );
            };
            let began = *rollout.timer.get_or_insert(self.seen.now);
            if !self.seen.has_passed(pause, began) {
                return RolloutDecision::Wait(
                    ConditionReason::Ramping.because(format!("{place}, for {pause}")),
                );
            }
            let longest = pause.0.saturating_add(self.policy().progress_deadline.0);
            let is_undecided = self.lacks_sample() || self.revision.state.has_open_suspicion();
            if is_undecided && !self.seen.has_passed(longest, began) {
                let message = format!("{place}, until it has executed enough stages to be judged");
                return RolloutDecision::Wait(ConditionReason::Ramping.because(message));
            }
            rollout.steps_done += 1;
            rollout.timer = None;
        }
    }

    fn lacks_sample(&self) -> bool {
        let Some(results) = self.stages.filter(|_| self.reports_stages) else {
            return false;
        };
        let most = results.stages.iter().map(|it| it.judged.count()).max();
        results.has_traffic
            && self.policy().max_failure_percent < 100
            && most.unwrap_or(0) < u64::from(self.policy().min_sample_size)
    }

    /// Waits for more pods. Each one that gets ready starts the deadline anew.
    fn await_pods(
        &self,
        rollout: &mut Rollout,
        ready: u32,
        reason: Explanation,
    ) -> RolloutDecision {
        if ready > rollout.most_ready {
            rollout.waiting_since = None;
            rollout.most_ready = ready;
        }
        let deadline = self.policy().progress_deadline;
        let since = *rollout.waiting_since.get_or_insert(self.seen.now);
        if self.seen.has_passed(deadline, since) {
            let message = format!(
                "a pod did not get ready within {deadline}{}",
                self.revision.trouble()
            );
            return RolloutDecision::Fail(
                ConditionReason::ProgressDeadlineExceeded.because(message),
            );
        }
        RolloutDecision::Wait(reason)
    }
}
