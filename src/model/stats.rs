//! What a host tells about itself.

use serde::{Deserialize, Serialize};

use super::Timestamp;

/// A host's counters and the health of its event sink.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "cli", derive(utoipa::ToSchema))]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct HostStats {
    /// Its label.
    pub worker_id: String,
    /// Executions of a stage that it has recorded.
    pub jobs_processed: u64,
    /// Rounds of upkeep that it has made.
    pub orchestration_ticks: u64,
    /// Whether it has started and not stopped.
    pub is_running: bool,
    /// Milliseconds since it started.
    pub uptime_ms: u64,
    /// How many stages it can execute at once.
    pub slots: u32,
    /// How many it is executing.
    pub running_jobs: u32,
    /// Whether notifications reach it. Without them it polls.
    pub listening: bool,
    /// How its deliveries are going.
    pub event_sink: SinkHealth,
}

/// Whether a sink takes what it is given.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "cli", derive(utoipa::ToSchema))]
#[serde(rename_all = "lowercase")]
pub enum SinkStatus {
    /// No delivery has failed, or one has succeeded since and no event awaits a retry.
    #[default]
    Healthy,
    /// A delivery failed, and none has succeeded since or events await a retry. Runs go on.
    Degraded,
}

/// The health of an event sink, as one host sees it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "cli", derive(utoipa::ToSchema))]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct SinkHealth {
    /// Healthy or degraded.
    pub status: SinkStatus,
    /// When that status began, in milliseconds since the Unix epoch.
    pub since: i64,
    /// Flushes in a row that failed to deliver an event.
    pub consecutive_failures: u32,
    /// Events that this process has given up on.
    pub dead_lettered: u64,
    /// What the latest failure was, while degraded.
    pub last_error: Option<String>,
}

impl SinkHealth {
    /// When the status began.
    pub fn since(&self) -> Timestamp {
        Timestamp::from_micros(self.since.saturating_mul(1000))
    }
}
