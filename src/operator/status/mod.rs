//! Tells the planner's findings as a status, as gauges and as Events. Like the planner, it does no
//! I/O.

mod conditions;
mod events;
mod readiness;
mod sink;

use std::cmp::Reverse;
use std::collections::BTreeSet;

pub(crate) use conditions::stalled;
pub(crate) use events::{host_released, transitions};

use super::crd::{
    OpenRuns, POOL_LABEL, Phase, PoolStatus, REVISION_LABEL, RevisionStatus, StepStatus,
};
use super::plan::{Findings, PoolPresence, Revision, step_of};
use crate::model::DefinitionId;
use crate::model::fleet::Snapshot;

/// The figures that change too often for a status.
#[derive(Clone, Debug, Default)]
pub(crate) struct Gauges {
    pub open_runs: u64,
    pub disconnected_pods: u32,
    pub backlog: u64,
    pub backlog_age_seconds: f64,
    pub undelivered_age_seconds: f64,
}

pub(crate) fn describe(found: &Findings) -> PoolStatus {
    let seen = found.seen;
    let roles = &found.roles;
    let snapshot = found.database.snapshot();
    let name_of = |index: usize| found.revisions[index].name.clone();
    let serving = roles
        .current
        .or(roles.candidate)
        .map(|index| &found.revisions[index]);
    let pool_name = seen.pool_name();
    let workflows = snapshot
        .map(|snapshot| own_workflows(found, snapshot))
        .unwrap_or_default();
    let (event_sink, hosts) = sink::describe(found, &workflows);

    let mut order: Vec<usize> = (0..found.revisions.len()).collect();
    order.sort_by_key(|&index| Reverse(found.revisions[index].state.sequence));
    let unserved = match snapshot {
        Some(snapshot) => unserved(found, snapshot, &workflows),
        None => seen.status.unserved.clone(),
    };
    let mut status = PoolStatus {
        observed_generation: seen.generation,
        operator_lease: None,
        replicas: serving.map_or(0, |revision| revision.live()),
        ready_replicas: serving.map_or(0, |revision| revision.ready()),
        ready_pods: found
            .revisions
            .iter()
            .map(|revision| revision.ready() + revision.finishing())
            .sum(),
        selector: serving.map(|revision| {
            format!(
                "{POOL_LABEL}={pool_name},{REVISION_LABEL}={}",
                revision.name
            )
        }),
        current_revision: roles.current.map(name_of),
        wanted_revision: seen.wanted.clone().ok().or(roles.wanted.map(name_of)),
        rollout: step(found),
        revisions: order
            .into_iter()
            .map(|index| revision(found, index))
            .collect(),
        unserved_runs: unserved.iter().map(|runs| runs.open_runs).sum(),
        unserved,
        event_sink,
        hosts,
        conditions: Vec::new(),
    };
    status.conditions = conditions::describe(found, &status);
    status
}

/// The status without the figures that move under load, which alone are no reason to write it at
/// once.
pub(crate) fn without_counters(status: &PoolStatus) -> PoolStatus {
    let mut status = status.clone();
    status.unserved_runs = 0;
    for runs in status
        .revisions
        .iter_mut()
        .flat_map(|revision| &mut revision.held_by)
        .chain(&mut status.unserved)
    {
        runs.open_runs = 0;
    }
    if let Some(sink) = &mut status.event_sink {
        sink.dead_lettered = 0;
        sink.oldest_undelivered_at = None;
    }
    for sink in status
        .hosts
        .iter_mut()
        .filter_map(|host| host.event_sink.as_mut())
    {
        sink.consecutive_failures = 0;
        sink.dead_lettered = 0;
        sink.last_error = None;
    }
    status
}

fn step(found: &Findings) -> Option<StepStatus> {
    let policy = &found.seen.spec.rollout;
    let rollout = found.revisions[found.roles.candidate?]
        .state
        .rollout
        .as_ref()?;
    let percent = step_of(policy, rollout)?.percent;
    Some(StepStatus {
        step: rollout.steps_done + 1,
        steps: policy.steps.len() as u32,
        percent,
    })
}

