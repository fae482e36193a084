//! Lets running stages finish before their pods are removed.
//!
//! A pod that a revision no longer needs is first told, through the database, to take no more jobs.
//! Its Deployment keeps it until it is idle, and the rest of the planner does not count it.

use std::collections::BTreeMap;

use chrono::TimeDelta;
use uuid::Uuid;

use super::observation::{Observation, Pod, Revision};
use super::size::Size;
use crate::model::Span;
use crate::model::fleet::{HostRow, Snapshot};

/// A claim may be on its way when a host learns that it should drain.
const LAST_CLAIM_SHOWS_WITHIN: TimeDelta = TimeDelta::milliseconds(500);
/// A pod that is not ready after this long is not waited for.
const USUALLY_STARTS_WITHIN: Span = Span::seconds(15);
/// Below that of any pod that should stay, which is the number of its jobs.
const COST_OF_LEAVING_POD: i32 = -1;

/// How a revision comes down to its size.
#[derive(Default)]
pub(crate) struct Drain {
    /// The pods that its Deployment keeps on top of that size.
    pub waiting: u32,
    /// The hosts that should begin or stop to drain.
    pub changes: BTreeMap<Uuid, bool>,
    /// The pods whose deletion cost must change, so that the right ones are removed.
    pub deletion_costs: BTreeMap<String, i32>,
}

pub(super) fn mark_finishing_pods(
    seen: &Observation,
    snapshot: &Snapshot,
    revisions: &mut [Revision],
) {
    for revision in revisions {
        let Some(row) = snapshot.revision(seen.pool, &revision.name) else {
            continue;
        };
        for pod in &mut revision.pods {
            let host = row.host_in(&pod.uid);
            pod.finishing = !pod.leaving && host.is_some_and(|host| host.draining_since.is_some());
        }
    }
}

pub(super) fn drain(
    seen: &Observation,
    snapshot: &Snapshot,
    revision: &Revision,
    size: &Size,
) -> Drain {
    let mut drain = Drain::default();
    let Some(row) = snapshot.revision(seen.pool, &revision.name) else {
        return drain;
    };
    let jobs = |pod: &Pod| row.host_in(&pod.uid).map_or(0, |host| host.running);
    let mut pods: Vec<_> = revision.pods.iter().filter(|pod| !pod.leaving).collect();
    pods.sort_by_key(|pod| (pod.ready, !pod.finishing, jobs(pod)));
    // More pods than this may be there for a moment, as during a restart.
    let to_remove = revision.deployment_replicas().saturating_sub(size.pods);
    let surplus = pods.len().saturating_sub(size.pods as usize);

    for (rank, pod) in pods.into_iter().enumerate() {
        let is_surplus = rank < surplus && (to_remove > 0 || pod.finishing);
        let host = row.host_in(&pod.uid).filter(|it| !it.is_of_first_release());
        let is_rolled_back = revision.state.failure.is_some();
        let may_be_busy = match host {
            Some(host) => must_wait_for(seen, snapshot, host),
            None => row.host_in(&pod.uid).is_none() && may_have_just_started(seen, pod),
        };
        let waits = is_surplus && !is_rolled_back && may_be_busy;
        if let Some(host) = host {
            if waits && !pod.finishing {
                drain.changes.insert(host.id, true);
            } else if pod.finishing && !is_surplus {
                drain.changes.insert(host.id, false);
            }
        }
        if waits {
            drain.waiting += 1;
        }
        let cost = if is_surplus && !waits {
            COST_OF_LEAVING_POD
        } else {
            jobs(pod) as i32
        };
        if cost != pod.deletion_cost {
            drain.deletion_costs.insert(pod.name.clone(), cost);
        }
    }
    drain.waiting = drain.waiting.min(to_remove);
    let loses_some_pods = drain.waiting < to_remove && size.pods + drain.waiting > 0;
    if !loses_some_pods {
        drain.deletion_costs.clear();
    }
    drain
}

/// A worker takes jobs before its pod is marked ready, and before a snapshot shows it.
fn may_have_just_started(seen: &Observation, pod: &Pod) -> bool {
    seen.may_be_unreported(pod)
        || (!pod.ready && !seen.has_passed(USUALLY_STARTS_WITHIN, pod.created_at))
}

/// Whether a host has a job, or may yet take one, and has time left for it.
fn must_wait_for(seen: &Observation, snapshot: &Snapshot, host: &HostRow) -> bool {
    let since = host.draining_since.unwrap_or(snapshot.taken_at);
    let elapsed = snapshot.taken_at - since;
    let has_stopped_claiming = host.seen_at > since && elapsed >= LAST_CLAIM_SHOWS_WITHIN;
    let has_time_left = elapsed.to_std().unwrap_or_default() < seen.spec.drain_timeout();
    has_time_left && (host.running > 0 || (host.live && !has_stopped_claiming))
}
