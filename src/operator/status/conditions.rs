//! The conditions. Ready, Reconciling and Stalled follow kstatus.
//!
//! No message holds a figure that moves under load, so that a busy pool is as quiet as an idle one.

use chrono::SubsecRound;

use crate::operator::crd::{
    Condition, ConditionType, Health, PoolStatus, Problem, Reason, Time, Truth,
};
use crate::operator::plan::{Database, Findings, Progress, Revision};

/// How the pool stands towards its spec.
enum Standing {
    Ready(Problem),
    /// Ready, while its pods are replaced.
    Restarting(Problem),
    Underway(Problem),
    Stalled(Problem),
}

type Verdict = (Truth, Problem);

pub(super) fn describe(found: &Findings, status: &PoolStatus) -> Vec<Condition> {
    let others = [
        (ConditionType::DatabaseReachable, database(found)),
        (ConditionType::VersionsServed, versions(found, status)),
        (ConditionType::EventSinkHealthy, sink(found, status)),
    ];
    let seen = found.seen;
    let verdicts = kstatus(standing(found)).into_iter().chain(others);
    verdicts
        .map(|(kind, verdict)| condition(seen.status, kind, verdict, seen.generation, seen.now))
        .collect()
}

/// The last status, marked as stalled by something that keeps the planner from running or from being obeyed.
pub(crate) fn stalled(
    before: &PoolStatus,
    problem: Problem,
    generation: i64,
    now: Time,
) -> PoolStatus {
    let mut conditions: Vec<_> = kstatus(Standing::Stalled(problem))
        .map(|(kind, verdict)| condition(before, kind, verdict, generation, now))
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
    (status, problem): Verdict,
    generation: i64,
    now: Time,
) -> Condition {
    let unchanged = before
        .condition(kind)
        .filter(|before| before.status == status);
    Condition {
        kind,
        status,
        reason: problem.reason,
        message: problem.message,
        last_transition_time: unchanged
            .map_or(now.trunc_subsecs(0), |before| before.last_transition_time),
        observed_generation: generation,
    }
}

fn kstatus(standing: Standing) -> [(ConditionType, Verdict); 3] {
    let no = || (Truth::False, Reason::AsExpected.because(""));
    let (ready, reconciling, stalled) = match standing {
        Standing::Ready(why) => ((Truth::True, why), no(), no()),
        Standing::Restarting(why) => ((Truth::True, why.clone()), (Truth::True, why), no()),
        Standing::Underway(why) => ((Truth::False, why.clone()), (Truth::True, why), no()),
        Standing::Stalled(why) => ((Truth::False, why.clone()), no(), (Truth::True, why)),
    };
    [
        (ConditionType::Ready, ready),
        (ConditionType::Reconciling, reconciling),
        (ConditionType::Stalled, stalled),
    ]
}

fn about(revision: &Revision, problem: &Problem) -> Problem {
    problem
        .reason
        .because(format!("revision {}: {}", revision.name, problem.message))
}

fn standing(found: &Findings) -> Standing {
    let name = match (&found.seen.wanted, &found.database) {
        (Err(problem), _) => return Standing::Stalled(problem.clone()),
        (_, Database::Unknown(problem)) if problem.reason != Reason::DatabaseUnreachable => {
            return Standing::Stalled(problem.clone());
        }
        (Ok(name), _) => name,
    };
    let Some(index) = found
        .revisions
        .iter()
        .position(|revision| revision.name == *name)
    else {
        return Standing::Underway(
            Reason::Starting.because(format!("revision {name}: waiting for its first pod")),
        );
    };
    let revision = &found.revisions[index];
    match (&revision.state.failure, &found.database, &found.progress) {
        (Some(failure), ..) => Standing::Stalled(failure.reason.because(format!(
            "revision {name} was rolled back: {}. Change the spec, or retry with `hostpool pool restart`",
            failure.message
        ))),
        (None, Database::Unknown(problem), _) => Standing::Underway(problem.clone()),
        (None, _, Some(Progress::Stuck(problem))) => Standing::Stalled(about(revision, problem)),
        (None, _, Some(Progress::Underway(problem))) => Standing::Underway(about(revision, problem)),
        (None, _, None) => availability(found, index),
    }
}

fn availability(found: &Findings, current: usize) -> Standing {
    let (revision, pods) = (&found.revisions[current], found.sizes[current].pods);
    let say = |reason: Reason, message: String| about(revision, &reason.because(message));
    // A pool that grows with its load is available all the while.
    let required = pods.min(found.seen.spec.bounds().0.max(1));
    let was_restarting = found
        .seen
        .status
        .condition(ConditionType::Ready)
        .is_some_and(|ready| ready.reason == Reason::Restarting);
    let is_restarting = revision
        .deployment
        .as_ref()
        .is_some_and(|it| it.restarting || it.lagging && was_restarting)
        || revision.state.launch != found.seen.revisions[current].state.launch;
    if revision.ready() < required {
        Standing::Underway(say(
            Reason::PodsUnavailable,
            format!("waiting for pods{}", revision.trouble()),
        ))
    } else if pods == 0 {
        Standing::Ready(say(Reason::Idle, "current, and scaled to zero".into()))
    } else if is_restarting {
        Standing::Restarting(say(
            Reason::Restarting,
            format!("replacing its pods{}", revision.trouble()),
        ))
    } else {
        Standing::Ready(say(Reason::Available, "current and available".into()))
    }
}

fn fine() -> Verdict {
    (Truth::True, Reason::AsExpected.because(""))
}

fn database(found: &Findings) -> Verdict {
    match &found.database {
        Database::Known(_) => fine(),
        Database::Empty => (
            Truth::True,
            Reason::SchemaMissing.because("the first worker will create the tables"),
        ),
        Database::Unknown(problem) => (Truth::False, problem.clone()),
    }
}

fn unread(found: &Findings) -> Verdict {
    (
        Truth::Unknown,
        database(found)
            .1
            .reason
            .because("the database's tables cannot be read"),
    )
}

fn versions(found: &Findings, status: &PoolStatus) -> Verdict {
    let Some(snapshot) = found.database.snapshot() else {
        return unread(found);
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
        return (Truth::False, Reason::UnservedRuns.because(message));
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
        let problem = if revision.secrets.is_err() || is_down && !trouble.is_empty() {
            Reason::RevisionCannotStart.because(format!("its pods cannot start{trouble}"))
        } else if row.is_some_and(|row| {
            found.roles.of[index]
                .keeps
                .iter()
                .any(|id| !row.serves.contains(id))
        }) {
            let image = &revision.profile.image;
            Reason::ImageChanged.because(format!(
                "its pods lack versions that they had: the tag of {image} has moved"
            ))
        } else {
            continue;
        };
        return (Truth::False, about(revision, &problem));
    }
    fine()
}

fn sink(found: &Findings, status: &PoolStatus) -> Verdict {
    let Some(sink) = &status.event_sink else {
        return (
            Truth::True,
            Reason::NoSink.because("the pool has no event sink"),
        );
    };
    match sink.status {
        Health::Healthy => fine(),
        Health::Degraded if sink.dead_lettered > 0 => (
            Truth::False,
            Reason::DeadLetters.because("events were given up on: see `hostpool events status`"),
        ),
        Health::Degraded => (
            Truth::False,
            Reason::SinkDegraded.because("the sink does not take events; runs go on"),
        ),
        Health::Unknown if found.database.snapshot().is_none() => unread(found),
        Health::Unknown => (
            Truth::Unknown,
            Reason::PodsSilent.because("no pod has reported in the last 30 s"),
        ),
    }
}
