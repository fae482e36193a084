//! How a run ends, and what it cleans up first.

use serde::{Deserialize, Serialize};

use super::{Failure, Json, Labels, RunId, RunStatus};

/// How a run ends. It is decided before its clean-ups run, and they do not change it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Ending {
    pub status: RunStatus,
    pub failure: Option<Failure>,
}

impl Ending {
    pub fn failed(failure: Failure) -> Self {
        Self {
            status: RunStatus::Failed,
            failure: Some(failure),
        }
    }
}

/// Whether a cancelled run, and each of its descendants, has its `undo` and `finally` stages run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cleanup {
    Run,
    Skip,
}

/// What a [`finally`](crate::WorkflowBuilder::finally) stage gets.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[non_exhaustive]
pub struct RunEnd {
    /// The run.
    pub id: RunId,
    /// Its labels.
    pub labels: Labels,
    /// How it ends.
    pub status: RunStatus,
    /// Why it has failed or was cancelled.
    pub error: Option<Failure>,
    /// What it was created with.
    pub input: Json,
}
