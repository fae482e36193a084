//! `hostpool pool`: shows and steers a pool's rollout. It needs the cluster, and no database.

mod args;
mod freshness;
mod proxy;
mod request;
mod view;
mod wait;

use std::io::IsTerminal;

use clap::Subcommand;
use futures::StreamExt;
use kube::Api;
use kube::ResourceExt;
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::watch_object;

use self::args::PoolArgs;
use super::output::{Output, note, write};
use crate::model::{Span, Timestamp};
use crate::operator::crd::{RolloutAction, WorkflowHostPool};
use crate::text::escape::printable;
use crate::{Error, Result};

#[derive(Subcommand)]
pub(super) enum PoolCommand {
    /// Show a pool's revisions, what holds each, its pods and the health of its sink.
    #[command(
        after_help = "Examples:\n  hostpool pool status billing -n shop\n  kubectl hostpool status billing --watch"
    )]
    Status {
        #[command(flatten)]
        target: PoolArgs,
        /// Show it again whenever it changes.
        #[arg(short, long)]
        watch: bool,
    },
    /// Explain why a pool is or is not ready, and why each revision has the pods that it has.
    Why(PoolArgs),
    /// Wait until the pool is ready with the spec and the workflow files that are applied now.
    ///
    /// It fails at once if that revision is rolled back or cannot be made.
    #[command(after_help = "Example:\n  kubectl apply -k . && hostpool pool wait billing")]
    Wait {
        #[command(flatten)]
        target: PoolArgs,
        /// Fail after this long.
        #[arg(long, default_value = "15m", value_name = "DURATION")]
        timeout: Span,
    },
    /// End the step that a rollout is at.
    #[command(
        after_help = "Examples:\n  hostpool pool promote billing\n  hostpool pool promote billing --full"
    )]
    Promote {
        #[command(flatten)]
        target: PoolArgs,
        /// Skip all remaining steps. The gate must still pass.
        #[arg(long)]
        full: bool,
    },
    /// Give up a rollout, and go back to the current revision.
    Abort(PoolArgs),
    /// Try a failed rollout again, or else replace the pods gracefully.
    Restart(PoolArgs),
}

impl PoolCommand {
    pub async fn run(self, output: Output) -> Result<()> {
        let (Self::Status { target, .. }
        | Self::Promote { target, .. }
        | Self::Wait { target, .. }
        | Self::Why(target)
        | Self::Abort(target)
        | Self::Restart(target)) = &self;
        let api = target.api().await?;
        let pool = target.find(&api).await?;
        let action = match self {
            Self::Status { watch: false, .. } => {
                return show(&api, &pool, view::status, output).await;
            }
            Self::Status { watch: true, .. } => return watch(api, &pool.name_any(), output).await,
            Self::Why(_) => return show(&api, &pool, view::why, output).await,
            Self::Wait { timeout, .. } => return wait::run(api, &pool, timeout, output).await,
            Self::Promote { full: true, .. } => RolloutAction::Promote { step: None },
            Self::Promote { full: false, .. } => request::end_of_step(&pool)?,
            Self::Abort(_) => RolloutAction::Abort,
            Self::Restart(_) => RolloutAction::Restart {
                token: Timestamp::now().to_string(),
            },
        };
        request::run(api, &pool, action, output).await
    }
}

/// Prints a view of a pool, after a warning if its status may be stale.
async fn show(
    api: &Api<WorkflowHostPool>,
    pool: &WorkflowHostPool,
    view: fn(&WorkflowHostPool) -> String,
    output: Output,
) -> Result<()> {
    let Some(warning) = freshness::warning(api.clone().into_client(), pool).await else {
        return output.print(&pool.status, |_| view(pool));
    };
    let warning = printable(&warning);
    if output != Output::Table {
        note(&warning);
    }
    output.print(&pool.status, |_| format!("{warning}\n{}", view(pool)))
}

/// Shows a pool's status whenever it changes, until the pool is deleted.
async fn watch(api: Api<WorkflowHostPool>, name: &str, output: Output) -> Result<()> {
    let clears_screen = std::io::stdout().is_terminal() && output == Output::Table;
    let mut changes = Box::pin(watch_object(api.clone(), name).default_backoff());
    while let Some(change) = changes.next().await {
        match change {
            Ok(Some(pool)) => {
                if clears_screen {
                    write(b"\x1b[H\x1b[2J")?;
                }
                show(&api, &pool, view::status, output).await?;
            }
            Ok(None) => break,
            Err(error) => note(format_args!(
                "lost sight of the pool, and trying again: {error}"
            )),
        }
    }
    Err(Error::unsuccessful(format!("pool {name} was deleted")))
}
