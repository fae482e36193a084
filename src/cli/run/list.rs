//! `hostpool run list`.

use super::view;
use crate::Result;
use crate::cli::Invocation;
use crate::client::{RunFilter, SearchTerms};
use crate::model::{RunId, RunStatus};

#[derive(clap::Args)]
pub(in crate::cli) struct List {
    #[command(flatten)]
    terms: SearchTerms,
    /// Only those with this status.
    #[arg(long, ignore_case = true)]
    status: Option<RunStatus>,
    /// Only those created before this one. The last run of a page gives the next page.
    #[arg(long, value_name = "ID")]
    before: Option<RunId>,
    /// At most this many.
    #[arg(long, default_value_t = RunFilter::default().limit, value_name = "N")]
    limit: usize,
}

impl List {
    pub async fn run(self, invocation: &Invocation) -> Result<()> {
        let client = invocation.client()?;
        let filter = RunFilter {
            status: self.status,
            before: self.before,
            limit: self.limit,
            ..client.read_terms(&self.terms).await?
        };
        let runs = client.list(&filter).await?;
        invocation
            .output
            .list(&runs, "No run matches.", view::LIST_HEADER, view::list_row)
    }
}
