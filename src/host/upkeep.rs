//! What a host does at every `orchestrationInterval`: the reapers, routes and retention.

use std::sync::Arc;

use tokio::time::{Interval, MissedTickBehavior, interval};

use super::{follow_up::count_ends, state::HostState};
use crate::Result;

/// A duty that fails does not keep the others from running.
pub(super) async fn run(state: Arc<HostState>) {
    let mut ticks = ticks(&state);
    while state
        .stopping
        .run_until_cancelled(ticks.tick())
        .await
        .is_some()
    {
        state.status.count_tick();
        if let Err(error) = reap(&state).await {
            state.log_failure("reap leases", &error);
        }
        if let Err(error) = state.store().tidy_fleet(&state.setup.workflows).await {
            state.log_failure("update routes", &error);
        }
        match state.store().queue_health().await {
            Ok(health) => state.setup.metrics.set_queue_health(&health),
            Err(error) => state.log_failure("measure the queue", &error),
        }
        state.store().close_idle_connections();
    }
}

/// A loop of its own, because a first purge may take long. It goes a page to a transaction, so a
/// stop need not wait for it.
pub(super) async fn apply_retention(state: Arc<HostState>) {
    let Some(retention) = &state.options().retention else {
        return;
    };
    let mut ticks = ticks(&state);
    while state
        .stopping
        .run_until_cancelled(ticks.tick())
        .await
        .is_some()
    {
        let definitions = state.presence.purgeable();
        let purge = state.setup.client.purge_definitions(
            &definitions,
            retention.statuses(),
            retention.older_than.0,
            retention.limit(),
            |_| (),
        );
        match state.stopping.run_until_cancelled(purge).await {
            Some(Ok(runs)) => tracing::debug!(runs, "applied retention"),
            Some(Err(error)) => state.log_failure("apply retention", &error),
            None => {}
        }
    }
}

fn ticks(state: &HostState) -> Interval {
    let mut ticks = interval(state.options().orchestration_interval());
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    ticks
}

async fn reap(state: &HostState) -> Result<()> {
    let store = state.store();
    loop {
        let scope = state.presence.scope();
        let mut expired = vec![];
        let mut stuck = vec![];
        for overdue in store
            .find_overdue(&scope, state.options().stuck_run_threshold())
            .await?
        {
            if overdue.is_stuck {
                stuck.push(overdue.job.run_id);
            } else {
                expired.push(overdue.job);
            }
        }
        let mut changed = vec![];
        if !expired.is_empty() {
            for run in store.reap(&expired, scope.revision_id).await? {
                tracing::warn!(run = %run.cursor.run_id, "ended a claim that was past its deadline");
                changed.push(run);
            }
        }
        if !stuck.is_empty() {
            for run in store.fail_stuck(stuck, scope.revision_id).await? {
                tracing::error!(run = %run.cursor.run_id, "failed a run that nothing could move on");
                changed.push(run);
            }
        }
        if changed.is_empty() {
            return Ok(());
        }
        count_ends(state, &changed);
    }
}
