//! The rule for what follows: from an open run and something that happens to it, to one [`Change`].
//!
//! Every write to an open run is decided here, and the store applies it in one statement. `reports`
//! come from the run's host and `interventions` from elsewhere. Both end stages through `advance`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::job::{CURSOR, Fence, Job};
use super::{
    Definition, Entry, EventLines, Failure, RunStatus, StageRecord, StepRecord, Timestamp,
};

mod advance;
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
    pub end: Option<End>,
    /// A host may still be executing a stage that is no longer its own.
    pub ends_claims: bool,
}

/// How a run ends.
#[derive(Debug)]
pub(crate) struct End {
    pub status: RunStatus,
    pub failure: Option<Failure>,
}

impl OpenRun {
    pub fn new(
        definition: Arc<Definition>,
        cursor: Job,
        created_at: Timestamp,
        now: Timestamp,
    ) -> Self {
        Self {
            definition,
            now,
            created_at,
            cursor,
            branches: BTreeMap::new(),
            settled: vec![],
            signals: vec![],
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
                ..job
            };
        } else {
            self.change.branches.insert(job.branch);
            self.branches.insert(job.branch, job);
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
