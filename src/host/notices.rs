//! Listens for notices, and wakes the loops that each concerns.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::state::HostState;
use crate::store::{Channel, Listener, Notice, Store, Subscription};

/// After a notice of work the claim goes first, and many notices make one peek.
const PEEK_DELAY: Duration = Duration::from_millis(10);

#[derive(Default)]
pub(super) struct Handle {
    listener: Mutex<Option<Listener>>,
}

impl Handle {
    pub fn start_listening(&self, store: &Store) {
        *self.listener.lock() = Some(store.listen(Channel::Hosts));
    }

    pub fn stop_listening(&self) {
        *self.listener.lock() = None;
    }

    pub fn is_listening(&self) -> bool {
        self.listener
            .lock()
            .as_ref()
            .is_some_and(Listener::is_connected)
    }
}

pub(super) async fn run(state: Arc<HostState>, mut notices: Subscription) {
    loop {
        match notices.next().await {
            Notice::Work(workflow) if state.setup.has_workflow(&workflow) => {
                state.dispatch.jobs_are_ready();
                // The peek finds what a claim does not: timers, events, runs to admit, a higher
                // priority.
                let is_limited = state.admission.is_limited(&workflow);
                state.dispatch.peek_in(if is_limited {
                    Duration::ZERO
                } else {
                    PEEK_DELAY
                });
            }
            Notice::Revoked(workflow) if state.setup.has_workflow(&workflow) => {
                state.heartbeat.wake()
            }
            Notice::Nudge(run_id) => state.setup.services.nudges.nudge(run_id),
            Notice::Fleet => {
                state.presence.wake();
                state.dispatch.peek_in(Duration::ZERO);
            }
            Notice::Resync => {
                state.setup.services.nudges.nudge_all();
                state.presence.wake();
                state.heartbeat.wake();
                state.dispatch.peek_in(Duration::ZERO);
            }
            _ => {}
        }
    }
}
