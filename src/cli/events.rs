//! `hostpool events`: what the sink has not taken, and what to do about it.

use clap::{Args, Subcommand};
use serde_json::json;

use super::Context;
use super::output::{cell, clipped, optional, table};
use crate::Result;
use crate::client::EventFilter;
use crate::model::{DeadLetter, EventBacklog, RunId, Timestamp};
use crate::readable::count;

#[derive(Subcommand)]
pub(super) enum EventsCommand {
    /// Show each workflow's undelivered events, and the dead letters.
    Status {
        #[command(flatten)]
        which: Which,
        /// The most dead letters to list.
        #[arg(long, default_value_t = 20, value_name = "N")]
        limit: u32,
    },
    /// Try dead letters again, with a new retry budget.
    #[command(
        after_help = "Examples:\n  hostpool events replay\n  hostpool events replay --workflow invoice"
    )]
    Replay(Which),
    /// Drop dead letters for good, so that the events behind them are delivered.
    #[command(group = clap::ArgGroup::new("chosen").args(["workflow", "run", "all"]).multiple(true).required(true))]
    #[command(
        after_help = "Examples:\n  hostpool events discard --all\n  hostpool events discard --workflow invoice --undelivered"
    )]
    Discard {
        #[command(flatten)]
        which: Which,
        /// Those of every workflow.
        #[arg(long, conflicts_with_all = ["workflow", "run"])]
        all: bool,
        /// Drop all the workflow's undelivered events, dead or not, as when its sink is gone for good.
        #[arg(long, requires = "workflow", conflicts_with_all = ["run", "all"])]
        undelivered: bool,
    },
}

#[derive(Args)]
pub(super) struct Which {
    /// Only those of this workflow.
    #[arg(long)]
    workflow: Option<String>,
    /// Only those of this run.
    #[arg(long, value_name = "ID")]
    run: Option<RunId>,
}

impl EventsCommand {
    pub async fn run(self, context: &Context) -> Result<()> {
        let client = context.client()?;
        let (Self::Status { which, .. } | Self::Replay(which) | Self::Discard { which, .. }) =
            &self;
        let filter = EventFilter {
            workflow: which.workflow.clone(),
            run_id: which.run,
        };
        if filter.workflow.is_some() {
            // A mistyped name would otherwise match nothing, and seem to have worked.
            client.versions(filter.workflow.as_deref()).await?;
        }
        let (done, events, noun) = match (&self, &filter.workflow) {
            (Self::Status { limit, .. }, workflow) => {
                let mut backlogs = client.event_backlogs().await?;
                backlogs.retain(|backlog| {
                    workflow
                        .as_ref()
                        .is_none_or(|workflow| *workflow == backlog.workflow)
                });
                let dead = client.dead_letters(&filter, *limit as usize).await?;
                return context
                    .output
                    .print(&json!({"workflows": backlogs, "deadLetters": dead}), |_| {
                        draw(&backlogs, &dead)
                    });
            }
            (Self::Replay(_), _) => (
                "replayed",
                client.replay_dead_letters(&filter).await?,
                "dead letter",
            ),
            (
                Self::Discard {
                    undelivered: true, ..
                },
                Some(workflow),
            ) => (
                "discarded",
                client.discard_all_events(workflow).await?,
                "event",
            ),
            (Self::Discard { .. }, _) => (
                "discarded",
                client.discard_dead_letters(&filter).await?,
                "dead letter",
            ),
        };
        context.output.print(&json!({done: events}), |_| {
            format!("{done} {}", count(events, noun))
        })
    }
}

fn draw(backlogs: &[EventBacklog], dead: &[DeadLetter]) -> String {
    let workflows = table(
        [
            "WORKFLOW",
            "SINK",
            "UNDELIVERED",
            "RETRYING",
            "DEAD",
            "OLDEST",
            "LAST ERROR",
        ],
        backlogs.iter().map(|backlog| {
            [
                cell(&backlog.workflow),
                cell(if backlog.has_sink {
                    format!("on {}", count(backlog.hosts, "host"))
                } else {
                    "none".into()
                }),
                cell(backlog.undelivered),
                cell(backlog.retrying),
                cell(backlog.dead_letters),
                optional(backlog.oldest_at.map(Timestamp::ago)),
                clipped(backlog.last_error.as_ref()),
            ]
        }),
    );
    if dead.is_empty() {
        return workflows;
    }
    let letters = table(
        [
            "DEAD LETTER OF RUN",
            "WORKFLOW",
            "EVENT",
            "TRIES",
            "HOLDS BACK",
            "LAST ERROR",
        ],
        dead.iter().map(|letter| {
            [
                cell(letter.run_id),
                cell(&letter.workflow),
                cell(&letter.event),
                cell(letter.failures),
                cell(letter.held_behind),
                clipped(letter.last_error.as_ref()),
            ]
        }),
    );
    format!("{workflows}\n\n{letters}")
}
