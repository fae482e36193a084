//! What the database should say: what each revision may claim, and which version new runs get.

use super::{Findings, Revision, rollout};
use crate::model::DefinitionId;
use crate::operator::crd::Stage;
use crate::store::fleet::{Directives, Promotion, Routing, Snapshot};

/// The changes that bring the database in line with the records.
pub(super) fn direct(found: &Findings, snapshot: &Snapshot, pool_size: u32) -> Directives {
    let pool = found.seen.pool;
    let row_of = |index: usize| snapshot.revision(pool, &found.revisions[index].name);
    let mut directives = Directives::default();

    for index in 0..found.revisions.len() {
        let claims = claims(found, index);
        if let Some(row) = row_of(index).filter(|row| row.claims != claims) {
            directives.claims.push((row.id, claims));
        }
    }

    let Some(current) = found.roles.current.and_then(row_of) else {
        return directives;
    };
    if !current.is_current {
        let workflows = current
            .offers
            .iter()
            .map(|id| snapshot.definitions[id].pair.workflow.clone())
            .collect();
        directives.promotion = Some(Promotion {
            revision_id: current.id,
            workflows,
        });
    }
    let ramp = found.roles.candidate.and_then(|i| {
        Some((
            row_of(i)?,
            share_of_runs(found, &found.revisions[i], pool_size)?,
        ))
    });

    for (name, workflow) in &snapshot.workflows {
        let is_owned = workflow.owner.as_deref() == Some(pool);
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
                if !(workflow.pinned && current.is_current) {
                    routing.route = Some(offer);
                }
                routing.closed = false;
                routing.sink = current.sink.clone();
                if let Some((candidate, percent)) = ramp
                    && let Some(version) = snapshot
                        .offer(candidate, name)
                        .filter(|version| Some(*version) != routing.route)
                {
                    (routing.ramp_route, routing.ramp_percent) = (Some(version), percent);
                }
            }
            // It keeps its sink, so that the events of its last runs are delivered.
            None if is_owned => routing.closed = true,
            None => continue,
        }
        if routing != workflow.routing {
            directives.routes.push((name.clone(), routing));
        }
    }
    directives
}

/// The versions that a revision's hosts may claim, or `None` for all that they can.
fn claims(found: &Findings, index: usize) -> Option<Vec<DefinitionId>> {
    let is_admitted = found.roles.candidate == Some(index)
        && found.revisions[index].stage() == Some(Stage::Admitted);
    let is_unlimited =
        is_admitted || found.roles.current == Some(index) || found.sizes[index].stands_in;
    (!is_unlimited).then(|| found.roles.of[index].keeps.iter().copied().collect())
}

/// The percentage of new runs that the candidate gets: that of its step, as far as it has the pods for it.
fn share_of_runs(found: &Findings, candidate: &Revision, pool_size: u32) -> Option<u32> {
    let rollout = candidate
        .state
        .rollout
        .as_ref()
        .filter(|rollout| rollout.stage == Stage::Admitted)?;
    let allowed =
        rollout::step_of(&found.seen.spec.rollout, rollout).map_or(100, |step| step.percent);
    Some(allowed.min((candidate.ready() * 100).div_ceil(pool_size.max(1))))
        .filter(|percent| *percent > 0)
}
