//! The first page: what needs attention, and the work over time.

use askama::Template;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use serde::Deserialize;

use super::chart::Chart;
use super::page::{Frame, Page, render, unless_blank};
use crate::client::RunFilter;
use crate::model::{
    Activity, EventBacklog, HostInfo, RunStatus, RunSummary, SinkStatus, Span, VersionInfo,
    WorkflowInfo,
};
use crate::readable::{count, number, shorten};
use crate::server::Served;

/// With this many bars, an hour has one for each minute.
const BARS: u32 = 60;
const HOURS: [u32; 3] = [1, 6, 24];

#[derive(Deserialize)]
pub(super) struct Scope {
    hours: Option<u32>,
    #[serde(default, deserialize_with = "unless_blank")]
    workflow: Option<String>,
}

#[derive(Template)]
#[template(path = "overview.html")]
struct Overview {
    frame: Frame,
    hours: u32,
    workflow: String,
    workflows: Vec<WorkflowInfo>,
    concerns: Vec<Concern>,
    tiles: [Tile; 4],
    charts: [Chart; 3],
    failures: Vec<RunSummary>,
}

/// Something that is wrong, and the page that has its cause.
struct Concern {
    text: String,
    link: &'static str,
}

struct Tile {
    label: &'static str,
    value: String,
    note: String,
}

pub(super) async fn show(
    State(served): State<Served>,
    scope: Result<Query<Scope>, QueryRejection>,
) -> Page {
    let (Query(Scope { hours, workflow }), client) = (scope?, &served.client);
    let hours = hours
        .filter(|hours| HOURS.contains(hours))
        .unwrap_or(HOURS[0]);
    let period = Span::seconds((hours * 3600 / BARS).into());
    let failed = RunFilter {
        workflow: workflow.clone(),
        status: Some(RunStatus::Failed),
        limit: 5,
        ..Default::default()
    };
    let (mut activity, workflows, mut versions, hosts, backlogs, failures) = tokio::try_join!(
        client.activity(workflow.as_deref(), period.0, BARS),
        client.workflows(),
        client.versions(None),
        client.hosts(false),
        client.event_backlogs(),
        client.list(&failed),
    )?;
    let concerns = concerns(&versions, &hosts, &backlogs);
    versions.retain(|version| {
        workflow
            .as_ref()
            .is_none_or(|workflow| *workflow == version.workflow)
    });
    // Hosts sample the backlog, so with none alive only the present one is known.
    let backlog = versions.iter().map(|version| version.backlog).sum();
    activity
        .last_mut()
        .into_iter()
        .for_each(|now| now.backlog = now.backlog.max(backlog));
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
    let (frame, tiles) = (
        Frame::new(&served, "/"),
        tiles(&activity, &versions, backlog, &hosts, hours),
    );
    Ok(render(&Overview {
        frame,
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
    let (busy, slots) = hosts.iter().fold((0, 0), |(busy, slots), host| {
        (busy + host.stats.running_jobs, slots + host.stats.slots)
    });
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

fn concerns(
    versions: &[VersionInfo],
    hosts: &[HostInfo],
    backlogs: &[EventBacklog],
) -> Vec<Concern> {
    let mut concerns = vec![];
    let mut add = |link, text: String| {
        concerns.push(Concern {
            text: shorten(&text, 240).into(),
            link,
        })
    };
    for VersionInfo {
        workflow,
        version,
        open_runs,
        ..
    } in versions.iter().filter(|version| version.is_unserved())
    {
        add(
            "/workflows",
            format!(
                "No live host serves {workflow}@{version}, which has {}.",
                count(open_runs, "open run")
            ),
        );
    }
    let degraded: Vec<_> = hosts
        .iter()
        .map(|host| &host.stats.event_sink)
        .filter(|sink| sink.status == SinkStatus::Degraded)
        .collect();
    if let Some(sink) = degraded.first() {
        let why = sink.last_error.as_deref().unwrap_or("events await a retry");
        add(
            "/hosts",
            format!(
                "The event sink is degraded on {}: {why}",
                count(degraded.len(), "host")
            ),
        );
    }
    for EventBacklog {
        workflow,
        dead_letters,
        undelivered,
        hosts,
        ..
    } in backlogs
    {
        if *dead_letters > 0 {
            add(
                "/events",
                format!("{workflow} has {}.", count(dead_letters, "dead letter")),
            );
        } else if *undelivered > 0 && *hosts == 0 {
            add(
                "/events",
                format!(
                    "No live host has the sink of {workflow}, which has {}.",
                    count(undelivered, "undelivered event")
                ),
            );
        }
    }
    concerns
}
