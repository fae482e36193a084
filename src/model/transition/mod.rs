//! The rule for what follows: from an open run and something that happens to it, to one [`Change`].
//!
//! Every write to an open run is decided here, and the store applies it in one statement.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use self::events::{Data, small};
use super::job::{CURSOR, Fence, Handoff, Job, JobState, Outcome, Report, StepRecord, Verdict};
use super::{
    Definition, Entry, EventKind, EventLines, Failure, Group, Json, Payload, RunStatus,
    StageStatus, Timestamp, Usage,
};

mod events;
mod interventions;
#[cfg(test)]
mod tests;

/// A stage's one recorded outcome.
#[derive(Clone, Debug, sqlx::FromRow)]
pub(crate) struct StageRecord {
    pub position: i32,
    pub attempt: i32,
    pub status: StageStatus,
    pub started_at: Option<Timestamp>,
    pub finished_at: Timestamp,
    pub worker_id: Option<Arc<str>>,
    pub error: Option<Failure>,
    /// `None` for a completed stage whose output was too large to be worth reading.
    pub output: Option<Payload>,
}

/// A row for the journal.
#[derive(Debug)]
pub(crate) struct JournalRecord {
    pub position: i32,
    pub attempt: i32,
    pub at: Timestamp,
    pub entry: Entry,
}

/// An open run, as much of it as the rule needs, and all that is to be written about it.
#[derive(Debug)]
pub(crate) struct OpenRun {
    pub definition: Arc<Definition>,
    pub now: Timestamp,
    pub created_at: Timestamp,
    pub cursor: Job,
    /// The branches that were read or made, by number.
    pub branches: BTreeMap<i32, Job>,
    /// The parallel group's earlier outcomes, read if this change may end the group.
    pub settled: Vec<StageRecord>,
    /// The names of the signals sent so far.
    pub signals: Vec<String>,
    pub change: Change,
}

/// What is to be written beside the cursor.
#[derive(Debug, Default)]
pub(crate) struct Change {
    /// What the cursor must match. `None` when the run is locked instead.
    pub fence: Option<Fence>,
    /// Branches to write, or to delete if [`OpenRun::branches`] no longer has them.
    pub branches: BTreeSet<i32>,
    pub stages: Vec<StageRecord>,
    pub steps: Vec<StepRecord>,
    pub journal: Vec<JournalRecord>,
    pub events: EventLines,
    pub end: Option<(RunStatus, Option<Failure>)>,
    /// A host may still be executing a stage that is no longer its own.
    pub ends_claims: bool,
}

impl OpenRun {
    pub fn new(
        definition: Arc<Definition>,
        cursor: Job,
        created_at: Timestamp,
        now: Timestamp,
    ) -> Self {
        let (branches, settled, signals, change) = Default::default();
        Self {
            definition,
            now,
            created_at,
            cursor,
            branches,
            settled,
            signals,
            change,
        }
    }

    /// Applies a host's report, if its claim still stands.
    pub fn report(&mut self, report: &Report) -> Verdict {
        let branch = report.job.branch;
        let Some(mut job) = self
            .job(branch)
            .filter(|job| job.fence() == report.job.fence())
            .cloned()
        else {
            return Verdict::Lost;
        };
        job.writes = job.writes.wrapping_add(1);
        job.lease_until = Some(self.now + report.terms.lease);
        if !matches!(report.outcome, Some(Outcome::Deferred(_))) {
            self.take_notes(&mut job, report);
        }
        let worker_id = Some(&report.worker_id);
        match &report.outcome {
            None => self.put(job),
            Some(Outcome::Completed(output)) => {
                self.settle(job, Ok(output), worker_id, Some(report))
            }
            Some(Outcome::Failed {
                failure,
                retry_in: None,
            }) => self.settle(job, Err(failure), worker_id, None),
            Some(Outcome::Failed {
                failure,
                retry_in: Some(pause),
            }) => {
                let wake_at = Some(self.now + *pause);
                self.emit_for(
                    &job,
                    EventKind::StageRetrying,
                    self.now,
                    Data {
                        error: Some(failure),
                        wake_at,
                        ..Data::default()
                    },
                );
                self.interrupt(&mut job, failure, worker_id);
                (job.attempt, job.losses) = (job.attempt + 1, 0);
                self.wait(job, wake_at, &[]);
            }
            Some(Outcome::Suspended {
                wake_at,
                awaits,
                is_new,
            }) => {
                for kind in [EventKind::StageSuspended, EventKind::WorkflowSuspended]
                    .into_iter()
                    .filter(|_| *is_new)
                {
                    self.emit_for(
                        &job,
                        kind,
                        self.now,
                        Data {
                            wake_at: *wake_at,
                            awaits,
                            ..Data::default()
                        },
                    );
                }
                (job.losses, job.interrupted) = (0, false);
                self.wait(job, *wake_at, awaits);
            }
            Some(Outcome::HandedBack) => {
                (job.started_at, job.interrupted) = (None, true);
                job.release(JobState::Ready);
                self.put(job);
            }
            Some(Outcome::Deferred(pause)) => self.wait(job, Some(self.now + *pause), &[]),
        }
        match self.job(branch) {
            Some(job) if job.token == report.job.token => Verdict::Holding(job.clone()),
            _ => Verdict::Released,
        }
    }

