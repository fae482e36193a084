//! Why a stage or a run failed.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::limits;

/// The error of a stage or a run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[cfg_attr(feature = "cli", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Failure {
    /// The kind of failure: one of the engine's, or a stage's own.
    pub code: String,
    /// What happened.
    pub message: String,
}

impl Failure {
    /// The stage returned an error.
    pub const STAGE_FAILED: &str = "STAGE_FAILED";
    /// The stage panicked.
    pub const PANIC: &str = "PANIC";
    /// An attempt or a wait ran out of time.
    pub const TIMEOUT: &str = "TIMEOUT";
    /// The stage's input or config does not fit.
    pub const INVALID_INPUT: &str = "INVALID_INPUT";
    /// The stage's output is not JSON, or is past a limit.
    pub const INVALID_OUTPUT: &str = "INVALID_OUTPUT";
    /// A durable step's name is used twice, or its record does not fit the code.
    pub const INVALID_STEP: &str = "INVALID_STEP";
    /// One claim lasted longer than `jobAbsoluteTimeout`.
    pub const LEASE_ABSOLUTE_CAP: &str = "LEASE_ABSOLUTE_CAP";
    /// The host stopped renewing its lease. The stage runs again.
    pub const LEASE_HEARTBEAT_LOST: &str = "LEASE_HEARTBEAT_LOST";
    /// The worker stopped before the stage had ended. The stage runs again.
    pub const INTERRUPTED: &str = "INTERRUPTED";
    /// The step was ended because another branch of its race came first.
    pub const LOST_RACE: &str = "LOST_RACE";
    /// The stage lost its host too many times.
    pub const CRASH_LOOP: &str = "CRASH_LOOP";
    /// The run had no job, lease, timer or awaited signal left.
    pub const STUCK_RUN_REAPED: &str = "STUCK_RUN_REAPED";
    /// The run was cancelled.
    pub const CANCELLED: &str = "CANCELLED";

    pub(crate) fn new(code: &str, message: impl Into<String>) -> Self {
        Self {
            code: limits::clip(code.into()),
            message: limits::clip(message.into()),
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.code, self.message)
    }
}
