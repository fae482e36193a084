//! What needs attention, for the top of the first page.

use crate::model::{EventBacklog, HostInfo, RunSummary, SinkStatus, VersionInfo};
use crate::readable::{count, shorten};

/// Something that is wrong, and the page that has its cause.
pub(super) struct Concern {
    pub text: String,
    pub link: &'static str,
}

impl Concern {
    fn new(link: &'static str, text: &str) -> Self {
        Self {
            text: shorten(text, 240).into(),
            link,
        }
    }
}

pub(super) fn concerns(
    versions: &[VersionInfo],
    hosts: &[HostInfo],
    backlogs: &[EventBacklog],
    with_failed_cleanup: Option<&RunSummary>,
) -> Vec<Concern> {
    let mut concerns: Vec<_> = versions.iter().filter_map(unserved_runs).collect();
    concerns.extend(with_failed_cleanup.map(failed_cleanup));
    concerns.extend(degraded_sink(hosts));
    concerns.extend(backlogs.iter().filter_map(stuck_events));
    concerns
}

fn unserved_runs(info: &VersionInfo) -> Option<Concern> {
    if !info.is_unserved() {
        return None;
    }
    let runs = count(info.open_runs, "open run");
    let text = format!(
        "No live host serves {}@{}, which has {runs}.",
        info.workflow, info.version
    );
    Some(Concern::new("/workflows", &text))
}

fn failed_cleanup(latest: &RunSummary) -> Concern {
    let text = format!(
        "A clean-up has failed for good. The latest such run is of {}, created {}.",
        latest.workflow,
        latest.created_at.ago()
    );
    Concern::new("/runs?failedCleanup=true", &text)
}

fn degraded_sink(hosts: &[HostInfo]) -> Option<Concern> {
    let degraded: Vec<_> = hosts
        .iter()
        .map(|host| &host.stats.event_sink)
        .filter(|sink| sink.status == SinkStatus::Degraded)
        .collect();
    let last_error = degraded.first()?.last_error.as_deref();
    let why = last_error.unwrap_or("events await a retry");
    let hosts = count(degraded.len(), "host");
    let text = format!("The event sink is degraded on {hosts}: {why}");
    Some(Concern::new("/hosts", &text))
}

fn stuck_events(backlog: &EventBacklog) -> Option<Concern> {
    let workflow = &backlog.workflow;
    let text = if backlog.dead_letters > 0 {
        let letters = count(backlog.dead_letters, "dead letter");
        format!("{workflow} has {letters}.")
    } else if backlog.undelivered > 0 && backlog.hosts == 0 {
        let events = count(backlog.undelivered, "undelivered event");
        format!("No live host has the sink of {workflow}, which has {events}.")
    } else {
        return None;
    };
    Some(Concern::new("/events", &text))
}
