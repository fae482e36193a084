//! Records that an earlier pool of the same name left behind, or that were restored from a backup.

use uuid::Uuid;

use super::observation::{Observation, Revision};

/// Whether a pool takes up an inherited record now. One from another database is left alone, unless
/// the spec describes it.
pub(crate) fn takes_up(
    revision: &Revision,
    wanted: Option<&String>,
    database: Option<Uuid>,
) -> bool {
    let registered_in = revision.state.database_id;
    wanted == Some(&revision.name)
        || database.is_some_and(|id| registered_in.is_none_or(|registered| registered == id))
}

/// Makes every record the pool's own. An inherited one becomes an old revision: only the spec can
/// make it current again.
pub(super) fn adopt(seen: &Observation, revisions: &mut [Revision]) {
    for revision in revisions {
        let state = &mut revision.state;
        if state.is_inherited(seen.uid) {
            state.promoted_in_earlier_pool = state.has_been_current();
            state.promotion = None;
            state.stop_judging();
            if seen.wanted.as_ref() == Ok(&revision.name) {
                // It starts over, with whichever database and image the pool has now.
                state.failure = None;
                state.database_id = None;
                state.serves.clear();
                state.offers.clear();
                state.resolved_image = None;
                state.launch.pinned_image = None;
            }
        }
        state.pool_uid = Some(seen.uid.to_owned());
    }
}
