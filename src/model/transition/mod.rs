//! The rule for what follows: from an open run and something that happens to it, to one [`Change`].
//!
//! Every write to an open run is decided here, and the store applies it in one statement. `reports`
//! come from the run's host and `interventions` from elsewhere. Both end stages through `advance`,
//! and runs through `closing`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::job::{CURSOR, Fence, Job};
use super::{
    Awaited, Cleanup, Definition, Ending, Entry, EventLines, Failure, RunFacts, StageRecord,
    StepRecord, Timestamp,
};

mod advance;
mod closing;
mod events;
mod interventions;
mod reopen;
mod reports;
#[cfg(test)]
mod tests;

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
    pub facts: RunFacts,
    pub cursor: Job,
    /// The branches that were read or made, by number.
    pub branches: BTreeMap<i32, Job>,
    /// Earlier outcomes, read if this change may end a parallel group: that group's, or all if the
    /// run has clean-ups.
    pub settled: Vec<StageRecord>,
    /// Of what the reports await, that which has already come, each with its stage's position.
    pub arrived: Vec<(i32, Awaited)>,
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
    pub end: Option<Ending>,
    pub abandoned_children: Vec<Abandoned>,
    /// A host may still be executing a stage that is no longer its own.
    pub ends_claims: bool,
    /// Something has come that a stage which is executing may be waiting for.
    pub nudges: bool,
}

/// Children that nothing waits for any more: those of a step, of a stage, or of the whole run.
#[derive(Debug)]
pub(crate) struct Abandoned {
    pub position: Option<i32>,
    pub step: Option<String>,
    pub cleanup: Cleanup,
}

impl OpenRun {
    pub fn new(definition: Arc<Definition>, cursor: Job, facts: RunFacts, now: Timestamp) -> Self {
        Self {
            definition,
            now,
            facts,
            cursor,
            branches: BTreeMap::new(),
            settled: vec![],
            arrived: vec![],
            change: Change::default(),
        }
    }

    /// The jobs that this change leaves behind, with the cursor.
    pub fn changed_jobs(&self) -> impl Iterator<Item = &Job> {
        let branches = self.change.branches.iter();
        let branches = branches.filter_map(|branch| self.branches.get(branch));
        branches.chain(self.job(CURSOR))
    }

    /// The jobs of the open stages. All its branches must have been read.
    fn stage_jobs(&self) -> Vec<Job> {
        if self.cursor.open_branches == 0 {
            vec![self.cursor.clone()]
        } else {
            self.branches.values().cloned().collect()
        }
    }

    fn job(&self, branch: i32) -> Option<&Job> {
        match branch {
            _ if self.change.end.is_some() => None,
            CURSOR => Some(&self.cursor),
            _ => self.branches.get(&branch),
        }
    }

    /// Replaces a job. The run's own counters, which the cursor carries, stay as they are.
    fn put(&mut self, job: Job) {
        if job.branch == CURSOR {
            self.cursor = Job {
                begun: self.cursor.begun,
                cost: self.cursor.cost,
                tokens: self.cursor.tokens,
                has_children: self.cursor.has_children,
                ..job
            };
        } else {
            self.change.branches.insert(job.branch);
            self.branches.insert(job.branch, job);
        }
    }

    /// The outcomes that were read, and those of this change.
    fn outcomes(&self) -> impl Iterator<Item = &StageRecord> {
        self.settled.iter().chain(&self.change.stages)
    }

    fn abandon_children(&mut self, position: Option<i32>, step: Option<&str>, cleanup: Cleanup) {
        if self.cursor.has_children {
            self.change.abandoned_children.push(Abandoned {
                position,
                step: step.map(String::from),
                cleanup,
            });
        }
    }

    fn delete_branches(&mut self) {
        self.change.branches.extend(self.branches.keys());
        self.branches.clear();
    }

    /// Notes an execution that ended without an outcome.
    fn interrupt(&mut self, job: &mut Job, failure: &Failure, worker_id: Option<&str>) {
        let entry = Entry::Attempt {
            started_at: job.started_at.take(),
            worker_id: worker_id.map(String::from),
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
}
