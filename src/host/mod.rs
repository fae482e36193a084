//! The host: one worker's loops, from start to graceful stop.
//!
//! `dispatch` claims jobs and gives each a `slot`, whose reports `commit` writes in batches. Beside
//! them run `heartbeat`, `timers`, `admission`, `upkeep`, `vacuum`, `presence`, `notices` and
//! `flush`, each a task of its own, so that none can delay another.

mod admission;
mod builder;
mod children;
mod claims;
mod commit;
mod dispatch;
mod executions;
mod flush;
mod follow_up;
mod heartbeat;
mod inline;
mod lifecycle;
mod metrics;
mod notices;
mod presence;
mod setup;
mod slot;
mod state;
mod status;
#[cfg(test)]
mod tests;
mod timers;
mod upkeep;
mod vacuum;

use std::sync::Arc;

use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

pub(crate) use self::builder::Placement;
pub use self::builder::{HostBuilder, Serves};
pub use self::inline::WaitOptions;
use self::lifecycle::Running;
use self::setup::Setup;
use self::state::HostState;
use crate::model::HostStats;
use crate::{Client, DatabaseConfig, Error, Registry, Result};

/// A worker: it claims the jobs of the workflows that it serves, executes them, and delivers their
/// events. Clones are the same host.
///
/// ```no_run
/// # use hostpool::{Host, Registry};
/// # async fn embed(registry: Registry) -> hostpool::Result<()> {
/// let host = Host::builder("postgres://localhost/shop", registry).build()?;
/// host.start().await?;
/// // The rest of your program.
/// host.stop().await;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Host(Arc<Inner>);

struct Inner {
    setup: Arc<Setup>,
    /// Held through a start or a stop, so that they take turns.
    lifecycle: tokio::sync::Mutex<Lifecycle>,
    /// The state of the latest start, which stats are read from even after a stop.
    latest: Mutex<Option<Arc<HostState>>>,
}

#[derive(Default)]
struct Lifecycle {
    running: Option<Running>,
    /// Stops the host if one of its loops dies.
    watchdog: Option<AbortOnDropHandle<()>>,
    /// How many calls of `run_and_wait` use a host that one of them started.
    borrowers: usize,
}

impl Host {
    /// Begins a host for the workflows of `registry`, on a database given as a URL or a
    /// [`DatabaseConfig`].
    pub fn builder(database: impl Into<DatabaseConfig>, registry: Registry) -> HostBuilder {
        HostBuilder::new(database.into(), registry)
    }

    /// Migrates the database, registers the workflows and starts the loops. On a running host it
    /// does nothing.
    pub async fn start(&self) -> Result<()> {
        let mut lifecycle = self.0.lifecycle.lock().await;
        lifecycle.borrowers = 0;
        self.start_unless_running(&mut lifecycle).await
    }

    async fn start_unless_running(&self, lifecycle: &mut Lifecycle) -> Result<()> {
        if lifecycle.running.is_none() {
            // Boxed, or a caller's future would nest past the compiler's limit.
            let running = Box::pin(Running::start(self.0.setup.clone())).await?;
            *self.0.latest.lock() = Some(running.state.clone());
            lifecycle.watchdog = Some(self.stop_on_failure(running.state.clone()));
            lifecycle.running = Some(running);
        }
        Ok(())
    }

    fn stop_on_failure(&self, state: Arc<HostState>) -> AbortOnDropHandle<()> {
        let host = Arc::downgrade(&self.0);
        AbortOnDropHandle::new(tokio::spawn(async move {
            state.status.failure().await;
            if let Some(host) = host.upgrade() {
                // In a task of its own, because the stop ends this one.
                tokio::spawn(async move { Self(host).stop().await });
            }
        }))
    }

    /// Resolves if one of the loops of the started host has died, as when a blob store panics in
    /// it. The host then stops by itself.
    pub async fn failure(&self) -> Error {
        let latest = self.0.latest.lock().clone();
        match latest {
            Some(state) => Error::unsuccessful(state.status.failure().await),
            None => std::future::pending().await,
        }
    }

    /// Stops claiming, gives running stages `shutdownTimeout` to finish, hands back the rest at no
    /// cost in attempts, and delivers its last events. Errors on the way are logged.
    pub async fn stop(&self) {
        let mut lifecycle = self.0.lifecycle.lock().await;
        if let Some(running) = std::mem::take(&mut *lifecycle).running {
            running.stop().await;
        }
    }

    /// Its counters, and the health of its event sink.
    pub fn stats(&self) -> HostStats {
        match &*self.0.latest.lock() {
            Some(state) => state.stats(),
            None => self.0.setup.initial_stats(),
        }
    }

    /// A client on the host's own connections and blob store.
    pub fn client(&self) -> &Client {
        &self.0.setup.client
    }

    /// Whether a loop has died, or the job loop stands still. A database outage causes neither.
    pub(crate) fn is_broken(&self) -> bool {
        let Some(state) = &*self.0.latest.lock() else {
            return false;
        };
        let is_stalled = state
            .dispatch
            .is_stalled(state.options().job_poll_interval());
        state.status.has_failed() || (is_stalled && !state.stopping.is_cancelled())
    }

    pub(crate) fn metrics(&self) -> prometheus_client::registry::Registry {
        self.0.setup.metrics.registry(&self.stats())
    }
}

impl std::fmt::Debug for Host {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Host")
            .field("stats", &self.stats())
            .finish_non_exhaustive()
    }
}
