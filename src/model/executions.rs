//! How a pool's hosts say that their stages fare, by which a new revision is judged.

use std::fmt;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct StageName {
    pub workflow: String,
    pub stage: String,
}

impl fmt::Display for StageName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "stage {} of {}", self.stage, self.workflow)
    }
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
    #[cfg(feature = "operator")]
    pub fn count(&self) -> u64 {
        self.succeeded + self.failed
    }

    #[cfg(feature = "operator")]
    pub fn percent_failed(&self) -> f64 {
        100.0 * self.failed as f64 / self.count().max(1) as f64
    }

    pub fn plus(&self, more: &Self) -> Self {
        Self {
            succeeded: self.succeeded + more.succeeded,
            failed: self.failed + more.failed,
            failed_at_first: self.failed_at_first + more.failed_at_first,
            longest_seconds: self.longest_seconds.max(more.longest_seconds),
            failed_run: more.failed_run.or(self.failed_run),
        }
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
