//! Tells this host's loops, and other processes, what a commit has left for them.

use std::collections::HashSet;
use std::time::Duration;

use super::state::HostState;
use crate::model::job::JobState;
use crate::model::transition::OpenRun;
use crate::store::Notice;

pub(super) fn follow_up(state: &HostState, runs: &[OpenRun]) {
    let mut with_ended_runs = HashSet::new();
    let mut with_jobs_for_peers = HashSet::new();
    let mut has_jobs = false;
    let mut next_timer = None;
    for run in runs {
        let workflow = &run.definition.pair.workflow;
        if run.change.end.is_some() {
            with_ended_runs.insert(workflow);
        }
        let ends_child = run.cursor.is_child && run.change.end.is_some();
        if ends_child || !run.change.abandoned_children.is_empty() {
            state.children.wake();
        }
        for job in run.changed_jobs() {
            match (job.state, job.lease_until) {
                (JobState::Ready, Some(yielded_until)) => {
                    state
                        .dispatch
                        .peek_in(yielded_until.since(run.now) + Duration::from_millis(1));
                }
                (JobState::Ready, None) => has_jobs = true,
                _ => next_timer = next_timer.into_iter().chain(job.wake_at).min(),
            }
            let is_claimable = matches!(job.state, JobState::Ready | JobState::Suspect);
            if is_claimable && state.presence.has_peer_for(job.definition_id) {
                with_jobs_for_peers.insert(workflow);
            }
        }
    }
    if has_jobs {
        state.dispatch.jobs_are_ready();
    }
    if let Some(at) = next_timer {
        state.timers.due_at(at);
    }
    for workflow in with_jobs_for_peers {
        state.store().notify_others(Notice::Work(workflow.clone()));
    }
    for workflow in with_ended_runs {
        state.admission.run_ended(workflow);
        state.store().notify(Notice::Finished(workflow.clone()));
    }
    count_ends(state, runs);
}

/// Adds the runs that have ended to the host's metrics. Gate runs are no sample of real work.
pub(super) fn count_ends(state: &HostState, runs: &[OpenRun]) {
    for run in runs {
        if let Some(end) = &run.change.end
            && !run.cursor.queue.is_gate()
        {
            let took = run.now.since(run.facts.created_at);
            state
                .setup
                .metrics
                .run_ended(&run.definition.pair.workflow, end.status, took);
            state.presence.runs_ended();
        }
    }
}
