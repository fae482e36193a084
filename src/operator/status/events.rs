//! The Kubernetes Events that tell how one status became the next.

use kube::runtime::events::{Event, EventType};

use crate::operator::crd::{Condition, ConditionReason, ConditionType, Phase, PoolStatus, Truth};

/// The API server refuses a longer note.
const MAX_NOTE_BYTES: usize = 1024;

pub(crate) fn transitions(before: &PoolStatus, after: &PoolStatus) -> Vec<Event> {
    let mut events = Vec::new();
    let mut tell = |warning: bool, reason: String, subject: &str, mut note: String| {
        note.truncate(note.floor_char_boundary(MAX_NOTE_BYTES));
        events.push(Event {
            type_: if warning {
                EventType::Warning
            } else {
                EventType::Normal
            },
            reason,
            // The recorder folds Events with the same reason and action into one, and keeps the
            // first note.
            action: subject.to_owned(),
            note: Some(note),
            secondary: None,
        });
    };

    for revision in &after.revisions {
        let (name, was) = (&revision.name, before.revision(&revision.name));
        if was.map(|was| was.phase) != Some(revision.phase) {
            let note = format!(
                "revision {name} is {:?}: {}",
                revision.phase, revision.reason
            );
            tell(
                revision.phase == Phase::Failed,
                format!("Revision{:?}", revision.phase),
                name,
                note,
            );
        } else if let Some(was) = was.filter(|was| was.replicas != revision.replicas) {
            let change = format!("{name} from {} to {} pods", was.replicas, revision.replicas);
            tell(
                false,
                "Scaled".into(),
                &change,
                format!("revision {change}: {}", revision.reason),
            );
        }
    }
    for gone in before
        .revisions
        .iter()
        .filter(|revision| after.revision(&revision.name).is_none())
    {
        tell(
            false,
            "RevisionRemoved".into(),
            &gone.name,
            format!("the template of revision {} is no longer kept", gone.name),
        );
    }

    let subject = format!(
        "{} step {}",
        after.wanted_revision.as_deref().unwrap_or("pool"),
        after.rollout.as_ref().map_or(0, |at| at.step)
    );
    for condition in &after.conditions {
        let was = before.condition(condition.kind);
        let is_new_step = condition.kind == ConditionType::Ready
            && after.rollout.is_some()
            && before.rollout != after.rollout;
        if was.map(|was| was.reason) == Some(condition.reason) && !is_new_step {
            continue;
        }
        let is_bad = |condition: &Condition| condition.status == Truth::False;
        match condition.kind {
            // Ready carries the reasons of the other two.
            ConditionType::Reconciling | ConditionType::Stalled => {}
            ConditionType::Ready
                if after.conditions.iter().any(|c| {
                    c.kind == ConditionType::DatabaseReachable && c.reason == condition.reason
                }) => {}
            ConditionType::Ready => {
                tell(
                    after.is(ConditionType::Stalled),
                    format!("{:?}", condition.reason),
                    &subject,
                    condition.message.clone(),
                );
            }
            _ if is_bad(condition) => tell(
                true,
                format!("{:?}", condition.reason),
                &subject,
                condition.message.clone(),
            ),
            kind if was.is_some_and(is_bad) && condition.reason == ConditionReason::AsExpected => {
                tell(
                    false,
                    format!("{kind:?}"),
                    &subject,
                    format!("{kind:?} is True again"),
                );
            }
            _ => {}
        }
    }
    events
}
