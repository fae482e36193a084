//! The planner: a pure function from what was observed to what should be.
//!
//! It keeps nothing between calls but a [`ScalingHistory`], whose loss only delays a scale-down.
//! Whatever else must last is in the records of the revisions.

mod cleanup;
mod comparison;
mod drains;
mod findings;
mod history;
mod images;
mod inheritance;
mod judge;
mod observation;
mod ownership;
mod probation;
mod registration;
mod restarts;
mod roles;
mod rollout;
mod routing;
mod sharing;
mod size;
mod sizing;
mod stage_rules;

use std::collections::BTreeMap;

use uuid::Uuid;

pub(crate) use cleanup::EndedHost;
pub(crate) use findings::{Findings, assess};
pub(crate) use history::Forget;
pub(crate) use inheritance::takes_up;
pub(crate) use judge::Progress;
pub(crate) use observation::*;
pub(crate) use probation::stage_query;
pub(crate) use roles::{current, wanted};
pub(crate) use rollout::{gate_key, step_of};
pub(crate) use sizing::ScalingHistory;

use super::crd::RevisionState;
use crate::model::fleet::{FleetChanges, GateRun};

/// What should be. Applying it again, or only its first part, does no harm.
#[derive(Debug, Default)]
pub(crate) struct Plan {
    /// The wanted revision needs a record.
    pub introduce: bool,
    /// The database's schema needs migrations.
    pub migrate: bool,
    /// One for each observed revision, in the same order.
    pub revisions: Vec<RevisionPlan>,
    pub fleet_changes: FleetChanges,
    pub start_gate: Option<GateRun>,
    /// Gate runs that no rollout waits for.
    pub cancel_runs: Vec<Uuid>,
    /// The ids of the revisions whose gate is over, and has left work in their queue.
    pub gate_queues_to_empty: Vec<i32>,
    /// Hosts whose process has ended, so that their leases need not run out.
    pub release_hosts: Vec<EndedHost>,
    pub forget: Option<Forget>,
    /// Whether children that belong to no record may go.
    pub remove_strays: bool,
}

#[derive(Debug)]
pub(crate) struct RevisionPlan {
    pub state: RevisionState,
    /// `None` if it should have no Deployment.
    pub replicas: Option<u32>,
    /// Pods whose deletion cost must be set first, so that a scale-down takes the idle ones.
    pub deletion_costs: BTreeMap<String, i32>,
    /// Pods to delete, so that the Deployment makes new ones.
    pub deletions: Vec<String>,
    /// The image to give each of these pods.
    pub images: BTreeMap<String, String>,
}

/// Decides what the pool's records, routes and children should be.
pub(crate) fn plan(found: &Findings) -> Plan {
    let seen = found.seen;
    let snapshot = found.database.snapshot();
    let is_recorded = |name: &String| found.revisions.iter().any(|known| known.name == *name);
    let unrecorded = seen.wanted.as_ref().ok().filter(|name| !is_recorded(name));

    let mut plan = Plan {
        introduce: unrecorded.is_some() && !found.is_wrong_database && !seen.spec.paused,
        migrate: found.migration.is_some(),
        start_gate: found.start_gate.clone(),
        forget: found.forget.clone(),
        ..Plan::default()
    };
    for (index, revision) in found.revisions.iter().enumerate() {
        let size = &found.sizes[index];
        let drain = &found.drains[index];
        let replicas = size.pods + drain.surge + drain.waiting;
        plan.revisions.push(RevisionPlan {
            state: revision.state.clone(),
            replicas: (size.deployed || replicas > 0).then_some(replicas),
            deletion_costs: drain.deletion_costs.clone(),
            deletions: drain.deletions.clone(),
            images: images::corrections(seen, revision),
        });
    }
    let Some(snapshot) = snapshot else {
        return plan;
    };
    plan.cancel_runs = cleanup::abandoned_gate_runs(found, snapshot);
    plan.gate_queues_to_empty = cleanup::gate_queues_to_empty(found, snapshot);
    plan.release_hosts = cleanup::ended_hosts(seen, snapshot);

    // Until the current revision has its deleted record back, an earlier one would pass for
    // current.
    let lacks_current_record = unrecorded
        .and_then(|name| snapshot.revision(seen.pool, name))
        .is_some_and(|row| row.is_current);
    if !lacks_current_record {
        plan.fleet_changes = routing::changes(found, snapshot);
        plan.remove_strays = true;
    }
    plan
}
