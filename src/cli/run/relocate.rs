//! `hostpool run move`.

use super::choice::RunChoice;
use crate::cli::Invocation;
use crate::cli::output::{cell, table};
use crate::client::RunSelection;
use crate::readable::count;
use crate::text::escape::printable;
use crate::{Error, Result};

#[derive(clap::Args)]
#[command(mut_arg("id", |id| id.required_unless_present("version")))]
pub(in crate::cli) struct Move {
    #[command(flatten)]
    run: RunChoice,
    /// All the open runs of this version of `--workflow`, in place of ID.
    #[arg(long, requires = "workflow", conflicts_with_all = ["id", "key"])]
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
        let runs = match self.run.workflow.clone().zip(self.version) {
            Some((workflow, version)) => RunSelection::Version { workflow, version },
            None => RunSelection::Run(self.run.find(invocation).await?),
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
