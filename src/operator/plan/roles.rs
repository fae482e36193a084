//! Which revision is what, and which of them answers for each workflow version.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::observation::{Observation, Revision};
use crate::model::DefinitionId;

use crate::model::fleet::Snapshot;

/// The part that each revision plays. Revisions are known by their index.
pub(crate) struct Roles {
    /// The one that the spec last asked for. It is current, the candidate, or failed.
    pub wanted: Option<usize>,
    pub current: Option<usize>,
    pub candidate: Option<usize>,
    /// Empty duties mean nothing unless the database is known.
    pub of: Vec<Role>,
}

#[derive(Default)]
pub(crate) struct Role {
    /// The versions whose runs fall to this revision, because no better one serves them.
    pub keeps: BTreeSet<DefinitionId>,
    /// Those of them that have open runs or a route.
    pub held_by: BTreeSet<DefinitionId>,
    /// It is the best revision to deliver some events that wait.
    pub delivers: bool,
}

impl Role {
    pub fn is_needed(&self) -> bool {
        !self.held_by.is_empty() || self.delivers
    }
}

pub(crate) fn wanted(revisions: &[Revision]) -> Option<usize> {
    (0..revisions.len())
        .filter(|&i| revisions[i].state.sequence > 0)
        .max_by_key(|&i| revisions[i].state.sequence)
}

pub(crate) fn current(revisions: &[Revision]) -> Option<usize> {
    (0..revisions.len())
        .filter(|&i| revisions[i].state.promotion.is_some())
        .max_by_key(|&i| revisions[i].state.promotion)
}

pub(super) fn candidate(revisions: &[Revision]) -> Option<usize> {
    wanted(revisions).filter(|&i| revisions[i].state.rollout.is_some())
}

impl Roles {
    pub(super) fn assign(
        seen: &Observation,
        snapshot: Option<&Snapshot>,
        revisions: &[Revision],
    ) -> Self {
        let mut roles = Self {
            wanted: wanted(revisions),
            current: current(revisions),
            candidate: candidate(revisions),
            of: revisions.iter().map(|_| Role::default()).collect(),
        };
        if let Some(snapshot) = snapshot {
            roles.share_out(seen, snapshot, revisions);
        }
        roles
    }

    pub fn is_old(&self, index: usize) -> bool {
        ![self.current, self.candidate].contains(&Some(index))
    }

    /// The revisions that may take real work, best first.
    fn ranking(&self, revisions: &[Revision]) -> Vec<usize> {
        let is_admitted = |i: usize| Some(i) == self.candidate && revisions[i].is_admitted();
        let is_untried = |i: usize| {
            Some(i) == self.candidate && !is_admitted(i) && !revisions[i].state.has_been_current()
        };
        let mut ranking: Vec<usize> = (0..revisions.len()).filter(|&i| !is_untried(i)).collect();
        ranking.sort_by_key(|&i| {
            let state = &revisions[i].state;
            let proven = state.has_been_current();
            Reverse((
                is_admitted(i),
                Some(i) == self.current,
                state.failure.is_none(),
                proven,
                state.sequence,
            ))
        });
        ranking
    }

    fn share_out(&mut self, seen: &Observation, snapshot: &Snapshot, revisions: &[Revision]) {
        let mut taken = BTreeSet::new();
        let mut delivered = BTreeSet::new();
        for index in self.ranking(revisions) {
            let serves = revisions[index].serves(snapshot);
            let sink = snapshot
                .revision(seen.pool, &revisions[index].name)
                .and_then(|row| row.sink.as_ref());
            let role = &mut self.of[index];
            for id in serves {
                let name = &snapshot.definitions[&id].pair.workflow;
                let workflow = &snapshot.workflows[name];
                if sink.is_some()
                    && sink == workflow.routing.sink.as_ref()
                    && delivered.insert(name)
                {
                    role.delivers |= workflow.events.deliverable;
                }
                if taken.insert(id) {
                    role.keeps.insert(id);
                    if snapshot.load(id).open_runs > 0 || workflow.routes_to(id) {
                        role.held_by.insert(id);
                    }
                }
            }
        }
    }
}
