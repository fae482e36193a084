//! `hostpool run cancel`.

use serde_json::json;

use super::selection::{Selection, preview};
use crate::Result;
use crate::cli::{Invocation, progress};
use crate::client::Cancellation;
use crate::model::{RunStatus, RunSummary};
use crate::readable::count;

#[derive(clap::Args)]
pub(in crate::cli) struct Cancel {
    #[command(flatten)]
    runs: Selection,
    /// Why. It becomes the message of the run's error.
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// End it at once: skip its clean-ups and those of its descendants, and abort one that is running.
    #[arg(long)]
    force: bool,
}

impl Cancel {
    pub async fn run(self, invocation: &Invocation) -> Result<()> {
        let ids = self
            .runs
            .find(invocation, &[RunStatus::Pending, RunStatus::Running])
            .await?;
        if self.runs.dry_run {
            return preview(invocation, "cancel", &ids).await;
        }
        let client = invocation.client()?;
        let bar = progress::bar("Cancelling", ids.len());
        let mut all = Cancellation::default();
        for page in ids.chunks(1000) {
            let done = client
                .cancel_and_report(page, self.reason.as_deref(), self.force)
                .await?;
            all.cancelled += done.cancelled;
            all.cleaning_up += done.cleaning_up;
            bar.inc(page.len() as u64);
        }
        drop(bar);
        let text = if self.runs.is_single() {
            describe_one(&client.status(ids[0]).await?.0, all.cancelled > 0)
        } else {
            describe_many(all)
        };
        let report = json!({
            "matched": ids.len(),
            "cancelled": all.cancelled,
            "cleaningUp": all.cleaning_up,
        });
        invocation.output.print(&report, |_| text)
    }
}

/// `run` is as it was read after the cancellation.
fn describe_one(run: &RunSummary, was_changed: bool) -> String {
    let id = run.run_id;
    match (run.ending_as, was_changed) {
        (Some(_), true) => {
            format!(
                "cancelled run {id}, which stays open until its clean-ups have run; --force skips them"
            )
        }
        (Some(end), false) => {
            format!("run {id} is already cleaning up, and then ends as {end}; --force skips that")
        }
        (None, false) => format!("run {id} had already ended"),
        (None, true) if run.status == RunStatus::Cancelled => format!("cancelled run {id}"),
        (None, true) => format!("stopped the clean-ups of run {id}, which is {}", run.status),
    }
}

fn describe_many(all: Cancellation) -> String {
    let cancelled = format!("cancelled {}", count(all.cancelled, "run"));
    match all.cleaning_up {
        0 => cancelled,
        open => format!(
            "{cancelled}; {} will stay open for clean-ups, which --force skips",
            count(open, "run")
        ),
    }
}
