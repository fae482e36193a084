//! Lets running stages finish before their pods are removed.
//!
//! A pod that a revision no longer needs, or that a restart replaces, is first told through the
//! database to take no more jobs. Its Deployment keeps it until it is idle, and the rest of the
//! planner does not count it.

use std::collections::BTreeMap;

use chrono::TimeDelta;
use uuid::Uuid;

use super::observation::{Observation, Pod, Revision};
use crate::model::Span;
use crate::model::fleet::{HostRow, RevisionRow, Snapshot};

/// A claim may be on its way when a host learns that it should drain.
const LAST_CLAIM_SHOWS_WITHIN: TimeDelta = TimeDelta::milliseconds(500);
/// A pod that is not ready after this long is not waited for.
const USUALLY_STARTS_WITHIN: Span = Span::seconds(15);
/// Below that of any pod that should stay, which is the number of its jobs.
const COST_OF_LEAVING_POD: i32 = -1;

/// How a revision comes down to its size, or has its pods replaced.
#[derive(Default)]
pub(crate) struct Drain {
    /// The pods that its Deployment keeps on top of that size, until they are idle.
    pub waiting: u32,
    /// The pods that it has on top of that size, so that a restart leaves enough at work.
    pub surge: u32,
    /// Its ready pods that this plan takes off work.
    pub retiring: u32,
    /// The hosts that should begin or stop to drain.
    pub changes: BTreeMap<Uuid, bool>,
    /// The pods whose deletion cost must change, so that the right ones are removed.
    pub deletion_costs: BTreeMap<String, i32>,
    /// The outdated pods that are done, and that no scale-down is about to remove.
    pub deletions: Vec<String>,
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

/// `size` is how many pods the revision should have at work.
pub(super) fn drain(
    seen: &Observation,
    snapshot: &Snapshot,
    revision: &Revision,
    size: u32,
) -> Drain {
    let Some(row) = snapshot.revision(seen.pool, &revision.name) else {
        return Drain::default();
    };
    let mut drainer = Drainer {
        seen,
        snapshot,
        revision,
        row,
        drain: Drain::default(),
    };
    // The pods that are the least loss come first.
    let mut pods: Vec<_> = revision.pods.iter().filter(|pod| !pod.leaving).collect();
    pods.sort_by_key(|pod| (pod.ready, !pod.finishing, drainer.jobs(pod)));
    let pod_count = pods.len() as u32;
    let (outdated, fresh): (Vec<_>, Vec<_>) =
        pods.into_iter().partition(|pod| revision.is_outdated(pod));

    let ready = |pods: &[&Pod]| pods.iter().filter(|pod| pod.ready).count() as u32;
    let budget = seen.spec.rollout.budget(size);
    let lacking = size.saturating_sub(budget.unavailable + ready(&fresh));
    let standing_in = lacking.min(ready(&outdated));
    let surge = budget.surge.min(standing_in);
    let mut waiting = 0;
    let mut done = Vec::new();
    for (rank, pod) in outdated.iter().rev().enumerate() {
        if rank < standing_in as usize {
            drainer.keep(pod);
        } else if drainer.retire(pod) {
            waiting += 1;
        } else {
            done.push(pod.name.clone());
        }
    }

    let wanted = size + surge - standing_in;
    let surplus = fresh.len().saturating_sub(wanted as usize);
    // More pods than the Deployment asks for may be there for a moment, if its template changes.
    let to_remove = revision
        .deployment_replicas()
        .saturating_sub(wanted + outdated.len() as u32);
    let mut busy = 0;
    for (rank, pod) in fresh.iter().enumerate() {
        if rank < surplus && (to_remove > 0 || pod.finishing) {
            busy += u32::from(drainer.retire(pod));
        } else {
            drainer.keep(pod);
        }
    }

    let mut drain = drainer.drain;
    drain.surge = surge;
    drain.waiting = waiting + busy.min(to_remove);
    let replicas = size + drain.surge + drain.waiting;
    if replicas == 0 || replicas >= revision.deployment_replicas() {
        drain.deletion_costs.clear();
    }
    if pod_count <= replicas {
        drain.deletions = done;
    }
    drain
}

struct Drainer<'a> {
    seen: &'a Observation<'a>,
    snapshot: &'a Snapshot,
    revision: &'a Revision,
    row: &'a RevisionRow,
    drain: Drain,
}

impl Drainer<'_> {
    fn jobs(&self, pod: &Pod) -> u32 {
        self.row.host_in(&pod.uid).map_or(0, |host| host.running)
    }

    /// Has a pod stay at work, or go back to it.
    fn keep(&mut self, pod: &Pod) {
        if pod.finishing {
            self.set_draining(pod, false);
        }
        self.set_cost(pod, self.jobs(pod) as i32);
    }

    /// Starts a pod on its way out, and says whether it must be waited for.
    fn retire(&mut self, pod: &Pod) -> bool {
        self.drain.retiring += u32::from(pod.ready && !pod.finishing);
        let is_rolled_back = self.revision.state.failure.is_some();
        if is_rolled_back || !self.may_be_busy(pod) {
            self.set_cost(pod, COST_OF_LEAVING_POD);
            return false;
        }
        if !pod.finishing {
            self.set_draining(pod, true);
        }
        self.set_cost(pod, self.jobs(pod) as i32);
        true
    }

    fn set_draining(&mut self, pod: &Pod, is_draining: bool) {
        if let Some(host) = self.row.host_in(&pod.uid) {
            self.drain.changes.insert(host.id, is_draining);
        }
    }

    fn set_cost(&mut self, pod: &Pod, cost: i32) {
        if cost != pod.deletion_cost {
            self.drain.deletion_costs.insert(pod.name.clone(), cost);
        }
    }

    fn may_be_busy(&self, pod: &Pod) -> bool {
        match self.row.host_in(&pod.uid) {
            Some(host) => !host.is_of_first_release() && self.must_wait_for(host),
            // A worker takes jobs before its pod is marked ready, and before a snapshot shows it.
            None if pod.ready => self.seen.may_be_unreported(pod),
            None => !self.seen.has_passed(USUALLY_STARTS_WITHIN, pod.created_at),
        }
    }

    /// Whether a host has a job, or may yet take one, and has time left for it.
    fn must_wait_for(&self, host: &HostRow) -> bool {
        let now = self.snapshot.taken_at;
        let since = host.draining_since.unwrap_or(now);
        let elapsed = now - since;
        let has_stopped_claiming = host.seen_at > since && elapsed >= LAST_CLAIM_SHOWS_WITHIN;
        let has_time_left = elapsed.to_std().unwrap_or_default() < self.seen.spec.drain_timeout();
        has_time_left && (host.running > 0 || (host.live && !has_stopped_claiming))
    }
}
