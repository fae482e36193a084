//! A candidate's way from its first pod, through the gate and the steps, to promotion or rollback.

use uuid::Uuid;

use super::{Database, Findings, Observation, Revision, has_passed, roles};
use crate::operator::crd::{
    Action, Gate, Problem, Reason, Rollout, RolloutPolicy, Stage, Step, Time,
};
use crate::store::fleet::{GateRun, GateState, Outcomes, Snapshot, Trial};

/// How often a candidate's worker may restart before it is given up, without waiting for the deadline.
const RESTART_LIMIT: u32 = 3;

/// Where the candidate stands.
#[derive(Debug)]
pub(crate) enum Progress {
    Underway(Problem),
    /// It would be rolled back, if there were a revision to go back to.
    Stuck(Problem),
}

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
    if let Some(index) = named.filter(|&index| Some(index) != roles::wanted(revisions)) {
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
    state.rollout = (!is_current).then_some(Rollout {
        started_at: now,
        stage: Stage::Starting,
        steps_done: 0,
        timer: None,
        waiting_since: None,
        most_ready: 0,
        frozen_at: None,
        baseline: Outcomes::default(),
    });
    if state.promotion.is_none() {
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
            (Action::Promote { step }, Some(rollout)) => {
                let done = step.unwrap_or(seen.spec.rollout.steps.len() as u32);
                if done > rollout.steps_done {
                    rollout.steps_done = done;
                    rollout.timer = rollout.timer.filter(|_| rollout.stage == Stage::Gate);
                }
            }
            (Action::Abort, Some(_)) if can_go_back => {
                abandon(revision, Reason::Aborted.because("its rollout was aborted"))
            }
            (Action::Restart { token }, _)
                if revision.state.launch.restart_token.as_ref() != Some(token) =>
            {
                revision.state.launch.restart_token = Some(token.clone());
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

fn abandon(revision: &mut Revision, failure: Problem) {
    revision.state.rollout = None;
    revision.state.failure = Some(failure);
}

/// The step that an admitted candidate is at. Past the last one, it grows to the pool's whole size.
pub(crate) fn step_of<'a>(policy: &'a RolloutPolicy, rollout: &Rollout) -> Option<&'a Step> {
    policy
        .steps
        .get(rollout.steps_done as usize)
        .filter(|_| rollout.stage == Stage::Admitted)
}

/// How many pods a candidate should reach for now. It has one even in an idle pool, or it could not be judged.
pub(super) fn goal(policy: &RolloutPolicy, rollout: &Rollout, pool_size: u32) -> u32 {
    match (rollout.stage, step_of(policy, rollout)) {
        (Stage::Starting | Stage::Gate, _) => 1,
        (Stage::Admitted, Some(step)) => (pool_size * step.percent).div_ceil(100).max(1),
        (Stage::Admitted, None) => pool_size.max(1),
    }
}

/// Takes the candidate as far as it can go now.
pub(super) fn advance(
    seen: &Observation,
    database: &Database,
    revisions: &mut [Revision],
    pool_size: u32,
) -> (Option<Progress>, Option<GateRun>) {
    let Some(index) = roles::candidate(revisions) else {
        return (None, None);
    };
    let is_first = roles::current(revisions).is_none();
    let mut rollout = revisions[index]
        .state
        .rollout
        .clone()
        .expect("a candidate has a rollout");
    let revision = &revisions[index];
    let trial = seen
        .trial
        .as_ref()
        .filter(|(sequence, _)| *sequence == revision.state.sequence)
        .map(|(_, trial)| trial);
    let mut judge = Judge {
        seen,
        revision,
        trial,
        is_first,
        pool_size,
        gate_run: None,
    };

    let verdict = if let Database::Unknown(problem) = database {
        rollout.frozen_at.get_or_insert(seen.now);
        Verdict::Wait(problem.clone())
    } else {
        thaw(&mut rollout, seen.now);
        judge.judge(database.snapshot(), &mut rollout)
    };
    let gate_run = judge.gate_run;

    let revision = &mut revisions[index];
    revision.state.rollout = Some(rollout);
    let progress = match verdict {
        Verdict::Wait(reason) => Some(Progress::Underway(reason)),
        Verdict::Fail(failure) if is_first => Some(Progress::Stuck(failure)),
        Verdict::Fail(failure) => {
            abandon(revision, failure);
            None
        }
        Verdict::Promote => {
            revision.state.rollout = None;
            revision.state.promotion = Some(revision.state.sequence);
            None
        }
    };
    (progress, gate_run)
}

/// Moves the clocks on by the time for which they stood still.
fn thaw(rollout: &mut Rollout, now: Time) {
    if let Some(frozen_at) = rollout.frozen_at.take() {
        for clock in [&mut rollout.timer, &mut rollout.waiting_since]
            .into_iter()
            .flatten()
        {
            *clock += now - frozen_at;
        }
    }
}

enum Verdict {
    Wait(Problem),
    Fail(Problem),
    Promote,
}

struct Judge<'a> {
    seen: &'a Observation<'a>,
    revision: &'a Revision,
    trial: Option<&'a Trial>,
    is_first: bool,
    pool_size: u32,
    gate_run: Option<GateRun>,
}

