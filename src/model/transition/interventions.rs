//! What happens to an open run from outside its host: a reaper, a cancellation, a signal, a
//! message, the end of children.

use serde::Serialize;

use super::{OpenRun, advance::StageEnd, events::fits_in_event};
use crate::model::job::{CURSOR, Job, JobState};
use crate::model::{
    Awaited, Cleanup, Ending, EventKind, Failure, Json, RunStatus, StageStatus, Timestamp, Usage,
};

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
                if job.branch == CURSOR {
                    self.settle(&job, StageEnd::Failed(&failure), None);
                } else {
                    self.record_outcome(&job, StageEnd::Failed(&failure), None);
                    self.cancel_stages(Some(branch));
                    self.close(Ending::failed(failure));
                }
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
            let failure = Failure::new(Failure::CRASH_LOOP, message);
            self.settle(&job, StageEnd::Failed(&failure), None);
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

    /// Ends the run's open stages. A run that is already cleaning up keeps the end that it has.
    pub fn cancel(&mut self, reason: Option<&str>, cleanup: Cleanup) {
        let cancelled = || Ending {
            status: RunStatus::Cancelled,
            failure: Some(Failure::new(
                Failure::CANCELLED,
                reason.unwrap_or("the run was cancelled"),
            )),
        };
        match cleanup {
            Cleanup::Run if self.cursor.ending.is_some() => {}
            Cleanup::Run => {
                self.cancel_stages(None);
                self.close(cancelled());
            }
            Cleanup::Skip => {
                self.cancel_stages(None);
                self.abandon_children(None, None, Cleanup::Skip);
                let decided = self.cursor.ending.take();
                self.end(decided.map_or_else(cancelled, |ending| *ending));
            }
        }
    }

    /// Fails the run if it waits for branches that do not exist. Says whether it did.
    pub fn fail_if_stuck(&mut self) -> bool {
        let is_stuck = self.stage_jobs().is_empty();
        if is_stuck {
            let message = "it had no job, lease, timer or awaited signal left";
            self.close(Ending::failed(Failure::new(
                Failure::STUCK_RUN_REAPED,
                message,
            )));
        }
        is_stuck
    }

    /// Cancels the open stages but the one `already_recorded`.
    fn cancel_stages(&mut self, already_recorded: Option<i32>) {
        for job in self.stage_jobs() {
            if Some(job.branch) != already_recorded {
                self.change
                    .stages
                    .push(self.record_of(&job, StageStatus::Cancelled));
            }
        }
        self.delete_branches();
        self.change.ends_claims = true;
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
        self.wake(|job| job.awaits.contains(&Awaited::Signal(name.into())));
    }

    /// Wakes the jobs that await a message on `channel`.
    pub fn message(&mut self, channel: &str, number: i32, payload: &Json) {
        #[derive(Serialize)]
        struct Sent<'a> {
            channel: &'a str,
            number: i32,
            #[serde(skip_serializing_if = "Option::is_none")]
            payload: Option<&'a Json>,
        }
        let payload = fits_in_event(payload).then_some(payload);
        self.emit(
            EventKind::MessageSent,
            self.now,
            &Sent {
                channel,
                number,
                payload,
            },
        );
        self.wake(|job| job.awaits.contains(&Awaited::Message(channel.into())));
    }

    /// Wakes the job that awaits the children of `step`, in the stage at `position`.
    pub fn children_ended(&mut self, position: Option<i32>, step: &str) {
        let awaited = Awaited::Children(step.into());
        self.wake(|job| {
            job.awaits.contains(&Awaited::AllChildren)
                || Some(job.position) == position && job.awaits.contains(&awaited)
        });
    }

    /// Adds to the run's totals.
    pub fn spend(&mut self, more: Usage) {
        let mut usage = self.cursor.usage();
        usage += more;
        self.cursor.cost = usage.cost;
        self.cursor.tokens = usage.tokens;
    }

    fn wake(&mut self, awaits_it: impl Fn(&Job) -> bool) {
        for mut job in self.stage_jobs() {
            if awaits_it(&job) {
                job.release(JobState::Ready);
                self.put(job);
            } else if job.state == JobState::Running {
                self.change.nudges = true;
            }
        }
    }
}
