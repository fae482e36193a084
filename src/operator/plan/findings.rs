//! Works out where a pool stands: each revision's new state, its role and its size.

use std::time::Duration;

use super::comparison::{self, Control};
use super::drains::{self, Drain};
use super::history::{self, Forget};
use super::judge::{self, Progress};
use super::observation::{DatabaseState, Observation, PendingMigration, Revision};
use super::ownership::{self, AbandonedWorkflow};
use super::roles::Roles;
use super::size::Size;
use super::sizing::{self, ScalingHistory};
use super::{images, inheritance, probation, registration, restarts, rollout};
use crate::model::fleet::GateRun;
use crate::operator::crd::{ConditionReason, Explanation};

/// How long parked runs may wait for a migration, without which nothing can tell when they are due.
const LONGEST_WAIT_FOR_COUNTS: Duration = Duration::from_secs(30);

/// What the planner concludes. Both the plan and the status follow from it.
pub(crate) struct Findings<'a> {
    pub seen: &'a Observation<'a>,
    /// The database, as far as it can be trusted. It is never `Outdated`, which counts as
    /// `Unknown`.
    pub database: DatabaseState<'a>,
    /// It is not the one that has the pool's runs, so nothing may be started on it.
    pub is_wrong_database: bool,
    /// Set while the pool's own database has an old schema.
    pub migration: Option<&'a PendingMigration>,
    /// The revisions, with their new states.
    pub revisions: Vec<Revision>,
    pub roles: Roles,
    /// How many pods the current revision and the candidate have between them.
    pub pool_size: u32,
    pub sizes: Vec<Size>,
    pub drains: Vec<Drain>,
    pub control: Option<Control>,
    pub progress: Option<Progress>,
    pub start_gate: Option<GateRun>,
    pub forget: Option<Forget>,
    pub abandoned_workflows: Vec<AbandonedWorkflow<'a>>,
}

pub(crate) fn assess<'a>(
    seen: &'a Observation<'a>,
    scaling_history: &mut ScalingHistory,
) -> Findings<'a> {
    let mut revisions = seen.revisions.to_vec();
    inheritance::adopt(seen, &mut revisions);

    let mismatch = database_mismatch(seen, &revisions);
    let is_wrong_database = mismatch.is_some();
    let is_own_database = !is_wrong_database && seen.database.installation().is_some();
    let migration = seen.migration.as_ref().filter(|_| is_own_database);
    let database = match (mismatch, &seen.database, migration) {
        (Some(problem), ..) => DatabaseState::Unknown(problem),
        (None, DatabaseState::Outdated { .. }, Some(migration)) => {
            DatabaseState::Unknown(migration.explanation())
        }
        (None, observed, _) => observed.clone(),
    };
    let snapshot = database.snapshot();

    rollout::follow_spec(seen, &mut revisions);
    rollout::follow_requests(seen, &mut revisions);
    if let Some(snapshot) = snapshot {
        registration::record(seen, snapshot, &mut revisions);
        drains::mark_finishing_pods(seen, snapshot, &mut revisions);
        probation::judge(seen, snapshot, &mut revisions);
    }
    let pool_size = sizing::pool_size(seen, snapshot, &revisions, scaling_history);
    let advance = judge::advance(seen, &database, &mut revisions, pool_size);

    let roles = Roles::assign(seen, snapshot, &revisions);
    let mut sizes = sizing::size_revisions(
        seen,
        snapshot,
        &revisions,
        &roles,
        pool_size,
        scaling_history,
    );
    let control = snapshot.and_then(|snapshot| comparison::control(seen, snapshot, &revisions));
    if let Some(control) = &control {
        comparison::keep_control_awake(seen, control, &mut sizes);
    }
    if snapshot.is_none()
        && let Some(migration) = migration
        && (migration.failure.is_some()
            || seen.has_passed(LONGEST_WAIT_FOR_COUNTS, migration.since))
    {
        sizing::wake_all_that_may_be_needed(seen, &revisions, &mut sizes);
    }
    if let Some(snapshot) = snapshot {
        restarts::follow_current_database(seen, snapshot, &mut revisions, &roles);
    }
    let mut drains = Vec::new();
    for (revision, size) in revisions.iter_mut().zip(&sizes) {
        restarts::follow_secrets(seen, revision, is_own_database);
        images::resolve(revision);
        let drain = snapshot
            .map(|snapshot| drains::drain(seen, snapshot, revision, size.pods))
            .unwrap_or_default();
        if size.pods + drain.waiting == 0 {
            revision.state.launch.pinned_image = revision.state.resolved_image.clone();
        }
        drains.push(drain);
    }
    let forget =
        snapshot.and_then(|snapshot| history::age(seen, snapshot, &mut revisions, &roles, &sizes));
    let mut abandoned_workflows = Vec::new();
    if let Some(snapshot) = snapshot
        && let Some(current) = roles.current
        && let Some(row) = snapshot.revision(seen.pool, &revisions[current].name)
    {
        abandoned_workflows = ownership::abandoned_workflows(seen, snapshot, row);
    }
    Findings {
        seen,
        database,
        is_wrong_database,
        migration,
        revisions,
        roles,
        pool_size,
        sizes,
        drains,
        control,
        progress: advance.progress,
        start_gate: advance.start_gate,
        forget,
        abandoned_workflows,
    }
}

/// Says so if the database is not the one in which the revisions registered. Its counts would say
/// that nothing needs them.
fn database_mismatch(seen: &Observation, revisions: &[Revision]) -> Option<Explanation> {
    if let DatabaseState::Unknown(_) = seen.database {
        return None;
    }
    let found = seen.database.installation();
    let mut recorded = revisions.iter().filter_map(|it| it.state.database_id);
    let recorded = recorded.find(|id| Some(*id) != found)?;
    let (reason, what) = match found {
        Some(_) => (ConditionReason::DatabaseChanged, "another: point it back"),
        None => (
            ConditionReason::SchemaMissing,
            "one without hostpool's tables: point it back or restore them",
        ),
    };
    Some(reason.because(format!(
        "the pool's runs are in database {recorded}, but its Secret now leads to {what}, \
         or delete and recreate the pool to leave those runs behind"
    )))
}
