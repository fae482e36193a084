//! Renews the host's leases, and aborts the stages whose claims are gone.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::state::{HostState, wait_for};
use crate::store::jobs::ClaimKey;

const RETRY: Duration = Duration::from_millis(200);

pub(super) async fn run(state: Arc<HostState>) {
    let options = state.options();
    let (mut beat_at, mut is_behind) = (Instant::now(), false);
    loop {
        // Without notifications, asking is the only way to learn of a cancellation.
        let interval = match (is_behind, state.is_listening()) {
            (true, _) => RETRY,
            (_, true) => options.job_heartbeat_interval(),
            (_, false) => options.job_poll_interval(),
        };
        wait_for(
            &state.bells.heartbeat,
            interval
                .min(options.job_heartbeat_interval())
                .saturating_sub(beat_at.elapsed()),
        )
        .await;
        beat_at = Instant::now();
        is_behind = !beat(&state, beat_at).await;
    }
}

/// Whether a claim is overdue, or a write has found it lost.
pub(super) fn is_overdue(state: &HostState, key: ClaimKey) -> bool {
    state
        .claims
        .lock()
        .get_mut(key.token)
        .is_none_or(|claim| claim.is_overdue(state.setup.terms.lease))
}

/// Waits until an overdue lease is renewed. If it is lost instead, the slot that waits here is aborted.
pub(super) async fn renewal(state: &HostState, key: ClaimKey) {
    while is_overdue(state, key) {
        state.bells.heartbeat.notify_one();
        sleep(RETRY).await;
    }
}

/// Says whether every lease that still holds was renewed.
async fn beat(state: &HostState, now: Instant) -> bool {
    let keys: Vec<_> = state
        .claims
        .lock()
        .values()
        .map(|claim| claim.key)
        .collect();
    if keys.is_empty() {
        return true;
    }
    let held: HashMap<_, _> = match state.store().heartbeat(&keys, state.setup.terms).await {
        Ok(held) => held.into_iter().collect(),
        Err(error) => {
            state.complain("renew leases", &error);
            // Another host may be executing these by now.
            let lease = state.setup.terms.lease;
            state
                .claims
                .lock()
                .values()
                .filter(|claim| claim.is_overdue(lease))
                .for_each(|claim| claim.abort.cancel());
            return false;
        }
    };
    let mut claims = state.claims.lock();
    for key in &keys {
        match (claims.get_mut(key.token), held.get(&key.token)) {
            (Some(claim), None) => claim.abort.cancel(),
            (Some(claim), Some(true)) => claim.renewed_at = now,
            _ => {}
        }
    }
    held.values().all(|renewed| *renewed)
}
