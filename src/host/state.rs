//! How a host's loops reach each other. Each keeps its own state, behind a handle in its own file.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::{
    admission, children, claims::Claims, dispatch, flush, heartbeat, notices, presence,
    setup::Setup, status::Status, timers, vacuum,
};
use crate::Error;
use crate::model::{HostOptions, HostStats};
use crate::store::{Store, hosts::Identity};

/// In an outage every loop fails all the time, so only one failure in this time is a warning.
const WARNING_INTERVAL: Duration = Duration::from_secs(10);

/// One run of a host, from a start to its stop.
pub(super) struct HostState {
    pub setup: Arc<Setup>,
    pub identity: Identity,
    /// Cancelled when no more work is to be taken.
    pub stopping: CancellationToken,
    pub status: Status,
    pub claims: Mutex<Claims>,

    pub admission: admission::Handle,
    pub children: children::Handle,
    pub dispatch: dispatch::Handle,
    pub flush: flush::Handle,
    pub heartbeat: heartbeat::Handle,
    pub notices: notices::Handle,
    pub presence: presence::Handle,
    pub timers: timers::Handle,
    pub vacuum: vacuum::Handle,

    last_warning: Mutex<Option<Instant>>,
}

impl HostState {
    pub fn new(setup: Arc<Setup>) -> Self {
        let identity = Identity {
            id: uuid::Uuid::now_v7(),
            ..setup.identity.clone()
        };
        Self {
            stopping: CancellationToken::new(),
            status: Status::new(),
            claims: Mutex::default(),
            admission: admission::Handle::default(),
            children: children::Handle::default(),
            dispatch: dispatch::Handle::new(),
            flush: flush::Handle::new(setup.initial_stats().event_sink),
            heartbeat: heartbeat::Handle::default(),
            notices: notices::Handle::default(),
            presence: presence::Handle::new(identity.id),
            timers: timers::Handle::default(),
            vacuum: vacuum::Handle::default(),
            last_warning: Mutex::default(),
            identity,
            setup,
        }
    }

    pub fn store(&self) -> &Store {
        &self.setup.client.store
    }

    pub fn options(&self) -> &HostOptions {
        &self.setup.options
    }

    pub fn stats(&self) -> HostStats {
        // A claim that only awaits its last commit has no slot.
        let running_jobs = self
            .options()
            .concurrency()
            .min(self.claims.lock().at_work() as u32);
        self.status.add_to(HostStats {
            running_jobs,
            listening: self.notices.is_listening(),
            event_sink: self.flush.health(),
            ..self.setup.initial_stats()
        })
    }

    /// Logs that a loop could not `do_what`.
    pub fn log_failure(&self, do_what: &str, error: &Error) {
        self.setup.metrics.database_error();
        let mut last_warning = self.last_warning.lock();
        if error.is_transient() && last_warning.is_some_and(|at| at.elapsed() < WARNING_INTERVAL) {
            tracing::debug!(%error, "could not {do_what}");
        } else {
            *last_warning = Some(Instant::now());
            tracing::warn!(worker = &*self.setup.worker_id, %error, "could not {do_what}");
        }
    }
}

/// Waits for `wake`, or at most `time`.
pub(super) async fn wait_for(wake: &Notify, time: Duration) {
    let _ = tokio::time::timeout(time, wake.notified()).await;
}
