//! `hostpool run wait`, and the `--wait` of other commands.

use super::choice::RunChoice;
use super::view;
use crate::cli::{Invocation, Output, output::note, progress, unserved};
use crate::model::{Run, RunId, RunStatus, Span, StageState};
use crate::text::escape::printable;
use crate::{Client, Error, Result};

/// How many stages are shown while a run goes on.
const LIVE_STAGES: usize = 15;
/// After this long, it is worth saying what the run waits for.
const EXPLAIN_AFTER: std::time::Duration = std::time::Duration::from_secs(2);

#[derive(clap::Args)]
pub(in crate::cli) struct Wait {
    #[command(flatten)]
    run: RunChoice,
    /// Give up after this long. The run goes on.
    #[arg(long, value_name = "DURATION")]
    timeout: Option<Span>,
}

impl Wait {
    pub async fn run(self, invocation: &Invocation) -> Result<()> {
        let id = self.run.find(invocation).await?;
        let end = show_end(invocation.client()?, invocation.output, id);
        let Some(limit) = self.timeout else {
            return end.await;
        };
        let late = |_| Error::WaitTimedOut {
            run_id: id,
            waited: limit.0,
        };
        tokio::time::timeout(limit.0, end).await.map_err(late)?
    }
}

/// Follows a run to its end. It is an error if it did not complete.
pub(in crate::cli) async fn show_end(client: &Client, output: Output, id: RunId) -> Result<()> {
    let run = follow(client, output, id).await?;
    // A clean-up does not change how a run ends, so it does not change the exit status either.
    if let Some(advice) = cleanup_advice(&run) {
        note(format_args!("warning: {advice}"));
    }
    match run.status {
        RunStatus::Completed => Ok(()),
        status => Err(Error::unsuccessful(format!("run {id} ended as {status}"))),
    }
}

/// Follows a run to its end. However it ends, it is an error only if a clean-up has failed.
pub(super) async fn show_cleanup_end(client: &Client, output: Output, id: RunId) -> Result<()> {
    match cleanup_advice(&follow(client, output, id).await?) {
        Some(advice) => Err(Error::unsuccessful(advice)),
        None => Ok(()),
    }
}

fn cleanup_advice(run: &Run) -> Option<String> {
    Some(format!(
        "{}; to try again: hostpool run redrive {} --cleanup",
        printable(&run.describe_failed_cleanups()?),
        run.run_id
    ))
}

/// Shows a run's stages as they go, then prints it.
async fn follow(client: &Client, output: Output, id: RunId) -> Result<Run> {
    let live = progress::live();
    let ended = async {
        if live.is_hidden() {
            client.wait(id).await
        } else {
            client
                .watch(id, |stages| {
                    live.set_message(view::stages(around_open(stages)))
                })
                .await
        }
    };
    let explain = async {
        tokio::time::sleep(EXPLAIN_AFTER).await;
        if let Ok(lines) = explain_wait(client, id).await {
            live.suspend(|| lines.iter().for_each(note));
        }
        std::future::pending().await
    };
    let run = tokio::select! {
        run = ended => run?,
        never = explain => never,
    };
    drop(live);
    view::show(client, output, &run).await?;
    Ok(run)
}

/// Why the run is not executing, if it is not.
async fn explain_wait(client: &Client, id: RunId) -> Result<Vec<String>> {
    let run = client.get_without_output(id).await?;
    let unserved = unserved::describe(client, Some(&run)).await?;
    match &run.waiting_for {
        Some(wait) if unserved.is_empty() => Ok(vec![format!(
            "The run waits for {}.",
            printable(&wait.message)
        )]),
        _ => Ok(unserved),
    }
}

fn around_open(stages: &[StageState]) -> &[StageState] {
    let open = stages
        .iter()
        .position(StageState::is_open)
        .unwrap_or(stages.len());
    let end = (open.saturating_sub(3) + LIVE_STAGES).min(stages.len());
    &stages[end.saturating_sub(LIVE_STAGES)..end]
}
