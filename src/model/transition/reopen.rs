//! How a run takes up its work again: after a redrive, or on another version.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::{JournalRecord, OpenRun};
use crate::model::job::JobState;
use crate::model::repin::{Next, Redrive, counterpart, plan_move, plan_redrive};
use crate::model::{Definition, Ending, Entry, EventKind, RedriveFrom, StageRecord};

impl OpenRun {
    /// Starts a run again whose cursor has just been made anew, held back or ready.
    /// The plan says which of its `outcomes` and steps are to be deleted.
    pub fn redrive(
        &mut self,
        ended: Ending,
        outcomes: &[StageRecord],
        from: &RedriveFrom,
    ) -> Result<Redrive, String> {
        let plan = plan_redrive(&self.definition, ended.status, outcomes, from)?;
        for stage in outcomes {
            if stage.attempt > 0 && !plan.kept.contains(&(stage.position as usize)) {
                let entry = Entry::Attempt {
                    started_at: stage.started_at,
                    worker_id: stage.worker_id.as_deref().map(String::from),
                    error: stage.error.clone(),
                };
                self.change.journal.push(JournalRecord {
                    position: stage.position,
                    attempt: stage.attempt,
                    at: stage.finished_at,
                    entry,
                });
            }
        }
        for position in &plan.renewed {
            self.change.journal.push(JournalRecord {
                position: *position as i32,
                attempt: 1,
                at: self.now,
                entry: Entry::Renewed,
            });
        }
        match &plan.next {
            Next::Stages(positions) => self.resume(positions),
            Next::Cleanup => {
                let is_kept = |stage: &&StageRecord| plan.kept.contains(&(stage.position as usize));
                self.settled = outcomes.iter().filter(is_kept).cloned().collect();
                self.restart(|run| run.clean_up(ended));
            }
        }
        Ok(plan)
    }

    /// Pins the run to `target`, or says why its finished work has no place there.
    /// `remembered` are the positions of its stages that have finished durable steps.
    pub fn move_to(
        &mut self,
        target: &Arc<Definition>,
        outcomes: &[StageRecord],
        remembered: &[usize],
    ) -> Result<(), String> {
        if self.cursor.queue.is_gate() {
            return Err("it is a gate run, which belongs to its revision".into());
        }
        if self.cursor.ending.is_some() {
            return Err("it is cleaning up, which it does on the version that did the work".into());
        }
        let source = self.definition.clone();
        let next = plan_move(&source, target, outcomes, remembered)?;
        let mut earlier_jobs = HashMap::new();
        for job in self.stage_jobs() {
            if let Some(position) = counterpart(&source, target, job.position as usize) {
                earlier_jobs.insert(position as i32, job);
            }
        }

        self.definition = target.clone();
        self.cursor.definition_id = target.id;
        self.cursor.queue = target.queue;
        let data = BTreeMap::from([("fromVersion", &source.pair.version)]);
        self.emit(EventKind::WorkflowMoved, self.now, &data);
        self.resume(&next);

        for mut job in self.stage_jobs() {
            if let Some(earlier) = earlier_jobs.get(&job.position) {
                job.attempt = earlier.attempt;
                job.forgiven_attempts = earlier.forgiven_attempts;
                self.put(job);
            }
        }
        Ok(())
    }

    /// Starts the stages at `positions`, all of one group.
    pub(super) fn resume(&mut self, positions: &[usize]) {
        let definition = self.definition.clone();
        let group = definition.structure.group_of(positions[0]);
        self.restart(|run| run.enter(group, positions.iter().copied()));
    }

    /// Has `begin` make the run's jobs anew. Any claim on the run ends, and a run that was held back
    /// stays so.
    fn restart(&mut self, begin: impl FnOnce(&mut Self)) {
        let state_before = self.cursor.state;
        let start_at = self.cursor.wake_at;
        self.change.ends_claims = true;
        self.delete_branches();
        begin(self);
        for job in self.branches.values_mut().chain([&mut self.cursor]) {
            job.has_steps = true;
            job.interrupted = true;
            if matches!(state_before, JobState::Scheduled | JobState::Held) {
                job.state = JobState::Held;
            }
        }
        if state_before == JobState::Scheduled {
            self.cursor.state = JobState::Scheduled;
            self.cursor.wake_at = start_at;
        }
    }
}
