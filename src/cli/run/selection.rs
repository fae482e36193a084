//! The runs that a cancel or a redrive is about: one by its id, or many by a filter.

use std::collections::BTreeSet;

use serde_json::json;

use super::view;
use crate::cli::Invocation;
use crate::cli::output::table;
use crate::client::RunFilter;
use crate::model::{RunId, RunStatus, Span, Timestamp};
use crate::readable::count;
use crate::{Error, Result};

/// How many of its runs a dry run shows in a table.
const SHOWN: usize = 20;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("which").args(["id", "workflow", "all"]).required(true))]
pub(super) struct Selection {
    /// The run.
    #[arg(conflicts_with_all = ["version", "status", "since"])]
    pub id: Option<RunId>,
    /// The runs of this workflow.
    #[arg(long)]
    workflow: Option<String>,
    /// The runs of every workflow.
    #[arg(long)]
    all: bool,
    /// Only those of this version.
    #[arg(long)]
    version: Option<String>,
    /// Only those with this status.
    #[arg(long, ignore_case = true)]
    status: Option<RunStatus>,
    /// Only those created within this time, such as 2h.
    #[arg(long, value_name = "DURATION")]
    since: Option<Span>,
    /// Show which runs match, and change nothing.
    #[arg(long)]
    pub dry_run: bool,
}

impl Selection {
    /// The runs that match, oldest first. Without `--status` they are those with one of the `usual`
    /// statuses.
    pub async fn find(&self, invocation: &Invocation, usual: &[RunStatus]) -> Result<Vec<RunId>> {
        let client = invocation.client()?;
        if let Some(id) = self.id {
            return client.status(id).await.map(|_| vec![id]);
        }
        if let Some(status) = self
            .status
            .filter(|status| status.is_finished() != usual[0].is_finished())
        {
            let wanted = if status.is_finished() {
                "open"
            } else {
                "finished"
            };
            return Err(Error::invalid_config(format!(
                "--status {status} matches nothing: this command is for {wanted} runs"
            )));
        }
        let mut ids = BTreeSet::new();
        for status in self.status.map_or(usual.to_vec(), |status| vec![status]) {
            let filter = RunFilter {
                workflow: self.workflow.clone(),
                version: self.version.clone(),
                status: Some(status),
                before: None,
                limit: usize::MAX,
            };
            ids.extend(client.select(&filter).await?);
        }
        let now = Timestamp::now();
        Ok(ids
            .into_iter()
            .filter(|id| {
                self.since
                    .is_none_or(|since| now.since(id.created_at()) <= since.0)
            })
            .collect())
    }
}

/// Prints the result of a dry run, which would have done `verb` to `ids`.
pub(super) async fn preview(invocation: &Invocation, verb: &str, ids: &[RunId]) -> Result<()> {
    let shown = invocation
        .client()?
        .summaries(&ids[..ids.len().min(SHOWN)])
        .await?;
    invocation.output.print(
        &json!({"dryRun": true, "matched": ids.len(), "runIds": ids}),
        |_| {
            let runs = if ids.is_empty() {
                String::new()
            } else {
                table(view::LIST_HEADER, shown.iter().map(view::list_row)) + "\n"
            };
            let more = if ids.len() > SHOWN { "...\n" } else { "" };
            format!("{runs}{more}would {verb} {}", count(ids.len(), "run"))
        },
    )
}
