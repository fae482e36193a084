//! What a revision serves is settled before it takes real work, and never changes after that.
//!
//! Its record has the last word. A later pod may bring other versions, if its image's tag has moved.

use std::collections::BTreeSet;

use super::observation::{Observation, Revision};
use super::roles;
use crate::model::fleet::{Registration, RevisionRow, Snapshot};
use crate::model::{DefinitionId, Pair};
use crate::operator::crd::RolloutStage;

/// Copies what each new revision serves into its record, and marks the pods that serve otherwise.
pub(super) fn record(seen: &Observation, snapshot: &Snapshot, revisions: &mut [Revision]) {
    let has_current = roles::current(revisions).is_some();
    for revision in revisions {
        let Some(row) = snapshot.revision(seen.pool, &revision.name) else {
            continue;
        };
        let state = &mut revision.state;
        // Its record was deleted and has been made again, and it need not prove itself a second
        // time.
        if state.database_id.is_none() && row.is_current && has_current {
            state.promotion = Some(state.sequence);
            state.rollout = None;
        }
        let is_untried = revision.stage() == Some(RolloutStage::Starting)
            && !(has_current && revision.state.has_been_current());
        let registration = match is_untried {
            true => latest_registration(revision, row),
            false => &row.registration,
        };
        let serves = pairs(snapshot, &registration.serves);
        let offers = pairs(snapshot, &registration.offers);
        let state = &mut revision.state;
        if state.database_id.is_none() || is_untried {
            state.database_id = Some(snapshot.installation);
            state.serves = serves;
            state.offers = offers;
        } else if state.offers.is_empty() && state.serves == serves {
            // The record is from release 0.1.
            state.offers = offers;
        }
        mark_stray_pods(snapshot, row, revision);
    }
}

/// What was wrong with an untried revision may have been put right under the same tag.
fn latest_registration<'a>(revision: &Revision, row: &'a RevisionRow) -> &'a Registration {
    let hosts = revision.live_pods().filter_map(|pod| row.host_in(&pod.uid));
    let latest = hosts.max_by_key(|host| host.started_at);
    latest.map_or(&row.registration, |host| row.registration_of(host))
}

fn pairs(snapshot: &Snapshot, ids: &BTreeSet<DefinitionId>) -> Vec<Pair> {
    let known = ids.iter().filter_map(|id| snapshot.definitions.get(id));
    let mut pairs: Vec<_> = known.map(|definition| definition.pair.clone()).collect();
    pairs.sort();
    pairs
}

/// A stray pod takes no job, so it does not count as ready.
fn mark_stray_pods(snapshot: &Snapshot, row: &RevisionRow, revision: &mut Revision) {
    let serves = revision.serves(snapshot);
    for pod in &mut revision.pods {
        let host = row.host_in(&pod.uid);
        if host.is_some_and(|host| row.registration_of(host).serves != serves) {
            pod.is_stray = true;
            pod.ready = false;
            pod.trouble = Some(format!(
                "a pod has other workflow versions, because the tag of {} has moved",
                revision.profile.image
            ));
        }
    }
}

/// What a revision's row should say, if it says something else. A worker of release 0.1 overwrites
/// it as it starts.
pub(super) fn correction(
    snapshot: &Snapshot,
    row: &RevisionRow,
    revision: &Revision,
) -> Option<Registration> {
    let state = &revision.state;
    if state.offers.is_empty() && !state.serves.is_empty() {
        return None;
    }
    let ids = |pairs: &[Pair]| {
        let ids = pairs.iter().map(|pair| snapshot.definition_id(pair));
        ids.collect::<Option<BTreeSet<_>>>()
    };
    let recorded = Registration {
        serves: ids(&state.serves)?,
        offers: ids(&state.offers)?,
    };
    (recorded != row.registration).then_some(recorded)
}
