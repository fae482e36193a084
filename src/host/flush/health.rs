//! The sink's health as this host sees it: degraded from a failure until a delivery succeeds and
//! no event awaits a retry.

use super::deliver::Delivery;
use crate::Result;
use crate::host::state::HostState;
use crate::model::SinkStatus;
use crate::store::outbox::Hold;

/// Takes in a delivery that left `holds`. `had_retries` is whether any event awaited one before.
pub(super) fn note_delivery(
    state: &HostState,
    delivery: &Delivery<'_>,
    holds: &[Hold],
    had_retries: bool,
) {
    if let Some(error) = delivery.errors.values().next() {
        degrade(state, error);
        let dead = holds.iter().filter(|hold| hold.retry_at.is_none()).count();
        if dead > 0 {
            count_dead_letters(state, error, dead);
        }
    } else if !delivery.delivered.is_empty() {
        state.flush.health.lock().consecutive_failures = 0;
        if !had_retries {
            recover(state);
        }
    }
}

/// No event is new or awaits a retry. That alone says nothing good of the sink, since the events
/// may have been given up on or discarded.
pub(super) async fn note_nothing_to_retry(state: &HostState) -> Result<()> {
    let health = state.flush.health();
    if health.status == SinkStatus::Healthy {
        return Ok(());
    }
    let has_delivered = health.consecutive_failures == 0;
    if has_delivered || has_peer_delivered(state).await? {
        recover(state);
    }
    Ok(())
}

/// A host that shares its workflows may never get the next delivery, so it goes by what is left.
async fn has_peer_delivered(state: &HostState) -> Result<bool> {
    if !state.presence.has_peers() {
        return Ok(false);
    }
    let workflows = &state.setup.workflows;
    Ok(!state.store().has_dead_letters(workflows).await?)
}

fn degrade(state: &HostState, error: &str) {
    let mut health = state.flush.health.lock();
    health.consecutive_failures += 1;
    health.last_error = Some(error.into());
    if health.status == SinkStatus::Healthy {
        health.status = SinkStatus::Degraded;
        health.since = now_in_millis(state);
        tracing::warn!(
            worker = &*state.setup.worker_id,
            error,
            "event sink DEGRADED: runs go on, and their events will be retried"
        );
        state.presence.wake();
    }
}

fn count_dead_letters(state: &HostState, error: &str, count: usize) {
    let mut health = state.flush.health.lock();
    health.dead_lettered += count as u64;
    let total = health.dead_lettered;
    tracing::error!(
        worker = &*state.setup.worker_id,
        error,
        "event sink DEAD-LETTERED {count} event(s), {total} in this process: \
         see `hostpool events replay`"
    );
    state.presence.wake();
}

fn recover(state: &HostState) {
    let mut health = state.flush.health.lock();
    if health.status == SinkStatus::Degraded {
        health.status = SinkStatus::Healthy;
        health.since = now_in_millis(state);
        health.consecutive_failures = 0;
        health.last_error = None;
        tracing::info!(
            worker = &*state.setup.worker_id,
            "event sink recovered: no event awaits a retry"
        );
        state.presence.wake();
    }
}

fn now_in_millis(state: &HostState) -> i64 {
    state.store().now().micros() / 1000
}
