//! The workflows that a pool offers, but whose owner seems to be gone.

use super::observation::{Observation, PoolPresence};
use crate::model::fleet::{RevisionRow, Snapshot};

/// A workflow whose owner is not known to exist, and has no worker.
pub(crate) struct AbandonedWorkflow<'a> {
    pub name: &'a str,
    pub owner: &'a str,
    /// The owner has been deleted, so the pool may take the workflow over.
    pub is_free: bool,
    /// New runs get a version that the pool does not serve, or none.
    pub is_misrouted: bool,
}

pub(super) fn abandoned_workflows<'a>(
    seen: &Observation,
    snapshot: &'a Snapshot,
    current: &RevisionRow,
) -> Vec<AbandonedWorkflow<'a>> {
    let mut abandoned = Vec::new();
    for id in &current.registration.offers {
        let workflow = snapshot.workflow_of(*id);
        let Some(owner) = workflow
            .owner
            .as_deref()
            .filter(|owner| *owner != seen.pool)
        else {
            continue;
        };
        let presence = (seen.presence_of)(owner);
        // With workers, it may be a pool of another cluster.
        let mut hosts = snapshot
            .revisions_of(owner)
            .iter()
            .flat_map(|row| &row.hosts);
        if presence == PoolPresence::Exists || hosts.any(|host| host.live) {
            continue;
        }
        abandoned.push(AbandonedWorkflow {
            name: &snapshot.definitions[id].pair.workflow,
            owner,
            is_free: presence == PoolPresence::Deleted,
            is_misrouted: !current
                .registration
                .serves
                .iter()
                .any(|id| workflow.routes_to(*id)),
        });
    }
    abandoned
}
