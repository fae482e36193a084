//! The runs that a cancel or a redrive is about: one by its id or key, or many by a filter.

use serde_json::json;

use super::choice::RunChoice;
use super::view;
use crate::cli::Invocation;
use crate::cli::output::table;
use crate::client::SearchTerms;
use crate::model::{RunId, RunStatus};
use crate::readable::count;
use crate::{Error, Result};

/// How many of its runs a dry run shows in a table.
const SHOWN: usize = 20;
/// The flags that choose many runs.
const FILTERS: [&str; 11] = [
    "all",
    "version",
    "status",
    "label",
    "error",
    "parent",
    "failed_cleanup",
    "since",
    "until",
    "ended_since",
    "ended_until",
];

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("which")
    .args(["id", "key", "workflow", "label", "error", "parent", "all"])
    .multiple(true)
    .required(true))]
pub(super) struct Selection {
    /// The run's id, or its idempotency key.
    #[arg(conflicts_with_all = FILTERS, conflicts_with = "key")]
    id: Option<String>,
    /// The runs of every workflow.
    #[arg(long, conflicts_with = "workflow")]
    all: bool,
    #[command(flatten)]
    terms: SearchTerms,
    /// Only those with this status.
    #[arg(long, ignore_case = true)]
    status: Option<RunStatus>,
    /// Show which runs match, and change nothing.
    #[arg(long)]
    pub dry_run: bool,
}

impl Selection {
    /// Whether it names one run. A key does, unless it is part of a filter.
    pub fn is_single(&self) -> bool {
        let filters = SearchTerms {
            key: None,
            workflow: None,
            ..self.terms.clone()
        };
        let has_filters = self.all || self.status.is_some() || filters != SearchTerms::default();
        self.id.is_some() || self.terms.key.is_some() && !has_filters
    }

    /// Narrows a filter to the runs with a failed clean-up.
    pub fn keep_failed_cleanups(&mut self) {
        if !self.is_single() {
            self.terms.failed_cleanup.get_or_insert(true);
        }
    }

    /// The runs that match, oldest first. Without `--status` they are those with one of the `usual`
    /// statuses.
    pub async fn find(&self, invocation: &Invocation, usual: &[RunStatus]) -> Result<Vec<RunId>> {
        let client = invocation.client()?;
        let terms = SearchTerms {
            status: self.status,
            ..self.terms.clone()
        };
        if self.is_single() {
            let choice = RunChoice {
                id: self.id.clone(),
                key: terms.key,
                workflow: terms.workflow,
            };
            let id = choice.find(invocation).await?;
            return client.status(id).await.map(|_| vec![id]);
        }
        terms.check_status(usual).map_err(Error::invalid_config)?;
        let search = client.search_for(&terms, usual).await?;
        let (mut ids, _) = client.page(&search, None, usize::MAX).await?;
        ids.reverse();
        Ok(ids)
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