    /// The jobs that this change leaves behind, with the cursor.
    pub fn changed_jobs(&self) -> impl Iterator<Item = &Job> {
        let branches = self
            .change
            .branches
            .iter()
            .filter_map(|branch| self.branches.get(branch));
        branches.chain(self.job(CURSOR))
    }

    fn job(&self, branch: i32) -> Option<&Job> {
        let job = if branch == CURSOR {
            Some(&self.cursor)
        } else {
            self.branches.get(&branch)
        };
        job.filter(|_| self.change.end.is_none())
    }

    fn put(&mut self, job: Job) {
        if job.branch == CURSOR {
            self.cursor = Job {
                begun: self.cursor.begun,
                cost: self.cursor.cost,
                tokens: self.cursor.tokens,
                ..job
            };
        } else {
            self.change.branches.insert(job.branch);
            self.branches.insert(job.branch, job);
        }
    }

    /// Records that the stage has begun, if that is news, and what it has noted.
    fn take_notes(&mut self, job: &mut Job, report: &Report) {
        if !self.cursor.begun {
            self.cursor.begun = true;
            self.emit(
                EventKind::WorkflowStarted,
                report.began_at,
                &Data::default(),
            );
        }
        if job.started_at.is_none() {
            job.started_at = Some(report.began_at);
            self.emit_for(
                job,
                EventKind::StageStarted,
                report.began_at,
                Data {
                    worker_id: Some(&report.worker_id),
                    ..Data::default()
                },
            );
        }
        let mut usage = self.cursor.usage();
        usage += report.notes.usage;
        (self.cursor.cost, self.cursor.tokens) = (usage.cost, usage.tokens);
        job.has_steps |= !report.notes.steps.is_empty();
        self.change.steps.extend_from_slice(&report.notes.steps);
        for (at, entry) in &report.notes.entries {
            self.emit_entry(job, *at, entry);
            self.change.journal.push(JournalRecord {
                position: job.position,
                attempt: job.attempt,
                at: *at,
                entry: entry.clone(),
            });
        }
    }

    /// Notes an execution that ended without an outcome.
    fn interrupt(&mut self, job: &mut Job, failure: &Failure, worker_id: Option<&Arc<str>>) {
        let entry = Entry::Attempt {
            started_at: job.started_at.take(),
            worker_id: worker_id.map(|id| id.to_string()),
            error: Some(failure.clone()),
        };
        self.change.journal.push(JournalRecord {
            position: job.position,
            attempt: job.attempt,
            at: self.now,
            entry,
        });
        job.interrupted = true;
    }

    fn wait(&mut self, mut job: Job, wake_at: Option<Timestamp>, awaits: &[String]) {
        // A signal may have come between the stage's look and this write.
        if wake_at.is_some_and(|at| at <= self.now)
            || awaits.iter().any(|name| self.signals.contains(name))
        {
            job.release(JobState::Ready);
        } else {
            job.release(JobState::Waiting);
            (job.wake_at, job.awaits) = (wake_at, awaits.to_vec());
        }
        self.put(job);
    }

