//! Turns waiting into work: wakes the jobs that are due, and admits the runs that were held back.

use std::sync::Arc;
use std::time::Duration;

use super::state::{HostState, wait_for};
use crate::Result;
use crate::store::Notice;

pub(super) async fn wake(state: Arc<HostState>) {
    loop {
        let due_in = state
            .next_timer
            .lock()
            .map(|at| at.since(state.store().now()));
        match due_in {
            None => state.bells.timers.notified().await,
            Some(Duration::ZERO) => {
                *state.next_timer.lock() = None;
                let page = state.options().max_suspended_checks_per_tick();
                let woken = in_pages(&state, "wake timers", page, || async {
                    state.store().wake_due(&state.scope(), page).await
                })
                .await;
                state
                    .setup
                    .workflows
                    .iter()
                    .filter(|_| woken >= page as usize)
                    .for_each(|workflow| tell_peers(&state, workflow));
                // The peek tells of the next timer. If another host is waking this one, that is worth a short pause.
                state.peek_in(Duration::from_millis(if woken > 0 { 0 } else { 1 }));
            }
            Some(due_in) => wait_for(&state.bells.timers, due_in).await,
        }
    }
}

pub(super) async fn admit(state: Arc<HostState>) {
    loop {
        state.bells.admit.notified().await;
        let (holding, page) = (
            state.view.read().holding.clone(),
            state.options().max_claims_per_tick(),
        );
        for workflow in &holding {
            if in_pages(&state, "admit runs", page, || async {
                state.store().admit(&state.scope(), workflow, page).await
            })
            .await
                > 0
            {
                tell_peers(&state, workflow);
            }
        }
    }
}

/// Makes jobs ready a page at a time, until a page is short. Says how many.
async fn in_pages<F: Future<Output = Result<usize>>>(
    state: &HostState,
    what: &str,
    page: u32,
    next_page: impl Fn() -> F,
) -> usize {
    let mut total = 0;
    while !state.stopping.is_cancelled() {
        let count = next_page()
            .await
            .inspect_err(|error| state.complain(what, error))
            .unwrap_or(0);
        if count > 0 {
            state.jobs_are_ready();
            state.add_churn(count);
        }
        total += count;
        if count < page as usize {
            break;
        }
    }
    total
}

fn tell_peers(state: &HostState, workflow: &str) {
    if !state.view.read().fleet.shared.is_empty() {
        state.store().notify_others(Notice::Work(workflow.into()));
    }
}
