//! What happens to an open run from outside its host: a reaper, a cancellation, a signal.

use serde::Serialize;

use super::{OpenRun, events::fits_in_event};
use crate::model::job::{Job, JobState};
use crate::model::{EventKind, Failure, Json, RunStatus, StageStatus, Timestamp};

impl OpenRun {
    /// Ends the claim on `branch` if it is past one of its own deadlines. Says whether it was.
    pub fn reap(&mut self, branch: i32) -> bool {
        let is_past = |deadline: Option<Timestamp>| deadline.is_some_and(|at| at <= self.now);
        let running = self
            .job(branch)
            .filter(|job| job.state == JobState::Running);
        match running.cloned() {
            // The lease comes first: a dead host past both deadlines says nothing against the
            // stage.
            Some(job) if is_past(job.lease_until) => self.lose_lease(job),
            Some(job) if is_past(job.cap_at) => {
                let message = "one execution lasted longer than its worker's jobAbsoluteTimeout";
                let failure = Failure::new(Failure::LEASE_ABSOLUTE_CAP, message);
                self.record_outcome(&job, Err(&failure), None);
                self.abandon(RunStatus::Failed, failure, Some(branch));
            }
            _ => return false,
        }
        self.change.ends_claims = true;
        true
    }

    fn lose_lease(&mut self, mut job: Job) {
        job.losses += 1;
        if job.losses >= Job::MAX_LOSSES {
            let message = format!(
                "its worker was lost {} times while executing it",
                job.losses
            );
            self.settle(&job, Err(&Failure::new(Failure::CRASH_LOOP, message)), None);
        } else {
            let message = "its worker stopped renewing the lease";
            self.interrupt(
                &mut job,
                &Failure::new(Failure::LEASE_HEARTBEAT_LOST, message),
                None,
            );
            job.release(JobState::Ready);
            self.put(job);
        }
    }

    /// Ends the run at once, with all its open stages.
    pub fn cancel(&mut self, reason: Option<&str>) {
        let failure = Failure::new(
            Failure::CANCELLED,
            reason.unwrap_or("the run was cancelled"),
        );
        self.abandon(RunStatus::Cancelled, failure, None);
    }

    /// Fails the run if it waits for branches that do not exist. Says whether it did.
    pub fn fail_if_stuck(&mut self) -> bool {
        let is_stuck = self.stage_jobs().is_empty();
        if is_stuck {
            let message = "it had no job, lease, timer or awaited signal left";
            self.abandon(
                RunStatus::Failed,
                Failure::new(Failure::STUCK_RUN_REAPED, message),
                None,
            );
        }
        is_stuck
    }

    /// Ends the run, and cancels its open stages but the one `already_recorded`.
    fn abandon(&mut self, status: RunStatus, failure: Failure, already_recorded: Option<i32>) {
        for job in self.stage_jobs() {
            if Some(job.branch) != already_recorded {
                self.change
                    .stages
                    .push(self.record_of(&job, StageStatus::Cancelled));
            }
        }
        self.delete_branches();
        self.change.ends_claims = true;
        self.end(status, Some(failure), None);
    }

    /// Wakes the jobs that await the signal `name`.
    pub fn signal(&mut self, name: &str, payload: &Json) {
        #[derive(Serialize)]
        struct Signalled<'a> {
            name: &'a str,
            #[serde(skip_serializing_if = "Option::is_none")]
            payload: Option<&'a Json>,
        }
        let payload = fits_in_event(payload).then_some(payload);
        self.emit(
            EventKind::StepSignalled,
            self.now,
            &Signalled { name, payload },
        );
        for mut job in self.stage_jobs() {
            if job.awaits.iter().any(|awaited| awaited == name) {
                job.release(JobState::Ready);
                self.put(job);
            }
        }
    }
}
