//! `hostpool events`: what the sink has not taken, and what to do about it.

use clap::{ArgGroup, Args, Subcommand};
use serde_json::json;

use super::Invocation;
use super::output::{cell, clipped, optional, table};
use crate::client::EventFilter;
use crate::model::{DeadLetter, EventBacklog, RunId, Timestamp};
use crate::readable::count;
use crate::{Client, Result};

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
    #[command(group = any_of(&["workflow", "run", "event", "all"]))]
    #[command(after_help = "Examples:
  hostpool events discard --event 01a2d580-a745-7260-8000-04d8c857de26-3
  hostpool events discard --all
  hostpool events discard --workflow invoice --undelivered")]
    Discard {
        #[command(flatten)]
        which: Which,
        /// Those of every workflow.
        #[arg(long, conflicts_with_all = ["workflow", "run", "event"])]
        all: bool,
        /// Drop all the workflow's undelivered events, dead or not.
        #[arg(long, requires = "workflow", conflicts_with_all = ["run", "event", "all"])]
        undelivered: bool,
    },
    /// Give up on a sink that no live host has: drop its events for good, and store no more.
    ///
    /// Events are stored again once a worker starts with a sink.
    #[command(group = any_of(&["workflow", "all"]))]
    #[command(after_help = "Examples:
  hostpool events disable --workflow invoice
  hostpool events disable --all")]
    Disable {
        /// The sink of this workflow.
        #[arg(long)]
        workflow: Option<String>,
        /// That of every workflow whose sink no live host or pool has.
        #[arg(long, conflicts_with = "workflow")]
        all: bool,
    },
}

fn any_of(flags: &[&'static str]) -> ArgGroup {
    ArgGroup::new("chosen")
        .args(flags)
        .multiple(true)
        .required(true)
}

#[derive(Args)]
pub(super) struct Which {
    /// Only those of this workflow.
    #[arg(long)]
    workflow: Option<String>,
    /// Only those of the run with this id or idempotency key.
    #[arg(long, value_name = "ID")]
    run: Option<String>,
    /// Only this event, by the id that `events status` shows.
    #[arg(long, value_name = "ID", value_parser = parse_event_id, conflicts_with = "run")]
    event: Option<(RunId, i32)>,
}

fn parse_event_id(id: &str) -> Result<(RunId, i32), &'static str> {
    id.rsplit_once('-')
        .and_then(|(run, sequence)| Some((run.parse().ok()?, sequence.parse().ok()?)))
        .ok_or("an event's id is its run's id, a dash and its number")
}

impl Which {
    async fn into_filter(self, client: &Client) -> Result<EventFilter> {
        let mut filter = EventFilter::default();
        if let Some(workflow) = self.workflow {
            // A mistyped name would otherwise match nothing, and seem to have worked.
            client.versions(Some(&workflow)).await?;
            filter = filter.workflow(workflow);
        }
        if let Some(name) = &self.run {
            let run_id = client.find_run(name, filter.workflow.as_deref()).await?;
            filter = filter.run(run_id);
        }
        if let Some((run_id, sequence)) = self.event {
            filter = filter.event(run_id, sequence);
        }
        Ok(filter)
    }
}

impl EventsCommand {
    pub async fn run(self, invocation: &Invocation) -> Result<()> {
        let client = invocation.client()?;
        let report = |done: &str, events: u64, noun: &str| {
            let text = format!("{done} {}", count(events, noun));
            invocation.output.print(&json!({done: events}), |_| text)
        };
        match self {
            Self::Status { which, limit } => {
                let filter = which.into_filter(client).await?;
                status(invocation, client, &filter, limit as usize).await
            }
            Self::Replay(which) => {
                let filter = which.into_filter(client).await?;
                let letters = client.replay_dead_letters(&filter).await?;
                report("replayed", letters, "dead letter")
            }
            Self::Discard {
                which, undelivered, ..
            } => {
                let filter = which.into_filter(client).await?;
                if undelivered && let Some(workflow) = &filter.workflow {
                    let events = client.discard_all_events(workflow).await?;
                    report("discarded", events, "event")
                } else {
                    let letters = client.discard_dead_letters(&filter).await?;
                    report("discarded", letters, "dead letter")
                }
            }
            Self::Disable { workflow, .. } => disable(invocation, client, workflow).await,
        }
    }
}

async fn status(
    invocation: &Invocation,
    client: &Client,
    filter: &EventFilter,
    limit: usize,
) -> Result<()> {
    let mut backlogs = client.event_backlogs().await?;
    if let Some(workflow) = &filter.workflow {
        backlogs.retain(|backlog| backlog.workflow == *workflow);
    }
    let dead = client.dead_letters(filter, limit).await?;
    let status = json!({"workflows": backlogs, "deadLetters": dead});
    invocation.output.print(&status, |_| {
        let mut parts = vec![draw_backlogs(&backlogs)];
        if !dead.is_empty() {
            parts.push(draw_dead_letters(&dead));
        }
        let abandoned = abandoned(&backlogs);
        if !abandoned.is_empty() {
            parts.push(format!(
                "No live host has the sink of {}, so events pile up and keep their runs from being \
                 purged.\nStart a worker with the sink, or give it up with `hostpool events disable`.",
                abandoned.join(", ")
            ));
        }
        parts.join("\n\n")
    })
}

async fn disable(invocation: &Invocation, client: &Client, workflow: Option<String>) -> Result<()> {
    let workflows = match workflow {
        Some(workflow) => vec![workflow],
        None => abandoned(&client.event_backlogs().await?),
    };
    let mut events = 0;
    for workflow in &workflows {
        events += client.disable_events(workflow).await?;
    }
    let done = json!({"disabled": workflows, "discarded": events});
    invocation.output.print(&done, |_| {
        format!(
            "disabled the events of {}, and discarded {}",
            count(workflows.len(), "workflow"),
            count(events, "event")
        )
    })
}

fn abandoned(backlogs: &[EventBacklog]) -> Vec<String> {
    backlogs
        .iter()
        .filter(|backlog| backlog.is_abandoned)
        .map(|backlog| backlog.workflow.clone())
        .collect()
}

fn draw_backlogs(backlogs: &[EventBacklog]) -> String {
    table(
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
    )
}

fn draw_dead_letters(dead: &[DeadLetter]) -> String {
    table(
        [
            "DEAD LETTER",
            "WORKFLOW",
            "EVENT",
            "TRIES",
            "HOLDS BACK",
            "LAST ERROR",
        ],
        dead.iter().map(|letter| {
            [
                cell(format!("{}-{}", letter.run_id, letter.sequence)),
                cell(&letter.workflow),
                cell(&letter.event),
                cell(letter.failures),
                cell(letter.held_behind),
                clipped(letter.last_error.as_ref()),
            ]
        }),
    )
}