    /// Records a stage's outcome and, if it is the last of its group, moves the run on.
    fn settle(
        &mut self,
        job: Job,
        outcome: Result<&Payload, &Failure>,
        worker_id: Option<&Arc<str>>,
        report: Option<&Report>,
    ) {
        let status = if outcome.is_ok() {
            StageStatus::Completed
        } else {
            StageStatus::Failed
        };
        self.record(&job, status, outcome.err(), outcome.ok(), worker_id);
        let is_branch = job.branch != CURSOR;
        if is_branch {
            self.branches.remove(&job.branch);
            self.change.branches.insert(job.branch);
            self.cursor.open_branches -= 1;
            if self.cursor.open_branches > 0 {
                return;
            }
        }
        let definition = self.definition.clone();
        let groups = &definition.structure.groups;
        let index = definition.structure.group_of(job.position as usize);
        let mut outcomes: Vec<_> = self.settled.iter().chain(&self.change.stages).collect();
        outcomes.sort_by_key(|stage| stage.position);
        if let Some(failure) = outcomes.iter().find_map(|stage| stage.error.clone()) {
            return self.end(RunStatus::Failed, Some(failure), None);
        }
        let Some(next) = groups.get(index + 1) else {
            let outputs: Option<Vec<_>> = outcomes
                .iter()
                .map(|stage| {
                    stage
                        .output
                        .as_ref()?
                        .inline()
                        .filter(|json| small(json))
                        .cloned()
                })
                .collect();
            let output = outputs.map(|outputs| definition.structure.join(&groups[index], &outputs));
            return self.end(RunStatus::Completed, None, output.filter(small));
        };
        match report.filter(|_| !is_branch && !next.parallel) {
            Some(Report {
                handoff: Handoff::Keep,
                terms,
                ..
            }) => {
                let mut job = job;
                job.begin_stage(next.stages.start);
                job.cap_at = terms.cap.map(|cap| self.now + cap);
                self.put(job);
            }
            Some(Report {
                handoff: Handoff::Yield(pause),
                ..
            }) if !pause.is_zero() => {
                self.enter(next, next.stages.clone());
                (self.cursor.host_id, self.cursor.lease_until) =
                    (job.host_id, Some(self.now + *pause));
            }
            _ => self.enter(next, next.stages.clone()),
        }
    }

    /// Makes ready jobs of the stages of `group` at `positions`.
    fn enter(&mut self, group: &Group, positions: impl Iterator<Item = usize>) {
        self.cursor.begin_stage(group.stages.start);
        self.cursor.release(JobState::Ready);
        self.cursor.open_branches = 0;
        if group.parallel {
            let template = Job {
                cost: 0,
                tokens: 0,
                ..self.cursor.clone()
            };
            for position in positions {
                self.put(Job {
                    branch: position as i32 + 1,
                    position: position as i32,
                    ..template.clone()
                });
                self.cursor.open_branches += 1;
            }
            self.cursor.state = JobState::Joining;
        }
    }

    fn record(
        &mut self,
        job: &Job,
        status: StageStatus,
        error: Option<&Failure>,
        output: Option<&Payload>,
        worker_id: Option<&Arc<str>>,
    ) {
        let duration = job
            .started_at
            .map(|started_at| self.now.millis_since(started_at));
        match status {
            StageStatus::Completed => self.emit_for(
                job,
                EventKind::StageCompleted,
                self.now,
                Data {
                    duration,
                    ..Data::default()
                },
            ),
            StageStatus::Failed => self.emit_for(
                job,
                EventKind::StageFailed,
                self.now,
                Data {
                    duration,
                    error,
                    ..Data::default()
                },
            ),
            _ => {}
        }
        self.change.stages.push(StageRecord {
            position: job.position,
            attempt: job.attempts_begun(),
            status,
            started_at: job.started_at,
            finished_at: self.now,
            worker_id: worker_id.cloned(),
            error: error.cloned(),
            output: output.cloned(),
        });
    }

    /// `output` is that of a completed run, if it is small enough for an event.
    fn end(&mut self, status: RunStatus, failure: Option<Failure>, output: Option<Json>) {
        let kind = match status {
            RunStatus::Completed => EventKind::WorkflowCompleted,
            RunStatus::Cancelled => EventKind::WorkflowCancelled,
            _ => EventKind::WorkflowFailed,
        };
        let data = Data {
            duration: Some(self.now.millis_since(self.created_at)),
            error: failure.as_ref(),
            total_cost: Some(self.cursor.cost as f64 / Usage::COST_UNITS),
            total_tokens: Some(self.cursor.tokens),
            output: output.as_ref(),
            output_ref: (failure.is_none() && output.is_none())
                .then(|| format!("/v1/runs/{}", self.cursor.run_id)),
            ..Data::default()
        };
        self.emit(kind, self.now, &data);
        self.change.end = Some((status, failure));
    }
}
