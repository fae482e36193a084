//! When a revision's pods are replaced by new ones of the same revision, and which Secrets they get.
//!
//! Kubernetes would cut their stages short if the Deployment's template changed. But a new pod reads
//! the Secrets anew in any case, so it is enough to mark the present pods as outdated, and drain them.

use super::observation::{DatabaseState, Observation, Revision};
use super::roles::Roles;
use crate::model::fleet::Snapshot;

/// Has the present pods replaced. `token` differs from that of any earlier restart.
pub(super) fn restart(seen: &Observation, revision: &mut Revision, token: &str) {
    let state = &mut revision.state;
    let has_old_schema = matches!(seen.database, DatabaseState::Outdated { .. });
    if state.database_id.is_some() && !has_old_schema {
        let pods = revision.pods.iter().filter(|pod| !pod.leaving);
        state.outdated_pods = pods.map(|pod| pod.uid.clone()).collect();
    } else {
        // No worker could be told to drain, so Kubernetes replaces them.
        state.launch.restart_token = Some(token.to_owned());
    }
}

/// Restarts the pods if a Secret has changed.
pub(super) fn follow_secrets(
    seen: &Observation,
    revision: &mut Revision,
    reaches_own_database: bool,
) {
    if !revision.pods.iter().any(|pod| revision.is_outdated(pod)) {
        revision.state.outdated_pods.clear();
    }
    // Pods that work are not given a URL that the operator cannot use, or that leads to another
    // database.
    let may_rotate = reaches_own_database || revision.state.database_id.is_none();
    let Some(now) = revision.secrets.clone().ok().filter(|_| may_rotate) else {
        return;
    };
    match revision.state.secrets_of_pods() {
        None => revision.state.launch.secrets = Some(now.digest),
        Some(was) if was == now.digest => {}
        Some(was) => {
            if !now.equivalents.iter().any(|other| other == was) {
                restart(seen, revision, &now.digest);
            }
            revision.state.latest_secrets = Some(now.digest);
        }
    }
}

/// Gives old revisions the Secrets with which the current one has reached the same database,
/// because their own may have been replaced. Pods that work are not restarted for that.
pub(super) fn follow_current_database(
    seen: &Observation,
    snapshot: &Snapshot,
    revisions: &mut [Revision],
    roles: &Roles,
) {
    let Some(current) = roles.current else {
        return;
    };
    let present = revisions[current].profile.database.clone();
    for (index, revision) in revisions.iter_mut().enumerate() {
        let works = revision.secrets.is_ok()
            && revision.ready() > 0
            && revision.ready() == revision.live()
            && seen.disconnected_pods(snapshot, revision) == 0;
        let is_finishing = revision.finishing() > 0;
        let has_registered = revision.state.database_id == Some(snapshot.installation);
        if !roles.is_old(index) || !has_registered || works || is_finishing {
            continue;
        }
        let differs = !revision.profile.database.has_same_worker_secrets(&present);
        revision.state.launch.database = differs.then(|| present.clone());
    }
}
