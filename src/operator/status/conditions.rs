//! The conditions. Ready, Reconciling and Stalled follow kstatus.
//!
//! No message holds a figure that moves under load, so that a busy pool is as quiet as an idle one.

use chrono::SubsecRound;

use super::readiness::{Readiness, about, readiness};
use crate::operator::crd::{
    Condition, ConditionReason, ConditionType, Explanation, Health, PoolStatus, Time, Truth,
};
use crate::operator::plan::{DatabaseState, Findings};

/// A condition without its type and times.
struct ConditionState {
    status: Truth,
    why: Explanation,
}

impl ConditionState {
    fn yes(why: Explanation) -> Self {
        Self {
            status: Truth::True,
            why,
        }
    }

    fn no(why: Explanation) -> Self {
        Self {
            status: Truth::False,
            why,
        }
    }

    fn unknown(why: Explanation) -> Self {
        Self {
            status: Truth::Unknown,
            why,
        }
    }
}

fn as_expected() -> Explanation {
    ConditionReason::AsExpected.because("")
}

pub(super) fn describe(found: &Findings, status: &PoolStatus) -> Vec<Condition> {
    let others = [
        (ConditionType::DatabaseReachable, database(found)),
        (ConditionType::VersionsServed, versions(found, status)),
        (ConditionType::EventSinkHealthy, sink(found, status)),
    ];
    let seen = found.seen;
    let states = kstatus(readiness(found)).into_iter().chain(others);
    states
        .map(|(kind, state)| condition(seen.status, kind, state, seen.generation, seen.now))
        .collect()
}

/// The last status, marked as stalled by something that keeps the planner from running or from
/// being obeyed.
pub(crate) fn stalled(
    before: &PoolStatus,
    problem: Explanation,
    generation: i64,
    now: Time,
) -> PoolStatus {
    let mut conditions: Vec<_> = kstatus(Readiness::Stalled(problem))
        .map(|(kind, state)| condition(before, kind, state, generation, now))
        .into();
    let others: Vec<_> = before
        .conditions
        .iter()
        .filter(|old| conditions.iter().all(|new| new.kind != old.kind))
        .cloned()
        .collect();
    conditions.extend(others);
    PoolStatus {
        observed_generation: generation,
        conditions,
        ..before.clone()
    }
}

fn condition(
    before: &PoolStatus,
    kind: ConditionType,
    ConditionState { status, why }: ConditionState,
    generation: i64,
    now: Time,
) -> Condition {
    let unchanged = before
        .condition(kind)
        .filter(|before| before.status == status);
    Condition {
        kind,
        status,
        reason: why.reason,
        message: why.message,
        last_transition_time: unchanged
            .map_or(now.trunc_subsecs(0), |before| before.last_transition_time),
        observed_generation: generation,
    }
}

fn kstatus(readiness: Readiness) -> [(ConditionType, ConditionState); 3] {
    let mut reconciling = ConditionState::no(as_expected());
    let mut stalled = ConditionState::no(as_expected());
    let ready = match readiness {
        Readiness::Ready(why) => ConditionState::yes(why),
        Readiness::Restarting(why) => {
            reconciling = ConditionState::yes(why.clone());
            ConditionState::yes(why)
        }
        Readiness::Underway(why) => {
            reconciling = ConditionState::yes(why.clone());
            ConditionState::no(why)
        }
        Readiness::Stalled(why) => {
            stalled = ConditionState::yes(why.clone());
            ConditionState::no(why)
        }
    };
    [
        (ConditionType::Ready, ready),
        (ConditionType::Reconciling, reconciling),
        (ConditionType::Stalled, stalled),
    ]
}

fn database(found: &Findings) -> ConditionState {
    match (&found.database, found.migration) {
        (DatabaseState::Unknown(problem), _) => ConditionState::no(problem.clone()),
        (DatabaseState::Empty, _) => ConditionState::yes(
            ConditionReason::SchemaMissing.because("the first worker will create the tables"),
        ),
        (_, Some(migration)) => ConditionState::yes(migration.explanation()),
        (_, None) => ConditionState::yes(as_expected()),
    }
}

fn tables_unread(found: &Findings) -> ConditionState {
    ConditionState::unknown(
        database(found)
            .why
            .reason
            .because("the database's tables cannot be read"),
    )
}

fn versions(found: &Findings, status: &PoolStatus) -> ConditionState {
    let Some(snapshot) = found.database.snapshot() else {
        return tables_unread(found);
    };
    if !status.unserved.is_empty() {
        let pairs: Vec<_> = status
            .unserved
            .iter()
            .map(|runs| runs.pair.to_string())
            .collect();
        let message = format!(
            "nothing serves the open runs of {}: deploy that version, or move or cancel them",
            pairs.join(", ")
        );
        return ConditionState::no(ConditionReason::UnservedRuns.because(message));
    }
    for (index, revision) in found
        .revisions
        .iter()
        .enumerate()
        .filter(|(index, _)| !found.roles.of[*index].keeps.is_empty())
    {
        let row = snapshot.revision(found.seen.pool, &revision.name);
        let is_down =
            found.roles.is_old(index) && found.sizes[index].pods > 0 && revision.ready() == 0;
        let trouble = revision.trouble();
        let keeps = &found.roles.of[index].keeps;
        let has_other_versions = revision.live_pods().any(|pod| pod.is_stray)
            || row.is_some_and(|row| !row.registration.serves.is_superset(keeps));
        let problem = if has_other_versions {
            ConditionReason::ImageChanged.because(format!(
                "a pod has other workflow versions, and takes no work: the tag of {} has moved",
                revision.profile.image
            ))
        } else if revision.secrets.is_err() || is_down && !trouble.is_empty() {
            ConditionReason::RevisionCannotStart.because(format!("its pods cannot start{trouble}"))
        } else {
            continue;
        };
        return ConditionState::no(about(revision, &problem));
    }
    ConditionState::yes(as_expected())
}

fn sink(found: &Findings, status: &PoolStatus) -> ConditionState {
    let Some(sink) = &status.event_sink else {
        return ConditionState::yes(ConditionReason::NoSink.because("the pool has no event sink"));
    };
    match sink.status {
        Health::Healthy => ConditionState::yes(as_expected()),
        Health::Degraded if sink.dead_lettered > 0 => ConditionState::no(
            ConditionReason::DeadLetters
                .because("events were given up on: see `hostpool events status`"),
        ),
        Health::Degraded => ConditionState::no(
            ConditionReason::SinkDegraded.because("the sink does not take events; runs go on"),
        ),
        Health::Unknown if found.database.snapshot().is_none() => tables_unread(found),
        Health::Unknown => ConditionState::unknown(
            ConditionReason::PodsSilent.because("no pod has reported in the last 30 s"),
        ),
    }
}
