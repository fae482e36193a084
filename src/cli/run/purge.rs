//! `hostpool run purge` and `hostpool run delete`.

use serde_json::json;

use super::choice::RunChoice;
use super::selection::preview;
use crate::Result;
use crate::cli::output::note;
use crate::cli::{Invocation, progress};
use crate::client::{Moment, RunFilter, SearchTerms};
use crate::model::{RunStatus, Span};
use crate::readable::count;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("which")
    .args(["older_than", "key", "label", "error", "parent", "since", "until", "ended_since", "ended_until"])
    .multiple(true)
    .required(true))]
pub(in crate::cli) struct PurgeRuns {
    /// Those that finished longer ago than this, such as 30d.
    #[arg(long, value_name = "DURATION", conflicts_with = "ended_until")]
    older_than: Option<Span>,
    #[command(flatten)]
    terms: SearchTerms,
    /// Only those with these statuses. Default: COMPLETED, FAILED and CANCELLED.
    #[arg(
        long = "status",
        value_name = "STATUS",
        value_delimiter = ',',
        ignore_case = true,
        hide_possible_values = true
    )]
    statuses: Vec<RunStatus>,
    /// Show which runs match, and change nothing.
    #[arg(long)]
    dry_run: bool,
}

impl PurgeRuns {
    pub async fn run(mut self, invocation: &Invocation) -> Result<()> {
        if let Some(age) = self.older_than {
            self.terms.ended_until = Some(Moment::Ago(age));
        }
        if self.statuses.is_empty() {
            self.statuses = RunStatus::FINISHED.into();
        }
        let client = invocation.client()?;
        let search = client.search_for(&self.terms, &self.statuses).await?;
        if self.dry_run {
            let (ids, _) = client.page(&search, None, usize::MAX).await?;
            return preview(invocation, "purge", &ids).await;
        }
        let counter = progress::counter("Purging");
        let purged = client
            .purge_search(search, move |purged| counter.set_position(purged))
            .await?;
        if purged.spared > 0 {
            note(format_args!(
                "Spared {} that a parent, a child or an event sink still needs.",
                count(purged.spared, "run")
            ));
        }
        invocation
            .output
            .print(&json!({"purged": purged.deleted}), |_| {
                format!("purged {}", count(purged.deleted, "run"))
            })
    }
}

pub(super) async fn delete(run: RunChoice, invocation: &Invocation) -> Result<()> {
    let id = run.find(invocation).await?;
    let client = invocation.client()?;
    client.delete(id).await?;
    let children = RunFilter::new().parent(id).limit(1);
    if !client.list_ids(&children).await?.is_empty() {
        note(format_args!(
            "Its children stay. To delete them: hostpool run purge --parent {id}"
        ));
    }
    invocation
        .output
        .print(&json!({"deleted": id}), |_| format!("deleted run {id}"))
}
