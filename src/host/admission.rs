//! Admits the runs that were held back: for their start time, or by their workflow's limit.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::state::HostState;
use super::timers::{in_pages, tell_peers};
use crate::Result;
use crate::store::jobs::{Peek, RunLimit};

/// How many runs one statement holds back.
const HOLD_PAGE: u32 = 2000;

#[derive(Default)]
pub(super) struct Handle {
    wake: Notify,
    seen: Mutex<Seen>,
}

/// What the last peek showed.
#[derive(Default)]
struct Seen {
    limits: Vec<RunLimit>,
    /// The workflows with runs that wait for a place.
    waiting: Vec<String>,
    /// Those of them with runs that are yet to be held back.
    with_unadmitted: Vec<String>,
}

impl Handle {
    pub fn is_limited(&self, workflow: &str) -> bool {
        self.seen
            .lock()
            .limits
            .iter()
            .any(|limit| limit.workflow == workflow)
    }

    /// A run of `workflow` has ended, which may have freed a place.
    pub fn run_ended(&self, workflow: &String) {
        if self.seen.lock().waiting.contains(workflow) {
            self.wake.notify_one();
        }
    }
}

/// Called between a peek and the next claim, so that a limit that is new or lower holds for that
/// claim. Says whether a limit has changed.
pub(super) async fn take_note(state: &HostState, peek: &Peek) -> Result<bool> {
    let handle = &state.admission;
    let mut has_changed = false;

    for limit in &peek.limits {
        if !handle.seen.lock().limits.contains(limit) {
            state.store().withdraw_places_past(limit).await?;
            state.dispatch.peek_in(Duration::ZERO);
            has_changed = true;
        }
    }
    let mut waiting = [peek.holding.as_slice(), &peek.with_unadmitted].concat();
    waiting.sort();
    waiting.dedup();
    let has_work = !waiting.is_empty();
    *handle.seen.lock() = Seen {
        limits: peek.limits.clone(),
        waiting,
        with_unadmitted: peek.with_unadmitted.clone(),
    };
    if has_work {
        handle.wake.notify_one();
    }
    Ok(has_changed)
}

pub(super) async fn run(state: Arc<HostState>) {
    let handle = &state.admission;
    let page = state.options().max_claims_per_tick();
    loop {
        handle.wake.notified().await;
        let (waiting, with_unadmitted) = {
            let mut seen = handle.seen.lock();
            (
                seen.waiting.clone(),
                std::mem::take(&mut seen.with_unadmitted),
            )
        };
        for workflow in &waiting {
            let admit = || async {
                state
                    .store()
                    .admit(&state.presence.scope(), workflow, page)
                    .await
            };
            if in_pages(&state, "admit runs", page, admit).await > 0 {
                tell_peers(&state, workflow);
            }
        }
        for workflow in &with_unadmitted {
            let hold = || state.store().hold_unadmitted(workflow, HOLD_PAGE);
            in_pages(&state, "hold runs back", HOLD_PAGE, hold).await;
        }
    }
}
