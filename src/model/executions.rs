//! How a pool's hosts say that their stages fare, by which a new revision is judged.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct StageName {
    pub workflow: String,
    pub stage: String,
}

/// The executions of one stage that ended in some time. A failure counts even if it is retried.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct EndedExecutions {
    pub succeeded: u64,
    pub failed: u64,
    /// The failures that were a first attempt, which is about the number of runs that met one.
    pub failed_at_first: u64,
    /// Of those that succeeded.
    pub longest_seconds: f64,
    pub failed_run: Option<Uuid>,
}

impl EndedExecutions {
    pub fn add(&mut self, more: &Self) {
        self.succeeded += more.succeeded;
        self.failed += more.failed;
        self.failed_at_first += more.failed_at_first;
        self.longest_seconds = self.longest_seconds.max(more.longest_seconds);
        self.failed_run = more.failed_run.or(self.failed_run);
    }
}

/// An execution that has been going on for a while.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct SlowExecution {
    #[serde(flatten)]
    pub name: StageName,
    pub run: Uuid,
    pub seconds: f64,
}
