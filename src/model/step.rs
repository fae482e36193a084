//! Durable steps: as they are stored, and as callers see them.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Failure, Payload, Span, Timestamp};

/// What a durable step does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, sqlx::Type)]
#[cfg_attr(feature = "cli", derive(utoipa::ToSchema))]
#[serde(rename_all = "lowercase")]
#[sqlx(type_name = "text", rename_all = "lowercase")]
#[non_exhaustive]
pub enum StepKind {
    /// Runs once and remembers the result.
    Run,
    /// Waits for a time.
    Sleep,
    /// Polls for a condition.
    Wait,
    /// Waits for a signal.
    Signal,
    /// Waits for the next message on a channel.
    Receive,
    /// Creates a child, and waits for its output.
    Call,
    /// Creates a child for each item, and waits for their outputs.
    Map,
    /// Creates a child that goes its own way.
    Start,
    /// Remembers which of several branches came first.
    Race,
}

impl StepKind {
    pub(crate) fn has_children(self) -> bool {
        matches!(self, Self::Call | Self::Map | Self::Start)
    }
}

impl fmt::Display for StepKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// A durable step of a run.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(feature = "cli", derive(utoipa::ToSchema))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Step {
    /// Its stage.
    pub stage_id: String,
    /// Its name within the stage.
    pub name: String,
    /// What it does.
    pub kind: StepKind,
    /// When it began.
    pub started_at: Timestamp,
    /// When a sleep ends, or a wait gives up.
    pub deadline: Option<Timestamp>,
    /// When it ended.
    pub finished_at: Option<Timestamp>,
    /// Why it failed, if it has for good.
    pub error: Option<Failure>,
}

/// A durable step, as stored.
#[derive(Clone, Debug, sqlx::FromRow)]
pub(crate) struct StepRecord {
    pub position: i32,
    pub name: String,
    pub kind: StepKind,
    pub started_at: Timestamp,
    pub deadline: Option<Timestamp>,
    pub finished_at: Option<Timestamp>,
    pub result: Option<Payload>,
    /// The failure that it ended with.
    pub error: Option<Failure>,
    /// How often in a row it has failed.
    pub failures: i32,
    /// It is not tried again before this.
    pub retry_at: Option<Timestamp>,
}

impl StepRecord {
    /// How it ended, if it has.
    pub fn end(&self) -> Option<Result<&Payload, Failure>> {
        self.finished_at?;
        Some(match (&self.result, &self.error) {
            (Some(result), _) => Ok(result),
            (None, Some(error)) => Err(error.clone()),
            (None, None) => Err(self.timeout()),
        })
    }

    /// The failure of a wait that has reached its deadline.
    pub fn timeout(&self) -> Failure {
        let waited = Span(self.deadline.unwrap_or_default().since(self.started_at));
        let what = match self.kind {
            StepKind::Signal => "no signal came for",
            StepKind::Receive => "no message came for",
            _ => "nothing was ready for",
        };
        Failure::new(
            Failure::TIMEOUT,
            format!("{what} {} within {waited}", self.name),
        )
    }

    pub fn is_overdue(&self, now: Timestamp) -> bool {
        self.deadline.is_some_and(|deadline| deadline <= now)
    }

    /// About what it takes to keep.
    pub fn bytes(&self) -> usize {
        let result = self.result.as_ref().and_then(Payload::inline);
        let result = result.map_or(0, |result| result.as_str().len());
        let error = self.error.as_ref().map_or(0, |error| error.message.len());
        128 + self.name.len() + result + error
    }
}

/// Whether a signal that comes `now` is too late, given the run's `waits` for one of that name.
pub(crate) fn is_too_late_for_signal(waits: &[StepRecord], now: Timestamp) -> bool {
    let is_open = |wait: &StepRecord| wait.finished_at.is_none() && !wait.is_overdue(now);
    let timed_out =
        |wait: &StepRecord| wait.result.is_none() && wait.error.is_none() && !is_open(wait);
    waits.iter().any(timed_out) && !waits.iter().any(is_open)
}
