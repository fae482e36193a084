//! A run, as callers see it.

use std::{fmt, ops::AddAssign, sync::Arc};

use serde::{Deserialize, Serialize};

use super::{Children, Failure, Json, Labels, Payload, RunId, Timestamp, WaitingFor};

/// Where a run stands. It stays `Running` while a stage waits.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Hash,
    Serialize,
    Deserialize,
    schemars::JsonSchema,
    clap::ValueEnum,
    sqlx::Type,
)]
#[cfg_attr(feature = "cli", derive(utoipa::ToSchema))]
#[serde(rename_all = "UPPERCASE")]
#[value(rename_all = "UPPER")]
#[sqlx(type_name = "text", rename_all = "UPPERCASE")]
pub enum RunStatus {
    /// No stage has begun.
    Pending,
    /// Begun and not ended.
    Running,
    /// Every stage completed.
    Completed,
    /// A stage failed for good.
    Failed,
    /// Somebody cancelled it.
    Cancelled,
}

impl RunStatus {
    /// The statuses of a run that has ended.
    pub(crate) const FINISHED: [Self; 3] = [Self::Completed, Self::Failed, Self::Cancelled];

    /// Whether the run has ended.
    pub fn is_finished(self) -> bool {
        Self::FINISHED.contains(&self)
    }
}

/// Where a stage of a run stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, sqlx::Type)]
#[cfg_attr(feature = "cli", derive(utoipa::ToSchema))]
#[serde(rename_all = "UPPERCASE")]
#[sqlx(type_name = "text", rename_all = "UPPERCASE")]
#[non_exhaustive]
pub enum StageStatus {
    /// Not reached yet, waiting for a slot, or waiting to be retried.
    Pending,
    /// A host is executing it.
    Running,
    /// Waiting for a time, a signal, a message or children, without a slot.
    Suspended,
    /// It has an output.
    Completed,
    /// It failed for good.
    Failed,
    /// The run ended while it was open.
    Cancelled,
    /// Its condition did not hold, or the run ended before reaching it.
    Skipped,
    /// It completed, and then its `undo` did.
    Undone,
}

impl StageStatus {
    /// Whether a recorded outcome lets the run go on.
    pub(crate) fn is_done(self) -> bool {
        matches!(self, Self::Completed | Self::Skipped)
    }
}

impl fmt::Display for RunStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for StageStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// A run without its payloads and stages.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, sqlx::FromRow)]
#[cfg_attr(feature = "cli", derive(utoipa::ToSchema))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct RunSummary {
    /// Its id.
    pub run_id: RunId,
    /// Its workflow.
    pub workflow: String,
    /// The version that it is pinned to.
    pub version: String,
    /// Where it stands.
    pub status: RunStatus,
    /// Why it failed or was cancelled.
    pub error: Option<Failure>,
    /// The status that it will end with, while its clean-ups run.
    #[sqlx(skip)]
    pub ending_as: Option<RunStatus>,
    /// Its `undo` and `finally` stages that have failed for good.
    #[serde(default)]
    #[sqlx(skip)]
    #[cfg_attr(feature = "cli", schema(required))]
    pub failed_cleanups: Vec<String>,
    /// Higher runs first.
    pub priority: i16,
    /// The key that it was created with.
    pub idempotency_key: Option<String>,
    /// Its labels: from its creator, its input and its parent.
    #[serde(default)]
    #[sqlx(json)]
    #[cfg_attr(feature = "cli", schema(value_type = std::collections::BTreeMap<String, String>, required))]
    pub labels: Labels,
    /// The run whose step created it.
    pub parent_run_id: Option<RunId>,
    /// What its stages reported, failed attempts included.
    pub total_cost: f64,
    /// What its stages reported, failed attempts included.
    pub total_tokens: i64,
    /// When it was created.
    pub created_at: Timestamp,
    /// When it ended.
    pub finished_at: Option<Timestamp>,
    /// Milliseconds from its creation to its end.
    pub duration: Option<i64>,
}

/// A run in full. It dereferences to its [`RunSummary`].
#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(feature = "cli", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Run {
    /// All but the payloads and stages.
    #[serde(flatten)]
    pub summary: RunSummary,
    /// What it was created with.
    #[cfg_attr(feature = "cli", schema(value_type = Value))]
    pub input: Json,
    /// The last group's output, once it has completed.
    #[cfg_attr(feature = "cli", schema(value_type = Value))]
    pub output: Option<Json>,
    /// Every stage of its version, in order.
    pub stages: Vec<StageState>,
    /// Its children, as counts for each step that has made any.
    pub children: Vec<Children>,
    /// What it waits for, while it is open and no stage is executing.
    #[serde(rename = "waitingFor")]
    pub waiting_for: Option<WaitingFor>,
}

impl std::ops::Deref for Run {
    type Target = RunSummary;

    fn deref(&self) -> &RunSummary {
        &self.summary
    }
}

/// One stage of a run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "cli", derive(utoipa::ToSchema))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct StageState {
    /// Its id.
    pub stage_id: String,
    /// Its display name; by default its id.
    pub stage_name: String,
    /// Its group, from 1. Stages of one group run in parallel.
    pub group: usize,
    /// It is an `undo` or a `finally` stage.
    pub is_cleanup: bool,
    /// The stage whose `undo` it is.
    pub undoes: Option<String>,
    /// Where it stands.
    pub status: StageStatus,
    /// How many attempts have begun.
    pub attempts: u32,
    /// The worker that is executing it, or that recorded its outcome.
    pub worker_id: Option<String>,
    /// When its latest attempt began.
    pub started_at: Option<Timestamp>,
    /// Milliseconds from then to its outcome.
    pub duration: Option<u64>,
    /// Why it failed.
    pub error: Option<Failure>,
    /// When it is next due, if it waits for a time.
    pub wake_at: Option<Timestamp>,
    /// The signals that it waits for.
    pub awaits: Vec<String>,
    /// The channels on which it waits for a message.
    pub awaits_messages: Vec<String>,
    /// Its steps whose children it waits for.
    pub awaits_children: Vec<String>,
    /// The last progress that it reported while open, from 0 to 1.
    pub progress: Option<f64>,
}

/// Where a redrive starts.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum RedriveFrom {
    /// The stages that did not complete, whose finished durable steps are kept, and before them
    /// those that were undone. If an undo has failed, or a completed run's `finally`, it is
    /// [`Cleanup`](Self::Cleanup) instead.
    #[default]
    Failure,
    /// The first stage. Nothing is kept.
    Start,
    /// This stage, afresh, and all that follows it.
    Stage(String),
    /// The clean-ups that failed or were skipped by force. The run then ends as it did before.
    Cleanup,
}

/// What a stage has spent. The cost is in billionths, so that sums are exact.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
pub(crate) struct Usage {
    pub cost: i64,
    pub tokens: i64,
}

impl Usage {
    pub const COST_UNITS: f64 = 1e9;
}

impl AddAssign for Usage {
    fn add_assign(&mut self, more: Self) {
        self.cost = self.cost.saturating_add(more.cost);
        self.tokens = self.tokens.saturating_add(more.tokens);
    }
}

/// A stage's one recorded outcome.
#[derive(Clone, Debug, sqlx::FromRow)]
pub(crate) struct StageRecord {
    pub position: i32,
    pub attempt: i32,
    pub status: StageStatus,
    pub started_at: Option<Timestamp>,
    pub finished_at: Timestamp,
    pub worker_id: Option<Arc<str>>,
    pub error: Option<Failure>,
    /// `None` for a completed stage whose output was too large to be worth reading.
    pub output: Option<Payload>,
}
