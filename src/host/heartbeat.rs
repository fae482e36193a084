//! Renews the host's leases, and aborts the stages whose claims are gone.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use super::state::{HostState, wait_for};
use crate::model::job::ClaimKey;

const RETRY: Duration = Duration::from_millis(200);

#[derive(Default)]
pub(super) struct Handle {
    wake: Notify,
}

impl Handle {
    /// Has the loop find out at once which claims still hold.
    pub fn wake(&self) {
        self.wake.notify_one();
    }
}

pub(super) async fn run(state: Arc<HostState>) {
    let options = state.options();
    let mut beat_at = Instant::now();
    let mut is_behind = false;
    loop {
        let interval = if is_behind {
            RETRY
        } else if state.notices.is_listening() {
            options.job_heartbeat_interval()
        } else {
            // Without notifications, asking is the only way to learn of a cancellation.
            options.job_poll_interval()
        };
        let interval = interval.min(options.job_heartbeat_interval());
        wait_for(
            &state.heartbeat.wake,
            interval.saturating_sub(beat_at.elapsed()),
        )
        .await;
        beat_at = Instant::now();
        is_behind = !beat(&state, beat_at).await;
    }
}

/// Whether a claim is overdue, or a write has found it lost.
pub(super) fn is_overdue(state: &HostState, key: ClaimKey) -> bool {
    let mut claims = state.claims.lock();
    claims
        .get_mut(key.token)
        .is_none_or(|claim| claim.is_overdue(state.setup.terms.lease))
}

/// Waits until an overdue lease is renewed. If it is lost instead, the slot that waits here is
/// aborted.
pub(super) async fn renewal(state: &HostState, key: ClaimKey) {
    while is_overdue(state, key) {
        state.heartbeat.wake();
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
    let renewals = match state.store().renew(&keys, state.setup.terms).await {
        Ok(renewals) => renewals,
        Err(error) => {
            state.log_failure("renew leases", &error);
            for claim in state.claims.lock().values() {
                // Another host may be executing it by now.
                if claim.is_overdue(state.setup.terms.lease) {
                    claim.abort.cancel();
                }
            }
            return false;
        }
    };
    let held: HashMap<_, _> = renewals
        .iter()
        .map(|renewal| (renewal.token, renewal.is_renewed))
        .collect();
    let mut claims = state.claims.lock();
    for key in &keys {
        match (claims.get_mut(key.token), held.get(&key.token)) {
            (Some(claim), None) => claim.abort.cancel(),
            (Some(claim), Some(true)) => claim.renewed_at = now,
            _ => {}
        }
    }
    renewals.iter().all(|renewal| renewal.is_renewed)
}
