//! Ending a stage, and entering a group.

use std::sync::Arc;

use super::OpenRun;
use super::events::Data;
use crate::model::job::{CURSOR, Job, JobState};
use crate::model::{
    Cleanup, Ending, EventKind, Failure, Group, Payload, RunStatus, StageRecord, StageStatus,
};

/// How a stage ends.
#[derive(Clone, Copy)]
pub(super) enum StageEnd<'a> {
    Completed(&'a Payload),
    Skipped(&'a Payload),
    Failed(&'a Failure),
}

impl OpenRun {
    /// Records a stage's outcome, and closes the run if that was its last stage or its group has
    /// failed. Says whether the next group is to be entered.
    pub(super) fn settle(
        &mut self,
        job: &Job,
        end: StageEnd<'_>,
        worker_id: Option<&Arc<str>>,
    ) -> bool {
        self.record_outcome(job, end, worker_id);
        if let Some(ending) = self.cursor.ending.take() {
            self.clean_up(*ending);
            return false;
        }
        if job.branch != CURSOR {
            self.branches.remove(&job.branch);
            self.change.branches.insert(job.branch);
            self.cursor.open_branches -= 1;
            if self.cursor.open_branches > 0 {
                return false;
            }
        }
        let failure = self.first_failure().and_then(|stage| stage.error.clone());
        let next = self.definition.structure.group_after(job.position as usize);
        let status = match (&failure, next) {
            (None, Some(_)) => return true,
            (None, None) => RunStatus::Completed,
            (Some(_), _) => RunStatus::Failed,
        };
        self.close(Ending { status, failure });
        false
    }

    /// The first stage that has failed.
    pub(super) fn first_failure(&self) -> Option<&StageRecord> {
        let failed = self.outcomes().filter(|stage| stage.error.is_some());
        failed.min_by_key(|stage| stage.position)
    }

    /// Makes ready jobs of the stages of `group` at `positions`.
    pub(super) fn enter(&mut self, group: &Group, positions: impl Iterator<Item = usize>) {
        self.cursor.begin_stage(group.stages.start);
        self.cursor.release(JobState::Ready);
        self.cursor.open_branches = 0;
        if group.parallel {
            let template = Job {
                cost: 0,
                tokens: 0,
                begun: false,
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

    pub(super) fn record_outcome(
        &mut self,
        job: &Job,
        end: StageEnd<'_>,
        worker_id: Option<&Arc<str>>,
    ) {
        let (status, kind, output, error) = match end {
            StageEnd::Completed(output) => (
                StageStatus::Completed,
                EventKind::StageCompleted,
                Some(output),
                None,
            ),
            StageEnd::Skipped(input) => (
                StageStatus::Skipped,
                EventKind::StageSkipped,
                Some(input),
                None,
            ),
            StageEnd::Failed(failure) => (
                StageStatus::Failed,
                EventKind::StageFailed,
                None,
                Some(failure),
            ),
        };
        let data = Data {
            duration: job.started_at.map(|at| self.now.millis_since(at)),
            error,
            ..Data::default()
        };
        self.emit_for(job, kind, self.now, data);
        self.change.stages.push(StageRecord {
            worker_id: worker_id.cloned(),
            error: error.cloned(),
            output: output.cloned(),
            ..self.record_of(job, status)
        });
        self.abandon_children(Some(job.position), None, Cleanup::Run);
    }

    /// The record of a stage that ends now, with neither an output nor an error.
    pub(super) fn record_of(&self, job: &Job, status: StageStatus) -> StageRecord {
        StageRecord {
            position: job.position,
            attempt: job.attempts_begun(),
            status,
            started_at: job.started_at,
            finished_at: self.now,
            worker_id: None,
            error: None,
            output: None,
        }
    }
}
