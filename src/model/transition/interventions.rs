//! What happens to a run from outside its host: a reaper, a cancellation, a signal, a redrive, a move.

use std::{collections::BTreeMap, sync::Arc};

use serde::Serialize;

use super::{OpenRun, events::small};
use crate::model::job::{Job, JobState};
use crate::model::{Definition, EventKind, Failure, Json, RunStatus, StageStatus, Timestamp};

impl OpenRun {
    /// Ends the claim on `branch` if it is past one of its own deadlines. Says whether it was.
    pub fn reap(&mut self, branch: i32) -> bool {
        let past =
            |deadline: Option<Timestamp>| deadline.is_some_and(|deadline| deadline <= self.now);
        let Some(mut job) = self
            .job(branch)
            .filter(|job| job.state == JobState::Running)
            .cloned()
        else {
            return false;
        };
        // The lease comes first: a dead host past both deadlines says nothing against the stage.
        if past(job.lease_until) {
            job.losses += 1;
            if job.losses >= Job::MAX_LOSSES {
                let message = format!(
                    "its worker was lost {} times while executing it",
                    job.losses
                );
                self.settle(
                    job,
                    Err(&Failure::new(Failure::CRASH_LOOP, message)),
                    None,
                    None,
                );
            } else {
                self.interrupt(
                    &mut job,
                    &Failure::new(
                        Failure::LEASE_HEARTBEAT_LOST,
                        "its worker stopped renewing the lease",
                    ),
                    None,
                );
                job.release(JobState::Ready);
                self.put(job);
            }
        } else if past(job.cap_at) {
            let failure = Failure::new(
                Failure::LEASE_ABSOLUTE_CAP,
                "one execution lasted longer than its worker's jobAbsoluteTimeout",
            );
            self.record(&job, StageStatus::Failed, Some(&failure), None, None);
            self.abandon(RunStatus::Failed, failure, Some(branch));
        } else {
            return false;
        }
        self.change.ends_claims = true;
        true
    }

    /// Ends the run at once, cancelling its open stages but the one `already_recorded`. All its branches must be read.
    pub fn abandon(&mut self, status: RunStatus, failure: Failure, already_recorded: Option<i32>) {
        let cursor = (self.cursor.open_branches == 0).then(|| self.cursor.clone());
        self.change.branches.extend(self.branches.keys());
        for job in std::mem::take(&mut self.branches)
            .into_values()
            .chain(cursor)
        {
            if Some(job.branch) != already_recorded {
                self.record(&job, StageStatus::Cancelled, None, None, None);
            }
        }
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
        self.emit(
            EventKind::StepSignalled,
            self.now,
            &Signalled {
                name,
                payload: Some(payload).filter(|payload| small(payload)),
            },
        );
        let jobs = self.branches.values().chain([&self.cursor]);
        let woken: Vec<_> = jobs
            .filter(|job| job.awaits.iter().any(|awaited| awaited == name))
            .cloned()
            .collect();
        for mut job in woken {
            job.release(JobState::Ready);
            self.put(job);
        }
    }

    /// Starts the stages at `positions`, all of one group, in `state`; each goes on from `attempt_of` its position.
    /// This is how a redriven or moved run takes up its work. Any claim on it ends.
    pub fn resume(
        &mut self,
        positions: &[usize],
        state: JobState,
        attempt_of: impl Fn(usize) -> i32,
    ) {
        self.change.ends_claims = true;
        let start_at = self.cursor.wake_at.filter(|_| state == JobState::Scheduled);
        self.change
            .branches
            .extend(std::mem::take(&mut self.branches).into_keys());
        let group = self.definition.structure.groups
            [self.definition.structure.group_of(positions[0])]
        .clone();
        self.enter(&group, positions.iter().copied());
        for job in self.branches.values_mut().chain([&mut self.cursor]) {
            (job.attempt, job.has_steps, job.interrupted) =
                (attempt_of(job.position as usize), true, true);
            if state != JobState::Ready {
                job.state = JobState::Held;
            }
        }
        if state == JobState::Scheduled {
            (self.cursor.state, self.cursor.wake_at) = (state, start_at);
        }
    }

    /// Pins the run to `target`. It must then be resumed.
    pub fn repin(&mut self, target: Arc<Definition>) {
        let from = std::mem::replace(&mut self.definition, target);
        (self.cursor.definition_id, self.cursor.queue) = (self.definition.id, self.definition.id);
        self.emit(
            EventKind::WorkflowMoved,
            self.now,
            &BTreeMap::from([("fromVersion", &from.pair.version)]),
        );
    }
}
