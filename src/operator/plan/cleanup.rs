//! What is left in the database by workers that have ended and by rollouts that are over.

use chrono::TimeDelta;
use uuid::Uuid;

use super::findings::Findings;
use super::observation::{ContainerExit, Observation, Revision};
use super::rollout::gate_key;
use crate::model::fleet::{HostRow, RevisionRow, Snapshot};
use crate::operator::crd::RolloutStage;

#[derive(Debug)]
pub(crate) struct EndedHost {
    pub id: Uuid,
    pub exit: ContainerExit,
}

/// The hosts that hold leases although their container has ended.
///
/// Only a kubelet's word counts. A pod that is unreachable or force-deleted may still be running
/// its stages.
pub(super) fn ended_hosts(seen: &Observation, snapshot: &Snapshot) -> Vec<EndedHost> {
    let mut ended = Vec::new();
    for row in snapshot.revisions_of(seen.pool) {
        for host in &row.hosts {
            let may_hold_leases = host.live || host.running > 0;
            if may_hold_leases
                && let Some(exit) = seen.exits.iter().find(|exit| is_exit_of(exit, host, row))
            {
                ended.push(EndedHost {
                    id: host.id,
                    exit: exit.clone(),
                });
            }
        }
    }
    ended
}

fn is_exit_of(exit: &ContainerExit, host: &HostRow, row: &RevisionRow) -> bool {
    if host.pod_uid.as_ref() != Some(&exit.pod_uid) {
        return false;
    }
    let Some(at) = exit.at else {
        return true;
    };
    // A process that started within the second of the exit could be the next container's.
    let has_successor = row
        .host_in(&exit.pod_uid)
        .is_some_and(|latest| latest.id != host.id);
    if exit.is_final || has_successor {
        host.started_at < at + TimeDelta::seconds(1)
    } else {
        host.started_at < at
    }
}

/// Open gate runs whose rollout is over. Only their own revision could run them, so they would stay
/// open for ever.
pub(super) fn abandoned_gate_runs(found: &Findings, snapshot: &Snapshot) -> Vec<Uuid> {
    let awaited = gating(found).map(|revision| gate_key(found.seen.uid, revision));
    let gate_runs = snapshot
        .revisions_of(found.seen.pool)
        .iter()
        .flat_map(|row| &row.gate_runs);
    gate_runs
        .filter(|run| Some(&run.key) != awaited.as_ref())
        .map(|run| run.id)
        .collect()
}

/// A cancelled gate run may have yet to clean up, and a detached child outlives its parent. Nothing
/// counts the work in a revision's own queue, so it goes to that of its version.
pub(super) fn gate_queues_to_empty(found: &Findings, snapshot: &Snapshot) -> Vec<i32> {
    let gating = gating(found).map(|revision| &revision.name);
    let rows = snapshot.revisions_of(found.seen.pool).iter();
    rows.filter(|row| row.has_gate_work && Some(&row.name) != gating)
        .map(|row| row.id)
        .collect()
}

fn gating<'a>(found: &'a Findings) -> Option<&'a Revision> {
    let candidate = &found.revisions[found.roles.candidate?];
    (candidate.stage() == Some(RolloutStage::Gate)).then_some(candidate)
}
