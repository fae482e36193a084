//! The first page: what needs attention, and the work over time.

use askama::Template;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use serde::Deserialize;

use super::chart::Chart;
use super::concerns::{Concern, concerns};
use super::page::{Frame, Page, render, unless_blank};
use crate::client::RunFilter;
use crate::model::{Activity, HostInfo, RunStatus, RunSummary, Span, VersionInfo, WorkflowInfo};
use crate::readable::{count, number};
use crate::server::ServerState;

/// With this many bars, an hour has one for each minute.
const BARS: u32 = 60;
const HOURS: [u32; 3] = [1, 6, 24];

#[derive(Deserialize)]
pub(super) struct OverviewQuery {
    hours: Option<u32>,
    #[serde(default, deserialize_with = "unless_blank")]
    workflow: Option<String>,
}

#[derive(Template)]
#[template(path = "overview.html")]
struct OverviewPage {
    frame: Frame,
    hours: u32,
    workflow: String,
    workflows: Vec<WorkflowInfo>,
    concerns: Vec<Concern>,
    tiles: [Tile; 4],
    charts: [Chart; 3],
    failures: Vec<RunSummary>,
}

struct Tile {
    label: &'static str,
    value: String,
    note: String,
}

pub(super) async fn show(
    State(server): State<ServerState>,
    query: Result<Query<OverviewQuery>, QueryRejection>,
) -> Page {
    let Query(OverviewQuery { hours, workflow }) = query?;
    let client = &server.client;
    let hours = hours
        .filter(|hours| HOURS.contains(hours))
        .unwrap_or(HOURS[0]);
    let period = Span::seconds((hours * 3600 / BARS).into());
    let mut failed = RunFilter::new().status(RunStatus::Failed).limit(5);
    failed.workflow = workflow.clone();
    let failed_cleanup = RunFilter::new().failed_cleanup(true).limit(1);
    let (mut activity, workflows, mut versions, hosts, backlogs, failures, uncleaned) = tokio::try_join!(
        client.activity(workflow.as_deref(), period.0, BARS),
        client.workflows(),
        client.versions(None),
        client.hosts(false),
        client.event_backlogs(),
        client.list(&failed),
        client.list(&failed_cleanup),
    )?;
    let concerns = concerns(&versions, &hosts, &backlogs, uncleaned.first());
    versions.retain(|version| {
        workflow
            .as_ref()
            .is_none_or(|workflow| *workflow == version.workflow)
    });
    // Hosts sample the backlog, so with none alive only the present one is known.
    let backlog = versions.iter().map(|version| version.backlog).sum();
    if let Some(now) = activity.last_mut() {
        now.backlog = now.backlog.max(backlog);
    }
    let charts = [
        Chart::new(
            "Throughput",
            format!("runs completed per {period}"),
            "good",
            &activity,
            |period| period.completed,
        ),
        Chart::new(
            "Backlog",
            "jobs waiting for a slot".into(),
            "busy",
            &activity,
            |period| period.backlog,
        ),
        Chart::new(
            "Failures",
            format!("runs failed per {period}"),
            "bad",
            &activity,
            |period| period.failed,
        ),
    ];
    let tiles = tiles(&activity, &versions, backlog, &hosts, hours);
    Ok(render(&OverviewPage {
        frame: Frame::new(&server, "/"),
        hours,
        workflow: workflow.unwrap_or_default(),
        workflows,
        concerns,
        tiles,
        charts,
        failures,
    }))
}

fn tiles(
    activity: &[Activity],
    versions: &[VersionInfo],
    backlog: i64,
    hosts: &[HostInfo],
    hours: u32,
) -> [Tile; 4] {
    let completed: i64 = activity.iter().map(|period| period.completed).sum();
    let failed: i64 = activity.iter().map(|period| period.failed).sum();
    let open: i64 = versions.iter().map(|version| version.open_runs).sum();
    let busy: u32 = hosts.iter().map(|host| host.stats.running_jobs).sum();
    let slots: u32 = hosts.iter().map(|host| host.stats.slots).sum();
    let failed_percent = failed as f64 * 100.0 / (completed + failed).max(1) as f64;
    [
        Tile {
            label: "Open runs",
            value: number(open),
            note: format!("{} waiting for a slot", count(backlog, "job")),
        },
        Tile {
            label: "Completed",
            value: number(completed),
            note: format!("in the last {hours}h"),
        },
        Tile {
            label: "Failed",
            value: number(failed),
            note: format!("{failed_percent:.1}% of those that ended"),
        },
        Tile {
            label: "Hosts",
            value: number(hosts.len()),
            note: format!("{busy} of {} busy", count(slots, "slot")),
        },
    ]
}
