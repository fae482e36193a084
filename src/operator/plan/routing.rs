//! What the database should say: what each revision may claim, and which version new runs get.

use super::findings::Findings;
use super::rollout;
use crate::model::DefinitionId;
use crate::model::fleet::{ClaimChange, FleetChanges, Promotion, Routing, Snapshot, Takeover};

/// The changes that bring the database in line with the records.
pub(super) fn changes(found: &Findings, snapshot: &Snapshot) -> FleetChanges {
    let pool = found.seen.pool;
    let row_of = |index: usize| snapshot.revision(pool, &found.revisions[index].name);
    let mut fleet_changes = FleetChanges::default();

    for index in 0..found.revisions.len() {
        let claims = claims(found, index);
        if let Some(row) = row_of(index).filter(|row| row.claims != claims) {
            fleet_changes.claims.push(ClaimChange {
                revision_id: row.id,
                versions: claims,
            });
        }
    }

    for drain in &found.drains {
        fleet_changes.draining.extend(&drain.changes);
    }

    let Some(current) = found.roles.current.and_then(row_of) else {
        return fleet_changes;
    };
    if !current.is_current {
        let workflows = current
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
    let candidate = found.roles.candidate.and_then(row_of);
    let percent = share_of_runs(found);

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
                if percent > 0
                    && let Some(candidate) = candidate
                    && let Some(version) = snapshot
                        .offer(candidate, name)
                        .filter(|version| Some(*version) != routing.route)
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
fn claims(found: &Findings, index: usize) -> Option<Vec<DefinitionId>> {
    let is_admitted = found.roles.candidate == Some(index) && found.revisions[index].is_admitted();
    let is_unlimited =
        is_admitted || found.roles.current == Some(index) || found.sizes[index].stands_in;
    (!is_unlimited).then(|| found.roles.of[index].keeps.iter().copied().collect())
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
