//! Which finished runs a host deletes.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{RunStatus, Span};

/// Which finished runs a host deletes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, clap::Args)]
#[serde(rename_all = "camelCase")]
#[group(requires = "older_than")]
#[command(about = None, long_about = None)]
pub struct RetentionOptions {
    /// Delete runs that finished longer ago than this. By default nothing is deleted.
    #[arg(
        long = "retention-older-than",
        env = "HOSTPOOL_RETENTION_OLDER_THAN",
        value_name = "DURATION",
        required = false
    )]
    pub older_than: Span,
    /// The statuses to delete. Default: COMPLETED, FAILED and CANCELLED.
    #[arg(
        long = "retention-statuses",
        env = "HOSTPOOL_RETENTION_STATUSES",
        value_name = "STATUS"
    )]
    #[arg(value_delimiter = ',', ignore_case = true, hide_possible_values = true)]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub statuses: Vec<RunStatus>,
    /// How many runs one statement deletes. A full page is followed by the next at once. Default: 100.
    #[arg(
        long = "retention-limit",
        env = "HOSTPOOL_RETENTION_LIMIT",
        value_name = "N"
    )]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub limit: Option<u32>,
}

impl RetentionOptions {
    /// Deletes every run that finished longer ago than `age`.
    pub fn older_than(age: Duration) -> Self {
        Self {
            older_than: age.into(),
            statuses: vec![],
            limit: None,
        }
    }

    pub(crate) fn statuses(&self) -> &[RunStatus] {
        if self.statuses.is_empty() {
            &RunStatus::FINISHED
        } else {
            &self.statuses
        }
    }

    pub(crate) fn limit(&self) -> u32 {
        self.limit.unwrap_or(100)
    }

    #[cfg(any(test, feature = "operator"))]
    pub(super) fn env(&self) -> impl Iterator<Item = (&'static str, String)> {
        let statuses: Vec<_> = self.statuses.iter().map(RunStatus::to_string).collect();
        let given = [
            Some(("HOSTPOOL_RETENTION_OLDER_THAN", self.older_than.to_string())),
            (!statuses.is_empty()).then(|| ("HOSTPOOL_RETENTION_STATUSES", statuses.join(","))),
            self.limit
                .map(|limit| ("HOSTPOOL_RETENTION_LIMIT", limit.to_string())),
        ];
        given.into_iter().flatten()
    }
}
