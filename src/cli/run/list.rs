//! `hostpool run list`.

use super::view;
use crate::Result;
use crate::cli::Invocation;
use crate::client::RunFilter;
use crate::model::{RunId, RunStatus};

#[derive(clap::Args)]
pub(in crate::cli) struct List {
    /// Only those of this workflow.
    #[arg(long)]
    workflow: Option<String>,
    /// Only those of this version.
    #[arg(long)]
    version: Option<String>,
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
        let Self {
            workflow,
            version,
            status,
            before,
            limit,
        } = self;
        let runs = invocation
            .client()?
            .list(&RunFilter {
                workflow,
                version,
                status,
                before,
                limit,
            })
            .await?;
        invocation
            .output
            .list(&runs, "No run matches.", view::LIST_HEADER, view::list_row)
    }
}
