//! `hostpool run cancel`.

use serde_json::json;

use super::selection::{Selection, preview};
use crate::Result;
use crate::cli::{Invocation, progress};
use crate::model::RunStatus;
use crate::readable::count;

#[derive(clap::Args)]
pub(in crate::cli) struct Cancel {
    #[command(flatten)]
    runs: Selection,
    /// Why. It becomes the message of the run's error.
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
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
        let bar = progress::bar("Cancelling", ids.len());
        let mut cancelled = 0;
        for page in ids.chunks(1000) {
            cancelled += invocation
                .client()?
                .cancel_all(page, self.reason.as_deref())
                .await?;
            bar.inc(page.len() as u64);
        }
        drop(bar);
        invocation.output.print(
            &json!({"matched": ids.len(), "cancelled": cancelled}),
            |_| match ids.first().filter(|_| self.runs.is_single()) {
                Some(id) if cancelled == 0 => format!("run {id} had already ended"),
                Some(id) => format!("cancelled run {id}"),
                None => format!("cancelled {}", count(cancelled, "run")),
            },
        )
    }
}
