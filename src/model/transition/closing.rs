//! Ending a run: its clean-ups one after the other, and then its result.

use super::OpenRun;
use super::events::{Data, fits_in_event};
use crate::model::job::JobState;
use crate::model::{Cleanup, Ending, EventKind, Json, RunStatus, StageStatus, Usage};

impl OpenRun {
    /// Decides how the run ends. None of its stages may be open.
    pub(super) fn close(&mut self, ending: Ending) {
        if self.definition.structure.has_cleanups() {
            self.abandon_children(None, None, Cleanup::Run);
            self.clean_up(ending);
        } else {
            self.end(ending);
        }
    }

    /// Starts the next clean-up, or with none left ends the run.
    pub(super) fn clean_up(&mut self, ending: Ending) {
        let structure = &self.definition.structure;
        match structure.next_cleanup(ending.status, self.outcomes()) {
            Some(position) => {
                self.cursor.begin_stage(position);
                self.cursor.release(JobState::Ready);
                self.cursor.open_branches = 0;
                self.cursor.ending = Some(Box::new(ending));
            }
            None => self.end(ending),
        }
    }

    pub(super) fn end(&mut self, ending: Ending) {
        let definition = self.definition.clone();
        let id_of = |position: i32| definition.structure.stages[position as usize].id.as_str();
        let facts = self.facts.clone();
        let mut data = Data {
            duration: Some(self.now.millis_since(facts.created_at)),
            error: ending.failure.as_ref(),
            total_cost: Some(self.cursor.cost as f64 / Usage::COST_UNITS),
            total_tokens: Some(self.cursor.tokens),
            ..Data::default()
        };
        let output = self.output_for_event(ending.status);
        let kind = match ending.status {
            RunStatus::Completed => {
                data.output = output.as_ref();
                data.output_ref = output
                    .is_none()
                    .then(|| format!("/v1/runs/{}", self.cursor.run_id));
                EventKind::WorkflowCompleted
            }
            RunStatus::Cancelled => EventKind::WorkflowCancelled,
            _ => {
                data.stage_id = self.first_failure().map(|stage| id_of(stage.position));
                data.idempotency_key = facts.idempotency_key.as_deref();
                EventKind::WorkflowFailed
            }
        };
        for stage in self.outcomes() {
            let is_cleanup = definition
                .structure
                .cleanup_at(stage.position as usize)
                .is_some();
            if is_cleanup && stage.status == StageStatus::Failed {
                data.failed_cleanups.push(id_of(stage.position));
            }
        }
        self.emit(kind, self.now, &data);
        self.change.end = Some(ending);
    }

    /// The output of a run that has completed, if it is small enough.
    fn output_for_event(&self, status: RunStatus) -> Option<Json> {
        if status != RunStatus::Completed {
            return None;
        }
        let structure = &self.definition.structure;
        let group = structure.output_group();
        let mut outcomes: Vec<_> = self
            .outcomes()
            .filter(|stage| group.stages.contains(&(stage.position as usize)))
            .collect();
        outcomes.sort_by_key(|stage| stage.position);
        let mut outputs = Vec::with_capacity(outcomes.len());
        for stage in outcomes {
            let output = stage.output.as_ref()?.inline()?;
            outputs.push(fits_in_event(output).then(|| output.clone())?);
        }
        Some(structure.join(group, &outputs)).filter(fits_in_event)
    }
}
