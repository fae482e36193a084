//! What the database should say: what each revision may claim, and which version new runs get.

use std::collections::BTreeSet;

use super::findings::Findings;
use super::observation::Revision;
use super::{registration, rollout};
use crate::model::DefinitionId;
use crate::model::fleet::{ClaimChange, FleetChanges, Promotion, Routing, Snapshot, Takeover};

/// Each revision's share of a workflow's new runs, while they are compared.
const PERCENT_IN_COMPARISON: u32 = 50;

/// The changes that bring the database in line with the records.
pub(super) fn changes(found: &Findings, snapshot: &Snapshot) -> FleetChanges {
    let pool = found.seen.pool;
    let row_of = |index: usize| snapshot.revision(pool, &found.revisions[index].name);
    let mut fleet_changes = FleetChanges::default();

    for index in 0..found.revisions.len() {
        let Some(row) = row_of(index) else {
            continue;
        };
        if let Some(recorded) = registration::correction(snapshot, row, &found.revisions[index]) {
            fleet_changes.registrations.insert(row.id, recorded);
        }
        let claims = claims(found, snapshot, index);
        if row.claims != claims {
            fleet_changes.claims.push(ClaimChange {
                revision_id: row.id,
                versions: claims,
            });
        }
    }

    for drain in &found.drains {
        fleet_changes.draining.extend(&drain.changes);
    }

    // Routes go by what the rows offer.
    if !fleet_changes.registrations.is_empty() {
        return fleet_changes;
    }
    let Some(current) = found.roles.current.and_then(row_of) else {
        return fleet_changes;
    };
    if !current.is_current {
        let workflows = current
            .registration
            .offers
            .iter()
            .map(|id| snapshot.definitions[id].pair.workflow.clone())
            .collect();
        fleet_changes.promotion = Some(Promotion {
            revision_id: current.id,
            workflows,
        });
    }
    for workflow in found.abandoned_workflows.iter().filter(|it| it.is_free) {
        fleet_changes.takeovers.push(Takeover {
            workflow: workflow.name.to_owned(),
            from: workflow.owner.to_owned(),
        });
    }

    for (name, workflow) in &snapshot.workflows {
        let is_taken_over = fleet_changes
            .takeovers
            .iter()
            .any(|it| it.workflow == *name);
        let is_owned = is_taken_over || workflow.owner.as_deref() == Some(pool);
        if !is_owned && (current.is_current || workflow.owner.is_some()) {
            continue;
        }
        let mut routing = Routing {
            ramp_route: None,
            ramp_percent: 0,
            ..workflow.routing.clone()
        };
        match snapshot.offer(current, name) {
            Some(offer) => {
                if is_taken_over || !(workflow.pinned && current.is_current) {
                    routing.route = Some(offer);
                }
                routing.closed = false;
                routing.sink = current.sink.clone();
                if let Some((index, percent)) = ramp(found, name, workflow.pinned)
                    && let Some(row) = row_of(index)
                    && let Some(version) = snapshot.offer(row, name)
                    && Some(version) != routing.route
                {
                    routing.ramp_route = Some(version);
                    routing.ramp_percent = percent;
                }
            }
            // It keeps its sink, so that the events of its last runs are delivered.
            None if is_owned => routing.closed = true,
            None => continue,
        }
        if routing != workflow.routing {
            fleet_changes.routes.insert(name.clone(), routing);
        }
    }
    fleet_changes
}

/// The versions that a revision's hosts may claim, or `None` for all that they can.
fn claims(found: &Findings, snapshot: &Snapshot, index: usize) -> Option<Vec<DefinitionId>> {
    let revision = &found.revisions[index];
    let is_admitted = found.roles.candidate == Some(index) && revision.is_admitted();
    if is_admitted || found.roles.current == Some(index) || found.sizes[index].stands_in {
        let left = left_to_control(found, snapshot, index);
        let others = snapshot.definitions.keys().filter(|id| !left.contains(id));
        return (!left.is_empty()).then(|| others.copied().collect());
    }
    let mut versions = found.roles.of[index].keeps.clone();
    if let Some(control) = found.control.as_ref().filter(|it| it.index == index) {
        versions.extend(versions_among(snapshot, revision, &control.workflows));
    }
    Some(versions.into_iter().collect())
}

/// The versions that the judged revision leaves to the one before, for as long as that keeps up.
fn left_to_control(found: &Findings, snapshot: &Snapshot, index: usize) -> Vec<DefinitionId> {
    let Some(control) = &found.control else {
        return Vec::new();
    };
    if found.roles.wanted != Some(index) {
        return Vec::new();
    }
    let mut versions = versions_among(snapshot, &found.revisions[control.index], &control.has_turn);
    versions.retain(|id| snapshot.load(*id).due == 0);
    versions
}

/// The versions of these workflows that a revision serves.
fn versions_among(
    snapshot: &Snapshot,
    revision: &Revision,
    workflows: &BTreeSet<String>,
) -> Vec<DefinitionId> {
    let pairs = revision.state.serves.iter();
    pairs
        .filter(|pair| workflows.contains(&pair.workflow))
        .filter_map(|pair| snapshot.definition_id(pair))
        .collect()
}

/// The revision that gets a share of a workflow's new runs beside the current one, and its
/// percentage.
fn ramp(found: &Findings, workflow: &str, is_pinned: bool) -> Option<(usize, u32)> {
    let control = found.control.as_ref();
    let control = control.filter(|it| it.workflows.contains(workflow));
    let (index, percent) = match (found.roles.candidate, control) {
        (Some(candidate), None) => (candidate, share_of_runs(found)),
        (Some(candidate), Some(_)) => (candidate, share_of_runs(found).min(PERCENT_IN_COMPARISON)),
        (None, Some(control)) if !is_pinned => (control.index, PERCENT_IN_COMPARISON),
        (None, _) => return None,
    };
    (percent > 0).then_some((index, percent))
}

/// The percentage of new runs that the candidate gets: that of its step, as far as it has the pods
/// for it.
fn share_of_runs(found: &Findings) -> u32 {
    if let Some(index) = found.roles.candidate
        && let candidate = &found.revisions[index]
        && candidate.is_admitted()
        && let Some(rollout) = &candidate.state.rollout
    {
        let step = rollout::step_of(&found.seen.spec.rollout, rollout);
        let allowed = step.map_or(100, |step| step.percent);
        allowed.min((candidate.ready() * 100).div_ceil(found.pool_size.max(1)))
    } else {
        0
    }
}
