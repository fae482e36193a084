//! Keeping a long stage in memory through a short wait.
//!
//! A replay goes through all of a stage's steps, so a loop that was suspended at every turn would
//! take time with the square of its length. The more steps a stage has, the longer it may wait in
//! place. It has no slot meanwhile.

use std::time::Duration;

use tokio::time::{Instant, timeout};

use crate::host::state::HostState;
use crate::model::job::Job;
use crate::model::report::Suspension;
use crate::workflow::execution::Execution;

/// A replay of fewer steps costs next to nothing.
const FEWEST_STEPS: usize = 8;
const WAIT_PER_STEP: Duration = Duration::from_millis(20);
const LONGEST_WAIT: Duration = Duration::from_secs(30);
/// An older execution is suspended, so that lingering takes little of `jobAbsoluteTimeout`.
const OLDEST: Duration = Duration::from_secs(60);
const SHARE_OF_CAP: u32 = 20;
const LINGERING_PER_SLOT: usize = 4;

/// Waits in place if that is worth it. Returns what the stage is to be suspended for, or `None`
/// once it can go on and has its slot back.
pub(super) async fn linger(
    state: &HostState,
    job: &Job,
    execution: &Execution,
    began: Instant,
    suspension: Suspension,
) -> Option<Suspension> {
    let token = execution.claim.token;
    let most = LINGERING_PER_SLOT * state.options().concurrency() as usize;
    let Some(patience) = patience(state, execution, began, &suspension) else {
        return Some(suspension);
    };
    if state.dispatch.should_give_way(job) || !state.claims.lock().lend_slot(token, most) {
        return Some(suspension);
    }
    state.dispatch.slot_is_free();

    let take_slot_back = || async {
        let slot = state.claims.lock().ask_for_slot(token);
        state.dispatch.slot_is_free();
        slot.await.is_ok()
    };
    let wait = async {
        execution.woken(&suspension).await;
        !state.dispatch.should_give_way(job) && take_slot_back().await
    };
    let waited = state
        .stopping
        .run_until_cancelled(timeout(patience, wait))
        .await;
    if matches!(waited, Some(Ok(true))) {
        return None;
    }
    // A task that the stage has spawned may have gone on meanwhile. If it is at work, so is a replay.
    let at_once = || Suspension {
        wake_at: Some(state.store().now()),
        ..Suspension::default()
    };
    Some(execution.suspension().unwrap_or_else(at_once))
}

/// How long the stage may wait in place.
fn patience(
    state: &HostState,
    execution: &Execution,
    began: Instant,
    suspension: &Suspension,
) -> Option<Duration> {
    let steps = execution.step_count();
    if !state.setup.lingers || steps < FEWEST_STEPS || !execution.can_wait_in_place() {
        return None;
    }
    let cap = state.setup.terms.cap;
    let oldest = cap.map_or(OLDEST, |cap| OLDEST.min(cap / SHARE_OF_CAP));
    let patience = (WAIT_PER_STEP * steps as u32).min(LONGEST_WAIT).min(oldest);
    let is_due_soon = suspension
        .wake_at
        .is_some_and(|at| at <= state.store().now() + patience);
    let may_end_in_time = is_due_soon || !suspension.awaits.is_empty();
    (may_end_in_time && began.elapsed() < oldest).then_some(patience)
}
