//! The health of event delivery, from the hosts' reports and the tables.

use std::collections::BTreeSet;

use chrono::{SubsecRound, TimeDelta};

use crate::model::SinkStatus;
use crate::model::fleet::HostRow;
use crate::operator::crd::{Health, HostSink, HostStatus, SinkSummary};
use crate::operator::plan::Findings;

const MAX_HOSTS: usize = 50;
/// An event younger than this is merely on its way.
const OVERDUE: TimeDelta = TimeDelta::seconds(30);

pub(super) fn describe(
    found: &Findings,
    workflows: &BTreeSet<&str>,
) -> (Option<SinkSummary>, Vec<HostStatus>) {
    let snapshot = found.database.snapshot();
    let mut hosts = Vec::new();
    for revision in &found.revisions {
        let row = snapshot.and_then(|snapshot| snapshot.revision(found.seen.pool, &revision.name));
        hosts.extend(revision.live_pods().map(|pod| {
            HostStatus {
                pod: pod.name.clone(),
                revision: revision.name.clone(),
                event_sink: revision
                    .profile
                    .has_sink
                    .then(|| host_sink(row.and_then(|row| row.host_in(&pod.uid)))),
            }
        }));
    }
    let health_of = |host: &HostStatus| host.event_sink.as_ref().map(|sink| sink.status);
    hosts.sort_by_cached_key(|host| (health_of(host).unwrap_or(Health::Healthy), host.pod.clone()));

    let has_sink =
        found.seen.spec.event_sink.is_some() || hosts.iter().any(|host| host.event_sink.is_some());
    let summary = has_sink.then(|| {
        let count = |health| {
            hosts
                .iter()
                .filter(|host| health_of(host) == Some(health))
                .count() as u32
        };
        let mut summary = SinkSummary {
            status: Health::Unknown,
            healthy_pods: count(Health::Healthy),
            degraded_pods: count(Health::Degraded),
            unknown_pods: count(Health::Unknown),
            dead_lettered: found
                .seen
                .status
                .event_sink
                .as_ref()
                .map_or(0, |before| before.dead_lettered),
            oldest_undelivered_at: None,
        };
        if let Some(snapshot) = snapshot {
            let events = || {
                workflows
                    .iter()
                    .map(|name| &snapshot.workflows[*name].events)
            };
            let oldest = events().filter_map(|events| events.oldest_at).min();
            summary.dead_lettered = events().map(|events| events.dead_letters).sum();
            summary.oldest_undelivered_at = oldest
                .filter(|at| snapshot.taken_at - at > OVERDUE)
                .map(|at| at.trunc_subsecs(0));
            if summary.degraded_pods > 0
                || summary.dead_lettered > 0
                || events().any(|events| events.retrying)
            {
                summary.status = Health::Degraded;
            } else if summary.healthy_pods > 0 || summary.unknown_pods == 0 {
                summary.status = Health::Healthy;
            }
        }
        summary
    });
    hosts.truncate(MAX_HOSTS);
    (summary, hosts)
}

fn host_sink(host: Option<&HostRow>) -> HostSink {
    let report = host.filter(|host| host.live).map(|host| &host.sink);
    HostSink {
        status: report.map_or(Health::Unknown, |report| {
            if report.status == SinkStatus::Degraded {
                Health::Degraded
            } else {
                Health::Healthy
            }
        }),
        since: report.map(|report| report.since().0.trunc_subsecs(0)),
        consecutive_failures: report.map_or(0, |report| report.consecutive_failures.into()),
        dead_lettered: report.map_or(0, |report| report.dead_lettered),
        last_error: report.and_then(|report| report.last_error.clone()),
    }
}