fn revision(found: &Findings, index: usize) -> RevisionStatus {
    let revision = &found.revisions[index];
    let size = &found.sizes[index];
    let finishing = found.drains[index].waiting;
    let held_by = match found.database.snapshot() {
        _ if !found.roles.is_old(index) => Vec::new(),
        Some(snapshot) => found.roles.of[index]
            .held_by
            .iter()
            .map(|id| open_runs(snapshot, *id))
            .collect(),
        None => found
            .seen
            .status
            .revision(&revision.name)
            .map(|before| before.held_by.clone())
            .unwrap_or_default(),
    };
    let phase = match &revision.state.failure {
        _ if found.roles.current == Some(index) => Phase::Current,
        _ if found.roles.candidate == Some(index) => Phase::Candidate,
        Some(_) => Phase::Failed,
        None if size.pods > 0 || finishing > 0 => Phase::Draining,
        None if size.deployed => Phase::Parked,
        None if !revision.pods.is_empty() => Phase::Draining,
        None => Phase::Drained,
    };
    RevisionStatus {
        name: revision.name.clone(),
        phase,
        reason: reason(revision, size.reason),
        image: revision.profile.image.clone(),
        replicas: size.pods,
        ready_replicas: revision.ready(),
        finishing_replicas: finishing,
        serves: revision.state.serves.clone(),
        held_by,
    }
}

fn reason(revision: &Revision, of_size: &str) -> String {
    if let Some(failure) = &revision.state.failure {
        return format!("{}; {of_size}", failure.message);
    }
    let mut reason = of_size.to_owned();
    for suspect in revision.state.comparison.iter().flat_map(|it| &it.suspects) {
        let finding = if suspect.has_fared_alike {
            "but no worse than on the revision before, so the cause lies elsewhere"
        } else {
            "and is being compared with the revision before"
        };
        reason += &format!("; {} does worse than it used to, {finding}", suspect.name);
    }
    reason
}

fn open_runs(snapshot: &Snapshot, id: DefinitionId) -> OpenRuns {
    OpenRuns {
        pair: snapshot.definitions[&id].pair.clone(),
        open_runs: snapshot.load(id).open_runs,
    }
}

/// The workflows that the pool owns, or that one of its revisions serves.
fn own_workflows<'a>(found: &'a Findings, snapshot: &'a Snapshot) -> BTreeSet<&'a str> {
    let owned = snapshot
        .workflows
        .iter()
        .filter(|(_, workflow)| workflow.owner.as_deref() == Some(found.seen.pool));
    let served = found
        .revisions
        .iter()
        .flat_map(|revision| &revision.state.serves)
        .map(|pair| &pair.workflow);
    owned
        .map(|(name, _)| name)
        .chain(served)
        .filter(|name| snapshot.workflows.contains_key(*name))
        .map(String::as_str)
        .collect()
}

fn unserved(found: &Findings, snapshot: &Snapshot, workflows: &BTreeSet<&str>) -> Vec<OpenRuns> {
    let mut served = BTreeSet::new();
    for (index, revision) in found.revisions.iter().enumerate() {
        if revision.live() > 0 && revision.live_pods().all(|pod| pod.is_stray) {
            continue;
        }
        let serves = revision.serves(snapshot);
        let widens = revision.profile.serves_all && !found.roles.is_old(index);
        served.extend(if widens {
            snapshot.with_same_structure(&serves)
        } else {
            serves
        });
    }
    let is_served_elsewhere = |id: DefinitionId| {
        let mut others = snapshot
            .revisions
            .iter()
            .filter(|(pool, _)| *pool != found.seen.pool);
        snapshot.definitions[&id].has_live_host
            || others.any(|(pool, rows)| {
                rows.iter().any(|row| row.registration.serves.contains(&id))
                    && (found.seen.presence_of)(pool) == PoolPresence::Exists
            })
    };
    (workflows
        .iter()
        .flat_map(|name| &snapshot.workflows[*name].versions))
    .filter(|id| {
        snapshot.load(**id).open_runs > 0 && !served.contains(id) && !is_served_elsewhere(**id)
    })
    .map(|id| open_runs(snapshot, *id))
    .collect()
}

pub(crate) fn gauges(found: &Findings) -> Gauges {
    let Some(snapshot) = found.database.snapshot() else {
        return Gauges::default();
    };
    let workflows = own_workflows(found, snapshot);
    let loads = || {
        found
            .roles
            .of
            .iter()
            .flat_map(|role| &role.keeps)
            .map(|id| snapshot.load(*id))
    };
    let oldest_event = workflows
        .iter()
        .filter_map(|name| snapshot.workflows[*name].events.oldest_at)
        .min();
    Gauges {
        open_runs: loads().map(|load| load.open_runs).sum(),
        disconnected_pods: found
            .revisions
            .iter()
            .map(|revision| found.seen.disconnected_pods(snapshot, revision))
            .sum(),
        backlog: loads().map(|load| load.due).sum(),
        backlog_age_seconds: loads()
            .filter_map(|load| load.backlog_age)
            .fold(0.0, f64::max),
        undelivered_age_seconds: oldest_event
            .map_or(0.0, |at| (snapshot.taken_at - at).as_seconds_f64()),
    }
}
