//! `hostpool run move`.

use crate::cli::Context;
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
    pub async fn run(self, context: &Context) -> Result<()> {
        let runs = match (self.id, self.workflow.zip(self.version)) {
            (Some(id), _) => RunSelection::Run(id),
            (None, Some((workflow, version))) => RunSelection::Version { workflow, version },
            (None, None) => unreachable!("clap requires one of them"),
        };
        let report = context
            .client()?
            .move_runs(runs, &self.to_version, self.dry_run)
            .await?;
        let target = printable(&self.to_version);
        context
            .output
            .print(&report, |report| match &report.misfits[..] {
                [] => format!(
                    "{} {} to version {target}",
                    if report.moved { "moved" } else { "would move" },
                    count(report.fit.len(), "run")
                ),
                misfits => table(
                    ["RUN", "WHY IT DOES NOT FIT"],
                    misfits
                        .iter()
                        .map(|misfit| [cell(misfit.run_id), cell(&misfit.reason)]),
                ),
            })?;
        match report.misfits.len() {
            0 => Ok(()),
            misfits => Err(Error::unsuccessful(format!(
                "nothing was moved: {misfits} of {} would not fit version {target}",
                count(misfits + report.fit.len(), "run")
            ))),
        }
    }
}
