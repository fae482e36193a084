//! A message to a run, as callers see it.

use serde::Serialize;

use super::{Json, Timestamp};

/// A message that a run has been sent.
#[derive(Clone, Debug, PartialEq, Serialize, sqlx::FromRow)]
#[cfg_attr(feature = "cli", derive(utoipa::ToSchema))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct MessageInfo {
    /// Its place among the run's messages, from 1.
    pub number: i32,
    /// Its channel.
    pub channel: String,
    /// When it was accepted.
    pub sent_at: Timestamp,
    /// The key that it was sent with.
    pub idempotency_key: Option<String>,
    /// The step that has taken it, as `stage/step`.
    pub taken_by: Option<String>,
    /// It did not fit the step that would have taken it. The run's log says why.
    pub is_dropped: bool,
    /// What it holds, unless that is larger than 16 KiB.
    #[cfg_attr(feature = "cli", schema(value_type = Value))]
    pub payload: Option<Json>,
}