impl Judge<'_> {
    fn policy(&self) -> &RolloutPolicy {
        &self.seen.spec.rollout
    }

    fn judge(&mut self, snapshot: Option<&Snapshot>, rollout: &mut Rollout) -> Verdict {
        if let Some(failure) = self.crash_loop(rollout) {
            return Verdict::Fail(failure);
        }
        if rollout.stage != Stage::Admitted {
            if let Some(verdict) = self.admit(snapshot, rollout) {
                return verdict;
            }
            if self.is_first {
                return Verdict::Promote;
            }
        }
        self.failure_rate(rollout)
            .map_or_else(|| self.ramp(rollout), Verdict::Fail)
    }

    fn crash_loop(&self, rollout: &Rollout) -> Option<Problem> {
        // A pod's creation time is cut to the second.
        let is_of_this_try =
            |created_at: Time| created_at.timestamp() >= rollout.started_at.timestamp();
        // With nothing to go back to, a worker that has recovered may go on.
        let mut pods = self
            .revision
            .live_pods()
            .filter(|pod| !(self.is_first && pod.ready));
        pods.any(|pod| pod.restarts >= RESTART_LIMIT && is_of_this_try(pod.created_at))
            .then(|| {
                Reason::CrashLooping.because(format!(
                    "its worker keeps crashing{}",
                    self.revision.trouble()
                ))
            })
    }

    /// Admits the candidate, or says why not.
    fn admit(&mut self, snapshot: Option<&Snapshot>, rollout: &mut Rollout) -> Option<Verdict> {
        let was_current = self.revision.state.promotion.is_some();
        let starting = || {
            Reason::Starting.because(format!(
                "waiting for its first pod{}",
                self.revision.trouble()
            ))
        };
        let registered = snapshot.filter(|snapshot| {
            snapshot
                .revision(self.seen.pool, &self.revision.name)
                .is_some()
        });
        let (Some(snapshot), Some(trial)) = (registered, self.trial) else {
            return Some(self.await_pods(rollout, 0, starting()));
        };
        if rollout.stage == Stage::Starting && self.revision.ready() == 0 {
            return Some(self.await_pods(rollout, 0, starting()));
        }
        (rollout.waiting_since, rollout.most_ready) = (None, 0);
        if let Some(gate) = self
            .seen
            .spec
            .rollout
            .gate
            .as_ref()
            .filter(|_| !was_current)
        {
            rollout.stage = Stage::Gate;
            let began = *rollout.timer.get_or_insert(self.seen.now);
            if let Some(verdict) = self.gate(snapshot, gate, trial, began) {
                return Some(verdict);
            }
        }
        rollout.stage = Stage::Admitted;
        rollout.timer = None;
        rollout.baseline = trial.outcomes;
        if was_current {
            rollout.steps_done = self.policy().steps.len() as u32;
        }
        None
    }

    fn gate(
        &mut self,
        snapshot: &Snapshot,
        gate: &Gate,
        trial: &Trial,
        began: Time,
    ) -> Option<Verdict> {
        let fail = |message: String| Some(Verdict::Fail(Reason::GateFailed.because(message)));
        match &trial.gate {
            Some(GateState::Completed) => return None,
            Some(GateState::Failed { run, code }) => {
                return fail(format!(
                    "its gate run ended with {code}: see `hostpool run get {run}`"
                ));
            }
            _ if has_passed(gate.timeout, began, self.seen.now) => {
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
                self.gate_run = Some(GateRun {
                    revision_id: row.id,
                    pair: snapshot.definitions[&version].pair.clone(),
                    input: gate.input.clone().unwrap_or_else(|| serde_json::json!({})),
                    key: gate_key(self.seen.uid, self.revision),
                });
            }
        }
        Some(Verdict::Wait(
            Reason::GateRunning.because(format!("running its gate, {}", gate.workflow)),
        ))
    }

    fn failure_rate(&self, rollout: &Rollout) -> Option<Problem> {
        let (now, before) = (self.trial?.outcomes, rollout.baseline);
        let failed = now.failed.saturating_sub(before.failed);
        let ended = failed + now.completed.saturating_sub(before.completed);
        let limit = self.policy().max_failure_percent;
        (ended >= u64::from(self.policy().min_sample_size)
            && failed * 100 > ended * u64::from(limit))
        .then(|| {
            Reason::FailureRateExceeded.because(format!(
                "{failed} of the {ended} runs that ended on it failed, which is more than {limit}%"
            ))
        })
    }

    fn ramp(&self, rollout: &mut Rollout) -> Verdict {
        let (ready, now) = (self.revision.ready(), self.seen.now);
        loop {
            let step = step_of(self.policy(), rollout);
            let at = |step: &Step| {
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
                    Some(place) => {
                        Reason::Ramping.because(format!("{place}, waiting for pods{trouble}"))
                    }
                    None => Reason::Replacing.because(format!(
                        "replacing the pods of the current revision{trouble}"
                    )),
                };
                return self.await_pods(rollout, ready, reason);
            }
            (rollout.waiting_since, rollout.most_ready) = (None, 0);
            let Some((step, place)) = step.zip(place) else {
                return Verdict::Promote;
            };
            let Some(pause) = step.pause else {
                return Verdict::Wait(
                    Reason::AwaitingPromotion
                        .because(format!("{place}, until `hostpool pool promote`")),
                );
            };
            if !has_passed(pause, *rollout.timer.get_or_insert(now), now) {
                return Verdict::Wait(Reason::Ramping.because(format!("{place}, for {pause}")));
            }
            rollout.steps_done += 1;
            rollout.timer = None;
        }
    }

    /// Waits for more pods. Each one that gets ready starts the deadline anew.
    fn await_pods(&self, rollout: &mut Rollout, ready: u32, reason: Problem) -> Verdict {
        if ready > rollout.most_ready {
            (rollout.waiting_since, rollout.most_ready) = (None, ready);
        }
        let deadline = self.policy().progress_deadline;
        if has_passed(
            deadline,
            *rollout.waiting_since.get_or_insert(self.seen.now),
            self.seen.now,
        ) {
            let message = format!(
                "a pod did not get ready within {deadline}{}",
                self.revision.trouble()
            );
            return Verdict::Fail(Reason::ProgressDeadlineExceeded.because(message));
        }
        Verdict::Wait(reason)
    }
}

/// Open gate runs whose rollout is over. Only their own revision could run them, so they would stay open for ever.
pub(super) fn abandoned_gate_runs(found: &Findings, snapshot: &Snapshot) -> Vec<Uuid> {
    let gating = found
        .roles
        .candidate
        .map(|i| &found.revisions[i])
        .filter(|r| r.stage() == Some(Stage::Gate));
    let awaited = gating.map(|revision| gate_key(found.seen.uid, revision));
    let gate_runs = snapshot
        .revisions_of(found.seen.pool)
        .iter()
        .flat_map(|row| &row.gate_runs);
    gate_runs
        .filter(|run| Some(&run.key) != awaited.as_ref())
        .map(|run| run.id)
        .collect()
}
