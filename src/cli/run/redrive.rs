//! `hostpool run redrive`.

use clap::builder::NonEmptyStringValueParser;
use futures::{StreamExt, stream};
use serde_json::json;

use super::selection::{Selection, preview};
use super::wait;
use crate::cli::output::note;
use crate::cli::{Invocation, progress};
use crate::model::{RedriveFrom, RunId, RunStatus};
use crate::readable::count;
use crate::text::escape::printable;
use crate::{Client, Error, Result};

/// Each redrive is a transaction of its own. This many run at once.
const AT_ONCE: usize = 4;

#[derive(clap::Args)]
pub(in crate::cli) struct RedriveRuns {
    #[command(flatten)]
    runs: Selection,
    /// Run only the clean-ups that failed or were skipped. The run then ends as it did before. With a
    /// filter, it takes the finished runs that have a failed clean-up.
    #[arg(long, conflicts_with_all = ["from_start", "from_stage"])]
    cleanup: bool,
    /// Run every stage again, not only those that did not complete.
    #[arg(long, conflicts_with = "from_stage")]
    from_start: bool,
    /// Run this stage again, and all that follows it.
    #[arg(long, value_name = "ID")]
    from_stage: Option<String>,
    /// Only those that failed on a worker whose name begins like this, as the pods of one revision
    /// do, and their failed ancestors.
    #[arg(long, value_name = "WORKER", conflicts_with_all = ["id", "key", "cleanup"])]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    failed_on: Option<String>,
    /// Reopen them on the version that new runs get, and not on their own.
    #[arg(long = "move", conflicts_with = "cleanup")]
    moves: bool,
    /// Wait until the run has ended again. The exit status is 1 unless it completed, or with
    /// --cleanup if a clean-up failed again.
    #[arg(long, conflicts_with = "dry_run")]
    wait: bool,
}

impl RedriveRuns {
    pub async fn run(mut self, invocation: &Invocation) -> Result<()> {
        if self.wait && !self.runs.is_single() {
            return Err(Error::invalid_config(
                "--wait is for one run: name it by its ID or --key",
            ));
        }
        let usual: &[RunStatus] = if self.cleanup {
            self.runs.keep_failed_cleanups();
            &RunStatus::FINISHED
        } else {
            &[RunStatus::Failed]
        };
        let client = invocation.client()?;
        let mut ids = self.runs.find(invocation, usual).await?;
        if let Some(prefix) = &self.failed_on {
            client.keep_failed_on(&mut ids, prefix).await?;
        }
        if self.runs.dry_run {
            return preview(invocation, "redrive", &ids).await;
        }
        let from = match self.from_stage {
            Some(stage) => RedriveFrom::Stage(stage),
            None if self.cleanup => RedriveFrom::Cleanup,
            None if self.from_start => RedriveFrom::Start,
            None => RedriveFrom::Failure,
        };
        let how = Redrive {
            from,
            moves: self.moves,
        };
        if !self.runs.is_single() {
            return redrive_all(invocation, ids, &how).await;
        }
        let id = ids[0];
        how.apply(client, id).await?;
        if self.wait && self.cleanup {
            return wait::show_cleanup_end(client, invocation.output, id).await;
        }
        if self.wait {
            return wait::show_end(client, invocation.output, id).await;
        }
        let text = match client.status(id).await?.0.ending_as {
            Some(end) => {
                format!("reopened run {id} for its clean-ups; it then ends as {end} again")
            }
            None => format!("reopened run {id}"),
        };
        invocation
            .output
            .print(&json!({"matched": 1, "redriven": 1}), |_| text)
    }
}

struct Redrive {
    from: RedriveFrom,
    moves: bool,
}

impl Redrive {
    async fn apply(&self, client: &Client, id: RunId) -> Result<()> {
        if self.moves {
            client.redrive_on_route(id, &self.from).await
        } else {
            client.redrive(id, self.from.clone()).await
        }
    }
}

/// A run that cannot be redriven is named, and does not stop the others.
async fn redrive_all(invocation: &Invocation, mut ids: Vec<RunId>, how: &Redrive) -> Result<()> {
    let mut at_once = AT_ONCE;
    if how.moves {
        // Children go before their parents, which would reopen them on their own version.
        ids.reverse();
        at_once = 1;
    }
    let client = invocation.client()?;
    let bar = progress::bar("Redriving", ids.len());
    let mut redriven = 0;
    let mut results = stream::iter(&ids)
        .map(async |id| (id, how.apply(client, *id).await))
        .buffered(at_once);
    while let Some((id, result)) = results.next().await {
        match result {
            Ok(()) => redriven += 1,
            Err(error) if error.is_transient() => return Err(error),
            Err(error) => {
                bar.suspend(|| note(format_args!("{id}: {}", printable(&error.to_string()))))
            }
        }
        bar.inc(1);
    }
    drop(bar);
    invocation
        .output
        .print(&json!({"matched": ids.len(), "redriven": redriven}), |_| {
            format!("reopened {}", count(redriven, "run"))
        })?;
    match ids.len() - redriven {
        0 => Ok(()),
        refused => Err(Error::unsuccessful(format!(
            "{} could not be redriven",
            count(refused, "run")
        ))),
    }
}
