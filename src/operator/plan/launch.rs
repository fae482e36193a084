//! When a revision's pods are restarted in place, and when their image is pinned.

use super::observation::{Observation, Revision};
use super::roles::Roles;
use super::size::Size;
use crate::model::fleet::Snapshot;

/// Has the pods restarted if a Secret has changed, and pins the image whenever that restarts no pod
/// of its own.
pub(super) fn refresh(revision: &mut Revision, size: &Size, reaches_own_database: bool) {
    drop_unpullable_pin(revision);
    let resolved = revision
        .live_pods()
        .filter(|pod| pod.ready)
        .find_map(|pod| pod.resolved_image.clone());
    let state = &mut revision.state;
    if state.resolved_image.is_none() {
        state.resolved_image = resolved;
    }

    // Pods that work are not given a URL that the operator cannot use, or that leads to another
    // database.
    let may_rotate = reaches_own_database || state.database_id.is_none();
    let mut restarts = false;
    if may_rotate && let Ok(now) = &revision.secrets {
        let of_pods = state.secrets_of_pods();
        match of_pods {
            Some(was) if was == now.digest => {}
            Some(was) if now.equivalents.iter().any(|other| other == was) => {
                state.equivalent_secrets = Some(now.digest.clone())
            }
            _ => {
                restarts = of_pods.is_some();
                state.launch.secrets = Some(now.digest.clone());
                state.equivalent_secrets = None;
            }
        }
    }
    if restarts || size.pods == 0 {
        state.launch.pinned_image = state.resolved_image.clone();
    }
}

/// A node may report a digest that no registry has, or that is for its architecture alone. The tag
/// is then the better chance, and the status says so if that has moved.
fn drop_unpullable_pin(revision: &mut Revision) {
    let pin = &revision.state.launch.pinned_image;
    if pin.is_some() && revision.live_pods().any(|pod| pod.unpullable_image == *pin) {
        revision.state.launch.pinned_image = None;
        revision.state.resolved_image = None;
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
        let differs = revision.profile.database.worker_secrets() != present.worker_secrets();
        revision.state.launch.database = differs.then(|| present.clone());
    }
}
