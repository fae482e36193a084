//! When a revision's pods are restarted in place, and when their image is pinned.

use super::observation::Revision;
use super::size::Size;

/// Has the pods restarted if a Secret has changed, and pins the image whenever that restarts no pod
/// of its own.
pub(super) fn refresh(revision: &mut Revision, size: &Size, reaches_own_database: bool) {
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
    if may_rotate && let Ok(digest) = &revision.secrets {
        restarts = state
            .launch
            .secrets
            .as_ref()
            .is_some_and(|was| was != digest);
        state.launch.secrets = Some(digest.clone());
    }
    if restarts || size.pods == 0 {
        state.launch.pinned_image = state.resolved_image.clone();
    }
}
