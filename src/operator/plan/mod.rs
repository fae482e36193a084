//! The planner: a pure function from what was observed to what should be.
//!
//! It keeps nothing between calls but a [`Memory`], whose loss only delays a scale-down.
//! Whatever else must last is in the records of the revisions.

mod healing;
mod history;
mod observation;
mod roles;
mod rollout;
mod routing;
mod sizing;
#[cfg(test)]
mod tests;

use std::time::Duration;

use uuid::Uuid;

pub(crate) use history::Forget;
pub(crate) use observation::*;
pub(crate) use roles::{Roles, current, wanted};
pub(crate) use rollout::{Progress, gate_key, step_of};
pub(crate) use sizing::{Memory, Size};

use super::crd::{PoolStatus, Reason, RevisionState, Time};
use super::status::{self, Gauges};
use crate::store::fleet::{Directives, GateRun, Snapshot};

/// What should be. Applying it again, or only its first part, does no harm.
#[derive(Debug)]
pub(crate) struct Plan {
    /// The wanted revision needs a record.
    pub introduce: bool,
    /// One for each observed revision, in the same order.
    pub revisions: Vec<RevisionPlan>,
    pub directives: Directives,
    pub start_gate: Option<GateRun>,
    /// Gate runs that no rollout waits for.
    pub cancel_runs: Vec<Uuid>,
    /// Hosts whose process has ended, so that their leases need not run out.
    pub release_hosts: Vec<Uuid>,
    pub forget: Option<Forget>,
    /// Whether children that belong to no record may go.
    pub remove_strays: bool,
    pub status: PoolStatus,
    pub gauges: Gauges,
}

#[derive(Debug)]
pub(crate) struct RevisionPlan {
    pub state: RevisionState,
    /// `None` if it should have no Deployment.
    pub replicas: Option<u32>,
    /// Pods whose deletion cost must be set first, so that a scale-down takes the idle ones.
    pub deletion_costs: Vec<(String, u32)>,
}

/// What the planner concluded on the way, from which the status is told.
pub(crate) struct Findings<'a> {
    pub seen: &'a Observation<'a>,
    pub database: Database<'a>,
    /// The revisions, with their new states.
    pub revisions: &'a [Revision],
    pub roles: &'a Roles,
    pub sizes: &'a [Size],
    pub progress: Option<Progress>,
}

/// Decides what the pool's records, routes, children and status should be.
pub(crate) fn plan(seen: &Observation, memory: &mut Memory) -> Plan {
    let database = trusted_database(seen);
    let snapshot = database.snapshot();
    let mut revisions = seen.revisions.to_vec();

    rollout::follow_spec(seen, &mut revisions);
    rollout::follow_requests(seen, &mut revisions);
    if let Some(snapshot) = snapshot {
        history::record_registrations(seen, snapshot, &mut revisions);
    }
    let pool_size = sizing::pool_size(seen, snapshot, &revisions, memory);
    let (progress, start_gate) = rollout::advance(seen, &database, &mut revisions, pool_size);

    let roles = Roles::assign(seen, snapshot, &revisions);
    let sizes = sizing::size_revisions(seen, snapshot, &revisions, &roles, pool_size, memory);
    for (revision, size) in revisions.iter_mut().zip(&sizes) {
        healing::refresh_launch(revision, size, snapshot.is_some());
    }
    let forget =
        snapshot.and_then(|snapshot| history::age(seen, snapshot, &mut revisions, &roles, &sizes));

    let changed = matches!(&database, Database::Unknown(problem) if problem.reason == Reason::DatabaseChanged);
    let findings = Findings {
        seen,
        database,
        revisions: &revisions,
        roles: &roles,
        sizes: &sizes,
        progress,
    };
    let (status, gauges) = status::describe(&findings);
    let when_known = |decide: fn(&Findings, &Snapshot) -> Vec<Uuid>| {
        snapshot.map_or_else(Vec::new, |s| decide(&findings, s))
    };
    let unrecorded = seen
        .wanted
        .as_ref()
        .ok()
        .filter(|name| revisions.iter().all(|r| r.name != **name));
    // Until the current revision has its deleted record back, an earlier one would pass for current.
    let is_whole = |snapshot: &&Snapshot| {
        !unrecorded
            .and_then(|name| snapshot.revision(seen.pool, name))
            .is_some_and(|row| row.is_current)
    };
    let whole = snapshot.filter(is_whole);
    Plan {
        introduce: !changed && unrecorded.is_some(),
        directives: whole
            .map(|snapshot| routing::direct(&findings, snapshot, pool_size))
            .unwrap_or_default(),
        start_gate,
        cancel_runs: when_known(rollout::abandoned_gate_runs),
        release_hosts: when_known(healing::ended_hosts),
        forget,
        remove_strays: whole.is_some(),
        status,
        gauges,
        revisions: (revisions.iter().zip(&sizes))
            .map(|(revision, size)| RevisionPlan {
                state: revision.state.clone(),
                replicas: size.deployed.then_some(size.pods),
                deletion_costs: sizing::deletion_costs(seen, snapshot, revision, size),
            })
            .collect(),
    }
}

/// The database as observed, unless it is another than the one in which the revisions registered:
/// that one's counts would say that nothing needs them.
fn trusted_database<'a>(seen: &Observation<'a>) -> Database<'a> {
    let found = match &seen.database {
        Database::Known(snapshot) => Some(snapshot.installation),
        Database::Empty => None,
        Database::Unknown(_) => return seen.database.clone(),
    };
    match seen.revisions.iter().filter_map(|r| r.state.database_id).find(|id| Some(*id) != found) {
        None => seen.database.clone(),
        Some(recorded) => Database::Unknown(Reason::DatabaseChanged.because(format!(
            "the pool's runs are in database {recorded}, but its Secret now leads to another: point it back, \
             or delete and recreate the pool to leave those runs behind"
        ))),
    }
}

/// Whether `span` has gone by between `since` and `now`.
fn has_passed(span: impl Into<Duration>, since: Time, now: Time) -> bool {
    (now - since)
        .to_std()
        .is_ok_and(|elapsed| elapsed >= span.into())
}
