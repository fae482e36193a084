//! Recovery from what happens to pods and their Secrets.

use chrono::TimeDelta;
use uuid::Uuid;

use super::{Ending, Findings, Revision, Size};
use crate::store::fleet::{HostRow, Snapshot};

/// Has the pods restarted if a Secret has changed, and pins the image whenever that restarts no pod of its own.
pub(super) fn refresh_launch(revision: &mut Revision, size: &Size, database_is_known: bool) {
    let resolved = revision
        .live_pods()
        .filter(|pod| pod.ready)
        .find_map(|pod| pod.resolved_image.clone());
    let state = &mut revision.state;
    state.resolved_image = state.resolved_image.take().or(resolved);

    // Pods that work are not given a URL that the operator cannot use, or that leads to another database.
    let may_rotate = database_is_known || state.database_id.is_none();
    let rotated = revision
        .secrets
        .as_ref()
        .ok()
        .filter(|now| may_rotate && state.launch.secrets.as_ref() != Some(now));
    let restarts = rotated.is_some() && state.launch.secrets.is_some();
    if let Some(digest) = rotated {
        state.launch.secrets = Some(digest.clone());
    }
    if restarts || size.pods == 0 {
        state.launch.pinned_image = state.resolved_image.clone();
    }
}

/// The hosts that hold leases although their container has ended.
///
/// Only a kubelet's word counts. A pod that is unreachable or force-deleted may still be running its stages.
pub(super) fn ended_hosts(found: &Findings, snapshot: &Snapshot) -> Vec<Uuid> {
    let mut ended = Vec::new();
    for row in snapshot.revisions_of(found.seen.pool) {
        let has_ended = |host: &HostRow, ending: &Ending| {
            // A process that started within the second of the ending could be the next container's.
            let has_successor = || {
                row.host_in(&ending.pod_uid)
                    .is_some_and(|latest| latest.id != host.id)
            };
            let margin = TimeDelta::seconds((ending.is_final || has_successor()).into());
            host.pod_uid.as_ref() == Some(&ending.pod_uid) && host.started_at < ending.at + margin
        };
        let holders = row
            .hosts
            .iter()
            .filter(|host| host.live || host.running > 0);
        ended.extend(
            holders
                .filter(|host| {
                    found
                        .seen
                        .endings
                        .iter()
                        .any(|ending| has_ended(host, ending))
                })
                .map(|host| host.id),
        );
    }
    ended
}
