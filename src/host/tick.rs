//! Upkeep: the reapers, retention, and vacuuming the hot tables.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tokio::time::{Instant, MissedTickBehavior, interval, sleep};

use super::{commit::count_ends, state::HostState};
use crate::Result;

/// Ticks never overlap. A duty that fails does not keep the others from running.
pub(super) async fn run(state: Arc<HostState>) {
    let ticks = every_tick(&state, || async {
        state.ticks.fetch_add(1, Relaxed);
        if let Err(error) = reap(&state).await {
            state.complain("reap leases", &error);
        }
        if let Err(error) = state.store().tidy_fleet(&state.setup.workflows).await {
            state.complain("update routes", &error);
        }
        match state.store().queue_drag().await {
            Ok((dead_rows, oldest_transaction)) => state
                .setup
                .metrics
                .queue_drag(dead_rows, oldest_transaction),
            Err(error) => state.complain("measure the queue", &error),
        }
        state.store().close_idle_connections();
    });
    // A first purge may take long. It goes a page to a transaction, so a stop need not wait for it.
    let purges = every_tick(&state, || async {
        if let Some(Err(error)) = state.stopping.run_until_cancelled(purge(&state)).await {
            state.complain("apply retention", &error);
        }
    });
    tokio::join!(ticks, purges);
}

async fn every_tick<F: Future<Output = ()>>(state: &HostState, duty: impl Fn() -> F) {
    let mut ticks = interval(state.options().orchestration_interval());
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    while state
        .stopping
        .run_until_cancelled(ticks.tick())
        .await
        .is_some()
    {
        duty().await;
    }
}

async fn reap(state: &HostState) -> Result<()> {
    loop {
        let overdue = state
            .store()
            .find_overdue(&state.scope(), state.options().stuck_run_threshold())
            .await?;
        let (stuck, expired): (Vec<_>, Vec<_>) =
            overdue.into_iter().partition(|(_, _, is_stuck)| *is_stuck);
        let mut changed = vec![];
        if !expired.is_empty() {
            changed = state
                .store()
                .reap(
                    &expired
                        .iter()
                        .map(|(run_id, branch, _)| (*run_id, *branch))
                        .collect::<Vec<_>>(),
                )
                .await?;
            changed.iter().for_each(|run| tracing::warn!(run = %run.cursor.run_id, "ended a claim that was past its deadline"));
        }
        if !stuck.is_empty() {
            let failed = state
                .store()
                .fail_stuck(stuck.into_iter().map(|(run_id, ..)| run_id).collect())
                .await?;
            failed.iter().for_each(|run| tracing::error!(run = %run.cursor.run_id, "failed a run that nothing could move on"));
            changed.extend(failed);
        }
        count_ends(state, &changed);
        if changed.is_empty() {
            return Ok(());
        }
    }
}

async fn purge(state: &HostState) -> Result<()> {
    let Some(retention) = &state.options().retention else {
        return Ok(());
    };
    let definitions = state.view.read().fleet.purgeable.clone();
    let purged = state
        .setup
        .client
        .purge_definitions(
            &definitions,
            retention.statuses(),
            retention.older_than.0,
            retention.limit(),
            |_| (),
        )
        .await?;
    tracing::debug!(runs = purged, "applied retention");
    Ok(())
}

pub(super) async fn vacuum(state: Arc<HostState>) {
    loop {
        state.bells.vacuum.notified().await;
        if state.churn.swap(0, Relaxed) == 0 {
            continue;
        }
        let started = Instant::now();
        if let Err(error) = state.store().vacuum_queues().await {
            state.complain("vacuum", &error);
        }
        // However large the tables are, this takes a twentieth of one connection's time at most.
        sleep(started.elapsed() * 20).await;
    }
}
