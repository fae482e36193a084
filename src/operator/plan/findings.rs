//! Works out where a pool stands: each revision's new state, its role and its size.

use super::history::{self, Forget};
use super::judge::{self, Progress};
use super::observation::{DatabaseState, Observation, Revision};
use super::roles::Roles;
use super::size::Size;
use super::sizing::{self, ScalingHistory};
use super::{launch, rollout};
use crate::model::fleet::GateRun;
use crate::operator::crd::ConditionReason;

/// What the planner concludes. Both the plan and the status follow from it.
pub(crate) struct Findings<'a> {
    pub seen: &'a Observation<'a>,
    /// The database, as far as it can be trusted.
    pub database: DatabaseState<'a>,
    /// The revisions, with their new states.
    pub revisions: Vec<Revision>,
    pub roles: Roles,
    /// How many pods the current revision and the candidate have between them.
    pub pool_size: u32,
    pub sizes: Vec<Size>,
    pub progress: Option<Progress>,
    pub start_gate: Option<GateRun>,
    pub forget: Option<Forget>,
}

pub(crate) fn assess<'a>(
    seen: &'a Observation<'a>,
    scaling_history: &mut ScalingHistory,
) -> Findings<'a> {
    let database = trusted_database(seen);
    let snapshot = database.snapshot();
    let mut revisions = seen.revisions.to_vec();

    rollout::follow_spec(seen, &mut revisions);
    rollout::follow_requests(seen, &mut revisions);
    if let Some(snapshot) = snapshot {
        history::record_registrations(seen, snapshot, &mut revisions);
    }
    let pool_size = sizing::pool_size(seen, snapshot, &revisions, scaling_history);
    let advance = judge::advance(seen, &database, &mut revisions, pool_size);

    let roles = Roles::assign(seen, snapshot, &revisions);
    let sizes = sizing::size_revisions(
        seen,
        snapshot,
        &revisions,
        &roles,
        pool_size,
        scaling_history,
    );
    for (revision, size) in revisions.iter_mut().zip(&sizes) {
        launch::refresh(revision, size, snapshot.is_some());
    }
    let forget =
        snapshot.and_then(|snapshot| history::age(seen, snapshot, &mut revisions, &roles, &sizes));
    Findings {
        seen,
        database,
        revisions,
        roles,
        pool_size,
        sizes,
        progress: advance.progress,
        start_gate: advance.start_gate,
        forget,
    }
}

/// The database as observed, unless it is another than the one in which the revisions registered:
/// that one's counts would say that nothing needs them.
fn trusted_database<'a>(seen: &Observation<'a>) -> DatabaseState<'a> {
    let found = match &seen.database {
        DatabaseState::Known(snapshot) => Some(snapshot.installation),
        DatabaseState::Empty => None,
        DatabaseState::Unknown(_) => return seen.database.clone(),
    };
    match seen.revisions.iter().filter_map(|r| r.state.database_id).find(|id| Some(*id) != found) {
        None => seen.database.clone(),
        Some(recorded) => DatabaseState::Unknown(ConditionReason::DatabaseChanged.because(format!(
            "the pool's runs are in database {recorded}, but its Secret now leads to another: point it back, \
             or delete and recreate the pool to leave those runs behind"
        ))),
    }
}
