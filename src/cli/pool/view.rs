//! Draws a pool's status for a terminal.

use kube::ResourceExt;

use crate::operator::crd::{
    Condition, ConditionType, HostStatus, OpenRuns, PoolStatus, RevisionStatus, WorkflowHostPool,
};
use crate::readable::count;
use crate::text::escape::printable;

/// The pool as a tree of revisions and pods.
pub(super) fn status(pool: &WorkflowHostPool) -> String {
    draw(pool, |status, lines| {
        if let Some(sink) = &status.event_sink {
            lines.push(format!(
                "Sink: {:?} ({} healthy, {} degraded, {} unknown pods; {} dead letters)",
                sink.status,
                sink.healthy_pods,
                sink.degraded_pods,
                sink.unknown_pods,
                sink.dead_lettered
            ));
        }
        for revision in &status.revisions {
            let RevisionStatus {
                name,
                phase,
                ready_replicas,
                replicas,
                image,
                ..
            } = revision;
            lines.extend([
                String::new(),
                format!(
                    "{name}  {:<9}  {ready_replicas}/{replicas} ready  {image}",
                    format!("{phase:?}")
                ),
            ]);
            let mut branches = Vec::new();
            if !revision.serves.is_empty() {
                let pairs: Vec<_> = revision.serves.iter().map(ToString::to_string).collect();
                branches.push(format!("serves {}", pairs.join(", ")));
            }
            if revision.finishing_replicas > 0 {
                let pods = count(revision.finishing_replicas, "more pod");
                branches.push(format!("{pods} finishing stages"));
            }
            branches.extend(
                revision
                    .held_by
                    .iter()
                    .map(|runs| format!("held by {}", open_runs(runs))),
            );
            branches.extend(
                status
                    .hosts
                    .iter()
                    .filter(|host| host.revision == *name)
                    .map(host),
            );
            let last = branches.len().saturating_sub(1);
            lines.extend(branches.iter().enumerate().map(|(index, text)| {
                format!("{} {text}", if index == last { "└─" } else { "├─" })
            }));
        }
    })
}

/// The reasons behind the pool's state.
pub(super) fn why(pool: &WorkflowHostPool) -> String {
    draw(pool, |status, lines| {
        lines.push(String::new());
        for RevisionStatus {
            name,
            phase,
            replicas,
            reason,
            held_by,
            finishing_replicas,
            ..
        } in &status.revisions
        {
            lines.push(format!(
                "Revision {name} is {phase:?}, with {}: {reason}.",
                count(replicas, "pod")
            ));
            if *finishing_replicas > 0 {
                let pods = count(finishing_replicas, "more pod");
                lines.push(format!(
                    "  It keeps {pods} for stages that are still running."
                ));
            }
            lines.extend(
                held_by
                    .iter()
                    .map(|runs| format!("  It is held by {}.", open_runs(runs))),
            );
        }
    })
}

fn draw(pool: &WorkflowHostPool, body: impl FnOnce(&PoolStatus, &mut Vec<String>)) -> String {
    let mut lines = vec![format!(
        "Pool: {}/{}",
        pool.namespace().unwrap_or_default(),
        pool.name_any()
    )];
    match pool
        .status
        .as_ref()
        .filter(|status| status.observed_generation >= 0)
    {
        None => lines
            .push("No operator has seen it. Is one running, for this namespace and class?".into()),
        Some(status) => {
            if Some(status.observed_generation) != pool.metadata.generation {
                lines.push("The operator has not seen the latest spec yet.".into());
            }
            let ready = status.condition(ConditionType::Ready);
            let adds_to_ready = |condition: &&Condition| {
                !matches!(
                    condition.kind,
                    ConditionType::Ready | ConditionType::Reconciling | ConditionType::Stalled
                ) && condition.is_warning()
                    && ready.is_none_or(|ready| ready.reason != condition.reason)
            };
            let shown = ready
                .into_iter()
                .chain(status.conditions.iter().filter(adds_to_ready));
            for condition in shown {
                let Condition {
                    kind,
                    status,
                    reason,
                    message,
                    ..
                } = condition;
                lines.push(format!("{kind:?}: {status:?} ({reason:?}), {message}"));
            }
            lines.extend(
                status
                    .unserved
                    .iter()
                    .map(|runs| format!("Unserved: {}", open_runs(runs))),
            );
            body(status, &mut lines);
        }
    }
    // Messages quote what workers and sinks said, which must not drive the terminal.
    lines
        .iter()
        .map(|line| printable(line))
        .collect::<Vec<_>>()
        .join("\n")
}

fn open_runs(runs: &OpenRuns) -> String {
    match runs.open_runs {
        0 => format!("the route to {}", runs.pair),
        open => format!("{} of {}", count(open, "open run"), runs.pair),
    }
}

fn host(host: &HostStatus) -> String {
    let sink = host.event_sink.as_ref().map(|sink| match &sink.last_error {
        Some(error) => format!(
            "  sink {:?}, after {}: {error}",
            sink.status,
            count(sink.consecutive_failures, "failure")
        ),
        None => format!("  sink {:?}", sink.status),
    });
    format!("pod {}{}", host.pod, sink.unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn a_pool_is_drawn_as_a_tree_in_which_a_sinks_words_are_only_text() {
        let revision = |name, phase, version, held_by| {
            json!({"name": name, "phase": phase, "reason": "", "image": "billing:1", "replicas": 1, "readyReplicas": 1,
                   "serves": [{"workflow": "invoice", "version": version}], "heldBy": held_by})
        };
        let sink = json!({"status": "Degraded", "consecutiveFailures": 3, "deadLettered": 0, "lastError": "\u{1b}[2J"});
        let pool = json!({
            "metadata": {"name": "billing", "namespace": "shop", "generation": 2},
            "spec": {"image": "billing:1", "database": {"secretKeyRef": {"name": "db", "key": "uri"}}},
            "status": {
                "observedGeneration": 2,
                "revisions": [
                    revision("new", "Current", "2", json!([])),
                    revision("old", "Draining", "1", json!([{"workflow": "invoice", "version": "1", "openRuns": 41}])),
                ],
                "hosts": [{"pod": "billing-new-x", "revision": "new", "eventSink": sink}],
            },
        });
        let expected = "Pool: shop/billing

new  Current    1/1 ready  billing:1
├─ serves invoice@2
└─ pod billing-new-x  sink Degraded, after 3 failures: \\u{1b}[2J

old  Draining   1/1 ready  billing:1
├─ serves invoice@1
└─ held by 41 open runs of invoice@1";
        assert_eq!(
            super::status(&serde_json::from_value(pool).unwrap()),
            expected
        );
    }
}
