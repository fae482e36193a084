//! Versions and who serves them; hosts and their sinks.

use askama::Template;
use axum::extract::State;

use super::page::{Frame, Page, render};
use crate::model::{HostInfo, VersionInfo, WorkflowInfo};
use crate::server::Served;

/// How many versions of a workflow are shown that nothing uses any more, and how many hosts that are gone.
const PAST: usize = 10;

#[derive(Template)]
#[template(path = "workflows.html")]
struct Workflows {
    frame: Frame,
    workflows: Vec<(WorkflowInfo, Vec<VersionInfo>)>,
}

pub(super) async fn workflows(State(served): State<Served>) -> Page {
    let (workflows, mut versions) =
        tokio::try_join!(served.client.workflows(), served.client.versions(None))?;
    let is_in_use = |version: &VersionInfo| {
        version.open_runs > 0 || version.routed_percent > 0 || !version.served_by.is_empty()
    };
    let with_versions = |workflow: WorkflowInfo| {
        let own = versions.extract_if(.., |version| version.workflow == workflow.workflow);
        let shown = own
            .enumerate()
            .filter(|(age, version)| *age < PAST || is_in_use(version))
            .map(|(_, version)| version)
            .collect();
        (workflow, shown)
    };
    Ok(render(&Workflows {
        frame: Frame::new(&served, "/workflows"),
        workflows: workflows.into_iter().map(with_versions).collect(),
    }))
}

#[derive(Template)]
#[template(path = "hosts.html")]
struct Hosts {
    frame: Frame,
    hosts: Vec<HostInfo>,
}

pub(super) async fn hosts(State(served): State<Served>) -> Page {
    let (mut hosts, mut gone): (Vec<_>, Vec<_>) = served
        .client
        .hosts(true)
        .await?
        .into_iter()
        .partition(|host| host.live);
    gone.sort_by_key(|host| host.seen_at);
    hosts.extend(gone.into_iter().rev().take(PAST));
    Ok(render(&Hosts {
        frame: Frame::new(&served, "/hosts"),
        hosts,
    }))
}
