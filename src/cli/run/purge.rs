//! `hostpool run purge`.

use serde_json::json;

use crate::cli::{Invocation, progress};
use crate::model::{RunStatus, Span};
use crate::readable::count;
use crate::{Result, client};

#[derive(clap::Args)]
pub(in crate::cli) struct PurgeRuns {
    /// Those that finished longer ago than this, such as 30d. Runs with undelivered events are
    /// spared.
    #[arg(long, value_name = "DURATION")]
    older_than: Span,
    /// Only those of this workflow.
    #[arg(long)]
    workflow: Option<String>,
    /// Only those with these statuses. Default: COMPLETED, FAILED and CANCELLED.
    #[arg(
        long = "status",
        value_name = "STATUS",
        value_delimiter = ',',
        ignore_case = true,
        hide_possible_values = true
    )]
    statuses: Vec<RunStatus>,
}

impl PurgeRuns {
    pub async fn run(self, invocation: &Invocation) -> Result<()> {
        let purge = client::Purge {
            older_than: self.older_than.0,
            workflow: self.workflow,
            statuses: self.statuses,
        };
        let counter = progress::counter("Purging");
        let purged = invocation
            .client()?
            .purge(&purge, move |purged| counter.set_position(purged))
            .await?;
        invocation.output.print(&json!({"purged": purged}), |_| {
            format!("purged {}", count(purged, "run"))
        })
    }
}
