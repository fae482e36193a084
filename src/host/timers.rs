//! Wakes the jobs that are due.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::state::{HostState, wait_for};
use crate::Result;
use crate::model::Timestamp;
use crate::store::Notice;

#[derive(Default)]
pub(super) struct Handle {
    wake: Notify,
    next: Mutex<Option<Timestamp>>,
}

impl Handle {
    /// Tells of a job that is due at `at`.
    pub fn due_at(&self, at: Timestamp) {
        let mut next = self.next.lock();
        *next = Some(next.map_or(at, |next| next.min(at)));
        self.wake.notify_one();
    }
}

pub(super) async fn run(state: Arc<HostState>) {
    let handle = &state.timers;
    loop {
        let next = *handle.next.lock();
        match next.map(|at| at.since(state.store().now())) {
            None => handle.wake.notified().await,
            Some(Duration::ZERO) => {
                *handle.next.lock() = None;
                wake_due(&state).await;
            }
            Some(due_in) => wait_for(&handle.wake, due_in).await,
        }
    }
}

async fn wake_due(state: &HostState) {
    let page = state.options().max_suspended_checks_per_tick();
    let wake_page = || async { state.store().wake_due(&state.presence.scope(), page).await };
    let woken = in_pages(state, "wake timers", page, wake_page).await;
    if woken >= page as usize {
        for workflow in &state.setup.workflows {
            tell_peers(state, workflow);
        }
    }
    // The peek tells of the next timer. If another host is waking this one, that is worth a short
    // pause.
    state
        .dispatch
        .peek_in(Duration::from_millis(if woken > 0 { 0 } else { 1 }));
}

/// Makes jobs ready a page at a time, until a page is short. Says how many.
pub(super) async fn in_pages<F: Future<Output = Result<usize>>>(
    state: &HostState,
    what: &str,
    page: u32,
    next_page: impl Fn() -> F,
) -> usize {
    let mut total = 0;
    while !state.stopping.is_cancelled() {
        let count = next_page().await.unwrap_or_else(|error| {
            state.log_failure(what, &error);
            0
        });
        if count > 0 {
            state.dispatch.jobs_are_ready();
            state.vacuum.add_dead_rows(count);
        }
        total += count;
        if count < page as usize {
            break;
        }
    }
    total
}

pub(super) fn tell_peers(state: &HostState, workflow: &str) {
    if state.presence.has_peers() {
        state.store().notify_others(Notice::Work(workflow.into()));
    }
}
