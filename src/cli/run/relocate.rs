//! `hostpool run move`.

use crate::cli::Invocation;
use crate::cli::output::{cell, table};
use crate::client::RunSelection;
use crate::model::RunId;
use crate::readable::count;
use crate::text::escape::printable;
use crate::{Error, Result};

#[derive(clap::Args)]
pub(in crate::cli) struct Move {
    /// The run.
    #[arg(required_unless_present = "workflow", conflicts_with_all = ["workflow", "version"])]
    id: Option<RunId>,
    /// All the open runs of this workflow's `--version`.
    #[arg(long, requires = "version")]
    workflow: Option<String>,
    /// The version that they are on.
    #[arg(long, requires = "workflow")]
    version: Option<String>,
    /// The version to pin them to.
    #[arg(long, value_name = "VERSION")]
    to_version: String,
    /// Check that they fit, and change nothing.
    #[arg(long)]
    dry_run: bool,
}

impl Move {
    pub async fn run(self, invocation: &Invocation) -> Result<()> {
        let runs = match (self.id, self.workflow.zip(self.version)) {
            (Some(id), _) => RunSelection::Run(id),
            (None, Some((workflow, version))) => RunSelection::Version { workflow, version },
            (None, None) => unreachable!("clap requires one of them"),
        };
        let report = invocation
            .client()?
            .move_runs(runs, &self.to_version, self.dry_run)
            .await?;
        let target = printable(&self.to_version);
        if report.misfits.is_empty() {
            let verb = if report.moved { "moved" } else { "would move" };
            let runs = count(report.fit.len(), "run");
            return invocation
                .output
                .print(&report, |_| format!("{verb} {runs} to version {target}"));
        }
        invocation.output.print(&report, |report| {
            let rows = report
                .misfits
                .iter()
                .map(|run| [cell(run.run_id), cell(&run.reason)]);
            table(["RUN", "WHY IT DOES NOT FIT"], rows)
        })?;
        let refused = report.misfits.len();
        let all = count(refused + report.fit.len(), "run");
        Err(Error::unsuccessful(format!(
            "nothing was moved: {refused} of {all} would not fit version {target}"
        )))
    }
}
