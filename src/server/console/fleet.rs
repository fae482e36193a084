//! Versions and who serves them; hosts and their sinks.

use askama::Template;
use axum::extract::State;

use super::page::{Frame, Page, render};
use crate::model::{HostInfo, VersionInfo, WorkflowInfo};
use crate::server::ServerState;

/// How many versions of a workflow are shown that nothing uses any more, and how many hosts that
/// are gone.
const PAST: usize = 10;

#[derive(Template)]
#[template(path = "workflows.html")]
struct WorkflowsPage {
    frame: Frame,
    workflows: Vec<(WorkflowInfo, Vec<VersionInfo>)>,
}

pub(super) async fn workflows(State(server): State<ServerState>) -> Page {
    let (all, mut versions) =
        tokio::try_join!(server.client.workflows(), server.client.versions(None))?;
    let mut workflows = vec![];
    for workflow in all {
        let shown = versions
            .extract_if(.., |version| version.workflow == workflow.workflow)
            .enumerate()
            .filter(|(age, version)| *age < PAST || is_in_use(version))
            .map(|(_, version)| version)
            .collect();
        workflows.push((workflow, shown));
    }
    Ok(render(&WorkflowsPage {
        frame: Frame::new(&server, "/workflows"),
        workflows,
    }))
}

fn is_in_use(version: &VersionInfo) -> bool {
    version.open_runs > 0 || version.routed_percent > 0 || !version.served_by.is_empty()
}

#[derive(Template)]
#[template(path = "hosts.html")]
struct HostsPage {
    frame: Frame,
    hosts: Vec<HostInfo>,
}

pub(super) async fn hosts(State(server): State<ServerState>) -> Page {
    let (mut hosts, mut gone): (Vec<_>, Vec<_>) = server
        .client
        .hosts(true)
        .await?
        .into_iter()
        .partition(|host| host.live);
    gone.sort_by_key(|host| host.seen_at);
    hosts.extend(gone.into_iter().rev().take(PAST));
    Ok(render(&HostsPage {
        frame: Frame::new(&server, "/hosts"),
        hosts,
    }))
}
