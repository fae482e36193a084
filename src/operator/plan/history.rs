//! When an old revision's record is let go.

use std::cmp::Reverse;

use super::observation::{Observation, Revision};
use super::probation;
use super::roles::Roles;
use super::size::Size;
use crate::model::DefinitionId;
use crate::model::fleet::Snapshot;

/// A record to delete, once the database has agreed that nothing needs it.
#[derive(Clone, Debug)]
pub(crate) struct Forget {
    pub revision: String,
    /// The versions of which it is the pool's last template.
    pub retire: Vec<DefinitionId>,
}

/// Notes since when each old revision has been unneeded, and picks the one, if any, to forget now.
///
/// One at a time, so that of two records with the same version the last one retires it.
pub(super) fn age(
    seen: &Observation,
    snapshot: &Snapshot,
    revisions: &mut [Revision],
    roles: &Roles,
    sizes: &[Size],
) -> Option<Forget> {
    for (index, revision) in revisions.iter_mut().enumerate() {
        let is_old = roles.is_old(index) && !sizes[index].stands_in;
        let state = &mut revision.state;
        if is_old {
            state.rollout = None;
        }
        if is_old && !roles.of[index].is_needed() {
            state.unneeded_since.get_or_insert(seen.now);
        } else {
            state.unneeded_since = None;
        }
    }

    let policy = &seen.spec.old_revisions;
    let watched_against = probation::previous(revisions);
    let mut old: Vec<usize> = (0..revisions.len())
        .filter(|&i| roles.is_old(i) && Some(i) != roles.wanted)
        .collect();
    old.sort_by_key(|&i| Reverse(revisions[i].state.sequence));
    let surplus: Vec<usize> = old
        .iter()
        .copied()
        .filter(|&i| roles.of[i].keeps.is_empty())
        .skip(policy.history_limit as usize)
        .collect();
    let index = old.into_iter().rfind(|&i| {
        let revision = &revisions[i];
        let row = snapshot.revision(seen.pool, &revision.name);
        let is_gone = !sizes[i].deployed
            && revision.deployment.is_none()
            && revision.pods.is_empty()
            && !row.is_some_and(|row| row.has_gate_work);
        let is_due = |since| surplus.contains(&i) || seen.has_passed(policy.keep_for, since);
        is_gone && Some(i) != watched_against && revision.state.unneeded_since.is_some_and(is_due)
    })?;

    let mut retire = revisions[index].serves(snapshot);
    for other in (0..revisions.len()).filter(|&other| other != index) {
        retire = &retire - &revisions[other].serves(snapshot);
    }
    Some(Forget {
        revision: revisions[index].name.clone(),
        retire: retire.into_iter().collect(),
    })
}
