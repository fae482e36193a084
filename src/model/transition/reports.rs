//! What a host's report does to its run.

use std::time::Duration;

use super::advance::StageEnd;
use super::events::Data;
use super::{JournalRecord, OpenRun};
use crate::model::job::{CURSOR, Job, JobState};
use crate::model::report::{ClaimState, Handoff, Outcome, Report, Suspension};
use crate::model::{Awaited, Cleanup, EventKind, Failure, Group, Timestamp};

impl OpenRun {
    /// Applies a host's report, if its claim still stands.
    pub fn report(&mut self, report: &Report) -> ClaimState {
        let branch = report.job.branch;
        let held = self
            .job(branch)
            .filter(|job| job.fence() == report.job.fence());
        let Some(mut job) = held.cloned() else {
            return ClaimState::Lost;
        };
        job.writes = job.writes.wrapping_add(1);
        job.lease_until = Some(self.now + report.terms.lease);
        // A 0.1 host moves a job on to its next stage without starting this count again.
        job.forgiven_attempts = job.forgiven_attempts.min(job.attempt - 1);
        if report.has_begun() {
            self.take_notes(&mut job, report);
        }
        match &report.outcome {
            None => self.put(job),
            Some(Outcome::Completed(output)) => {
                let definition = self.definition.clone();
                let end = if report.notes.is_skipped {
                    StageEnd::Skipped(output)
                } else {
                    StageEnd::Completed(output)
                };
                if self.settle(&job, end, Some(&report.worker_id))
                    && let Some(next) = definition.structure.group_after(job.position as usize)
                {
                    self.hand_off(job, next, report);
                }
            }
            Some(Outcome::Failed {
                failure,
                retry_in: None,
            }) => {
                self.settle(&job, StageEnd::Failed(failure), Some(&report.worker_id));
            }
            Some(Outcome::Failed {
                failure,
                retry_in: Some(pause),
            }) => {
                let wake_at = Some(self.now + *pause);
                self.begin_next_attempt(&mut job, failure, wake_at, report);
                self.wait(job, wake_at, &[]);
            }
            Some(Outcome::Suspended(suspension)) => self.suspend(job, suspension, report),
            Some(Outcome::HandedBack) => {
                let failure = Failure::new(
                    Failure::INTERRUPTED,
                    "its worker stopped before it had ended",
                );
                self.interrupt(&mut job, &failure, Some(&report.worker_id));
                job.release(JobState::Ready);
                self.put(job);
            }
            Some(Outcome::Deferred(pause)) => self.wait(job, Some(self.now + *pause), &[]),
        }
        match self.job(branch) {
            Some(job) if job.claim_token == report.job.claim_token => {
                ClaimState::Holding(job.clone())
            }
            _ => ClaimState::Released,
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
            let data = Data {
                worker_id: Some(&report.worker_id),
                ..Data::default()
            };
            self.emit_for(job, EventKind::StageStarted, report.began_at, data);
        }
        self.spend(report.notes.usage);
        self.cursor.has_children |= report.notes.create_children();

        job.has_steps |= !report.notes.steps.is_empty();
        if report.notes.show_progress() {
            job.note_progress();
        }
        for step in &report.notes.steps {
            let has_lost = |error: &Failure| error.code == Failure::LOST_RACE;
            if step.kind.has_children() && step.error.as_ref().is_some_and(has_lost) {
                self.abandon_children(Some(step.position), Some(&step.name), Cleanup::Run);
            }
            self.change.steps.push(step.clone());
        }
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

    fn begin_next_attempt(
        &mut self,
        job: &mut Job,
        failure: &Failure,
        wake_at: Option<Timestamp>,
        report: &Report,
    ) {
        let data = Data {
            error: Some(failure),
            wake_at,
            ..Data::default()
        };
        self.emit_for(job, EventKind::StageRetrying, self.now, data);
        self.interrupt(job, failure, Some(&report.worker_id));
        job.attempt += 1;
        job.losses = 0;
    }

    fn suspend(&mut self, mut job: Job, suspension: &Suspension, report: &Report) {
        let Suspension {
            wake_at,
            awaits,
            is_new,
            retrying,
        } = suspension;
        if *is_new {
            let data = || Data {
                wake_at: *wake_at,
                awaits: Awaited::names(awaits, Awaited::Signal),
                awaits_messages: Awaited::names(awaits, Awaited::Message),
                awaits_children: Awaited::names(awaits, Awaited::Children),
                ..Data::default()
            };
            self.emit_for(&job, EventKind::StageSuspended, self.now, data());
            self.emit_for(&job, EventKind::WorkflowSuspended, self.now, data());
        }
        match retrying {
            Some(failure) => self.begin_next_attempt(&mut job, failure, *wake_at, report),
            None => job.interrupted = false,
        }
        // The stage's own code got as far as it could. A step counts its failures by itself.
        job.note_progress();
        self.wait(job, *wake_at, awaits);
    }

    fn wait(&mut self, mut job: Job, wake_at: Option<Timestamp>, awaits: &[Awaited]) {
        let is_due = wake_at.is_some_and(|at| at <= self.now);
        // It may have come between the stage's look and this write.
        let has_come = |(position, awaited): &(i32, Awaited)| {
            *position == job.position && awaits.contains(awaited)
        };
        if is_due || self.arrived.iter().any(has_come) {
            job.release(JobState::Ready);
        } else {
            job.release(JobState::Waiting);
            job.wake_at = wake_at;
            job.awaits = awaits.to_vec();
        }
        self.put(job);
    }

    /// Starts the `next` group. Only from one single stage to another can the host keep its claim.
    fn hand_off(&mut self, mut job: Job, next: &Group, report: &Report) {
        let can_keep = job.branch == CURSOR && !next.parallel;
        match report.handoff {
            Handoff::Keep if can_keep => {
                job.begin_stage(next.stages.start);
                job.cap_at = report.terms.cap.map(|cap| self.now + cap);
                self.put(job);
            }
            Handoff::Yield(pause) if can_keep && pause > Duration::ZERO => {
                self.enter(next, next.stages.clone());
                self.cursor.host_id = job.host_id;
                self.cursor.lease_until = Some(self.now + pause);
            }
            _ => self.enter(next, next.stages.clone()),
        }
    }
}
