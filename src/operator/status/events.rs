//! The Kubernetes Events that tell how one status became the next.

use kube::runtime::events::{Event, EventType};
use sha2::{Digest, Sha256};

use crate::operator::crd::{Condition, ConditionReason, ConditionType, Phase, PoolStatus};
use crate::operator::plan::ContainerExit;

/// The API server refuses a longer note.
const MAX_NOTE_BYTES: usize = 1024;

pub(crate) fn transitions(before: &PoolStatus, after: &PoolStatus) -> Vec<Event> {
    let mut events = revision_events(before, after);
    for condition in &after.conditions {
        events.extend(condition_event(before, after, condition));
    }
    events
}

/// Tells that a worker has ended without handing its jobs back.
pub(crate) fn host_released(exit: &ContainerExit, leases: usize) -> Event {
    let pod = &exit.pod_name;
    let released = format!("Jobs that it held, and that other workers may now take: {leases}");
    let (reason, note) = match &exit.eviction {
        Some(why) => (
            "WorkerEvicted",
            format!("pod {pod} was evicted: {} {released}", why.trim()),
        ),
        None => (
            "WorkerEnded",
            format!("the worker of pod {pod} has ended. {released}"),
        ),
    };
    event(EventType::Warning, reason, &note)
}

fn event(type_: EventType, reason: &str, note: &str) -> Event {
    // The recorder folds Events with the same reason and action into one, and keeps the first note.
    let action = format!("Reconcile-{}", hex::encode(&Sha256::digest(note)[..4]));
    Event {
        type_,
        reason: reason.to_owned(),
        action,
        note: Some(note[..note.floor_char_boundary(MAX_NOTE_BYTES)].to_owned()),
        secondary: None,
    }
}

fn revision_events(before: &PoolStatus, after: &PoolStatus) -> Vec<Event> {
    let mut events = Vec::new();
    for revision in &after.revisions {
        let name = &revision.name;
        let phase = revision.phase;
        match before.revision(name) {
            Some(was) if was.phase == phase && was.replicas == revision.replicas => {}
            Some(was) if was.phase == phase => {
                let change = format!("{name} from {} to {} pods", was.replicas, revision.replicas);
                let note = format!("revision {change}: {}", revision.reason);
                events.push(event(EventType::Normal, "Scaled", &note));
            }
            _ => {
                let kind = match phase {
                    Phase::Failed => EventType::Warning,
                    _ => EventType::Normal,
                };
                let note = format!("revision {name} is {phase:?}: {}", revision.reason);
                events.push(event(kind, &format!("Revision{phase:?}"), &note));
            }
        }
    }
    for was in &before.revisions {
        if after.revision(&was.name).is_none() {
            let note = format!("the template of revision {} is no longer kept", was.name);
            events.push(event(EventType::Normal, "RevisionRemoved", &note));
        }
    }
    events
}

fn condition_event(
    before: &PoolStatus,
    after: &PoolStatus,
    condition: &Condition,
) -> Option<Event> {
    let was = before.condition(condition.kind);
    let is_new_step = condition.kind == ConditionType::Ready
        && after.rollout.is_some()
        && before.rollout != after.rollout;
    if was.is_some_and(|was| was.reason == condition.reason) && !is_new_step {
        return None;
    }
    let repeats_database = after
        .condition(ConditionType::DatabaseReachable)
        .is_some_and(|database| database.reason == condition.reason);
    let kind = match condition.kind {
        // Ready carries the reasons of these two.
        ConditionType::Reconciling | ConditionType::Stalled => return None,
        ConditionType::Ready if repeats_database => return None,
        ConditionType::Ready if after.is(ConditionType::Stalled) => EventType::Warning,
        ConditionType::Ready => EventType::Normal,
        _ if condition.is_warning() => EventType::Warning,
        ConditionType::DatabaseReachable if condition.reason == ConditionReason::Migrating => {
            EventType::Normal
        }
        recovered
            if was.is_some_and(Condition::is_warning)
                && condition.reason == ConditionReason::AsExpected =>
        {
            let note = format!("{recovered:?} is True again");
            return Some(event(EventType::Normal, &format!("{recovered:?}"), &note));
        }
        _ => return None,
    };
    Some(event(
        kind,
        &format!("{:?}", condition.reason),
        &condition.message,
    ))
}
