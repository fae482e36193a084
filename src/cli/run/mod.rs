//! `hostpool run`.

mod artifacts;
mod batch_file;
mod cancel;
mod choice;
mod create;
mod get;
mod list;
mod logs;
mod messages;
mod purge;
mod redrive;
mod relocate;
mod selection;
mod settings;
mod signal;
mod view;
pub(super) mod wait;

use super::Invocation;
use crate::Result;

#[derive(clap::Subcommand)]
pub(super) enum RunCommand {
    /// Create a run, or one for each input in a file.
    #[command(after_help = "Examples:
  hostpool run create invoice --input '{\"customer\": 7}' --wait
  hostpool run create invoice --input @order.json --idempotency-key order-1041
  hostpool run create invoice --batch orders.jsonl --wait")]
    Create(create::Create),
    /// Show a run, with its stages, children, input and output.
    #[command(after_help = "Examples:
  hostpool run get $ID -o json | jq .output
  hostpool run get --key order-1041 --workflow invoice
  hostpool run get $ID --stage fetch")]
    Get(get::Get),
    /// Wait until a run has ended, and show it. The exit status is 1 unless it completed.
    #[command(after_help = "Examples:\n  hostpool run wait $ID --timeout 10m")]
    Wait(wait::Wait),
    /// List runs, newest first.
    #[command(after_help = "Examples:
  hostpool run list --workflow invoice --status failed
  hostpool run list --label tenant=acme --since 2h
  hostpool run list --error TIMEOUT --ended-since 2030-01-31T09:00:00Z
  hostpool run list --parent $ID --status failed
  hostpool run list --failed-cleanup
  hostpool run list --before $ID")]
    List(list::List),
    /// Print what a run's stages logged.
    #[command(after_help = "Examples:\n  hostpool run logs $ID --follow")]
    Logs(logs::Logs),
    /// List a run's artifacts, or print one.
    #[command(after_help = "Examples:
  hostpool run artifacts $ID
  hostpool run artifacts $ID report.pdf > report.pdf")]
    Artifacts(artifacts::Artifacts),
    /// Cancel a run and its children, or all the open runs that match.
    ///
    /// A run with `undo` or `finally` stages stays open until those have run.
    #[command(after_help = "Examples:
  hostpool run cancel $ID --reason 'wrong customer'
  hostpool run cancel $ID --force
  hostpool run cancel --workflow invoice --version 1 --dry-run")]
    Cancel(cancel::Cancel),
    /// Send a run a signal. It is kept until a stage awaits it.
    #[command(after_help = "Examples:
  hostpool run signal $ID approve --payload '{\"by\": \"finance\"}'")]
    Signal(signal::Signal),
    /// Send a run a message. It is kept until a stage receives it.
    #[command(after_help = "Examples:
  hostpool run send $ID chat --payload '\"Hello\"' --idempotency-key mail-31
  hostpool run send --workflow agent --key ticket-7 chat --payload @mail.json --create")]
    Send(messages::SendMessage),
    /// List a run's messages, oldest first.
    #[command(after_help = "Examples:\n  hostpool run messages $ID --after 100")]
    Messages(messages::ListMessages),
    /// Reopen a finished run, or all the failed runs that match, keeping finished work.
    #[command(after_help = "Examples:
  hostpool run redrive $ID
  hostpool run redrive $ID --from-stage fetch
  hostpool run redrive $ID --cleanup
  hostpool run redrive --workflow invoice --since 2h --dry-run")]
    Redrive(redrive::RedriveRuns),
    /// Pin open runs to another version, if their finished work fits it: all of them or none.
    #[command(after_help = "Examples:
  hostpool run move --workflow invoice --version 1 --to-version 2 --dry-run")]
    Move(relocate::Move),
    /// Delete a finished run, with all that belongs to it. Its children stay.
    #[command(after_help = "Examples:\n  hostpool run delete $ID")]
    Delete(choice::RunChoice),
    /// Delete the finished runs that match. Those that are still needed are spared.
    #[command(after_help = "Examples:
  hostpool run purge --older-than 30d
  hostpool run purge --older-than 1d --status completed
  hostpool run purge --label tenant=acme --dry-run")]
    Purge(purge::PurgeRuns),
}

impl RunCommand {
    pub async fn run(self, invocation: &Invocation) -> Result<()> {
        match self {
            Self::Create(command) => command.run(invocation).await,
            Self::Get(command) => command.run(invocation).await,
            Self::Wait(command) => command.run(invocation).await,
            Self::List(command) => command.run(invocation).await,
            Self::Logs(command) => command.run(invocation).await,
            Self::Artifacts(command) => command.run(invocation).await,
            Self::Cancel(command) => command.run(invocation).await,
            Self::Signal(command) => command.run(invocation).await,
            Self::Send(command) => command.run(invocation).await,
            Self::Messages(command) => command.run(invocation).await,
            Self::Redrive(command) => command.run(invocation).await,
            Self::Move(command) => command.run(invocation).await,
            Self::Delete(run) => purge::delete(run, invocation).await,
            Self::Purge(command) => command.run(invocation).await,
        }
    }
}
