//! Ending a stage, entering a group, and ending the run.

use std::sync::Arc;

use super::events::{Data, fits_in_event};
use super::{End, OpenRun};
use crate::model::job::{CURSOR, Job, JobState};
use crate::model::{
    EventKind, Failure, Group, Json, Payload, RunStatus, StageRecord, StageStatus, Usage,
};

impl OpenRun {
    /// Records a stage's outcome, and ends the run if that was its last stage or its group has
    /// failed. Says whether the next group is to be entered.
    pub(super) fn settle(
        &mut self,
        job: &Job,
        outcome: Result<&Payload, &Failure>,
        worker_id: Option<&Arc<str>>,
    ) -> bool {
        self.record_outcome(job, outcome, worker_id);
        if job.branch != CURSOR {
            self.branches.remove(&job.branch);
            self.change.branches.insert(job.branch);
            self.cursor.open_branches -= 1;
            if self.cursor.open_branches > 0 {
                return false;
            }
        }
        let mut outcomes: Vec<_> = self.settled.iter().chain(&self.change.stages).collect();
        outcomes.sort_by_key(|stage| stage.position);
        if let Some(failure) = outcomes.iter().find_map(|stage| stage.error.clone()) {
            self.end(RunStatus::Failed, Some(failure), None);
            return false;
        }
        if self
            .definition
            .structure
            .group_after(job.position as usize)
            .is_some()
        {
            return true;
        }
        let output = self.output_for_event(&outcomes);
        self.end(RunStatus::Completed, None, output);
        false
    }

    /// The run's output from the `outcomes` of its last group, if it is small enough.
    fn output_for_event(&self, outcomes: &[&StageRecord]) -> Option<Json> {
        let mut outputs = Vec::with_capacity(outcomes.len());
        for stage in outcomes {
            let output = stage.output.as_ref()?.inline()?;
            outputs.push(fits_in_event(output).then(|| output.clone())?);
        }
        let structure = &self.definition.structure;
        Some(structure.join(structure.output_group(), &outputs)).filter(fits_in_event)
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
        outcome: Result<&Payload, &Failure>,
        worker_id: Option<&Arc<str>>,
    ) {
        let (status, kind) = match outcome {
            Ok(_) => (StageStatus::Completed, EventKind::StageCompleted),
            Err(_) => (StageStatus::Failed, EventKind::StageFailed),
        };
        let data = Data {
            duration: job.started_at.map(|at| self.now.millis_since(at)),
            error: outcome.err(),
            ..Data::default()
        };
        self.emit_for(job, kind, self.now, data);
        self.change.stages.push(StageRecord {
            worker_id: worker_id.cloned(),
            error: outcome.err().cloned(),
            output: outcome.ok().cloned(),
            ..self.record_of(job, status)
        });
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

    /// `output` is that of a completed run, if it is small enough for an event.
    pub(super) fn end(
        &mut self,
        status: RunStatus,
        failure: Option<Failure>,
        output: Option<Json>,
    ) {
        let kind = match status {
            RunStatus::Completed => EventKind::WorkflowCompleted,
            RunStatus::Cancelled => EventKind::WorkflowCancelled,
            _ => EventKind::WorkflowFailed,
        };
        let is_by_reference = failure.is_none() && output.is_none();
        let data = Data {
            duration: Some(self.now.millis_since(self.created_at)),
            error: failure.as_ref(),
            total_cost: Some(self.cursor.cost as f64 / Usage::COST_UNITS),
            total_tokens: Some(self.cursor.tokens),
            output: output.as_ref(),
            output_ref: is_by_reference.then(|| format!("/v1/runs/{}", self.cursor.run_id)),
            ..Data::default()
        };
        self.emit(kind, self.now, &data);
        self.change.end = Some(End { status, failure });
    }
}
