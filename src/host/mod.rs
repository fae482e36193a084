//! The host: one worker's loops, from start to graceful stop.
//!
//! `dispatch` claims jobs and gives each a `slot`, whose reports `commit` writes in batches. Beside them run
//! `heartbeat`, `timers`, `tick`, `presence` and `flush`, each a task of its own, so that none can delay another.

mod builder;
mod claims;
mod commit;
mod dispatch;
mod flush;
mod heartbeat;
mod lifecycle;
mod metrics;
mod presence;
mod slot;
mod state;
#[cfg(test)]
mod tests;
mod tick;
mod timers;

use std::sync::Arc;
use std::time::Duration;

pub(crate) use builder::Placement;
pub use builder::{HostBuilder, Serves};
use futures::future::{BoxFuture, OptionFuture};
use parking_lot::Mutex;

use self::lifecycle::Running;
use self::state::{HostState, Setup};
use crate::model::{HostStats, StageState};
use crate::{Client, DatabaseConfig, Error, NewRun, Registry, Result, Run};

/// A worker: it claims the jobs of the workflows that it serves, executes them, and delivers their events.
/// Clones are the same host.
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
    /// How many calls of `run_and_wait` use a host that one of them started.
    borrowers: usize,
}

type OnStageChange<'a> = Box<dyn FnMut(&[StageState]) + Send + 'a>;

/// How [`Host::run_and_wait`] waits.
#[derive(Default)]
pub struct WaitOptions<'a> {
    poll_interval: Option<Duration>,
    on_stage_change: Option<OnStageChange<'a>>,
    cancel: Option<BoxFuture<'a, ()>>,
}

impl<'a> WaitOptions<'a> {
    /// How often it looks without being told to. The default is 3 s, or 100 ms with [`on_stage_change`](Self::on_stage_change).
    pub fn poll_interval(self, interval: Duration) -> Self {
        Self {
            poll_interval: Some(interval),
            ..self
        }
    }

    /// Calls `callback` whenever it sees that a stage's status, attempts or progress has changed.
    pub fn on_stage_change(self, callback: impl FnMut(&[StageState]) + Send + 'a) -> Self {
        Self {
            on_stage_change: Some(Box::new(callback)),
            ..self
        }
    }

    /// Ends the wait with [`Error::Aborted`] once `signal` resolves. The run goes on.
    pub fn cancel_on(self, signal: impl Future<Output = ()> + Send + 'a) -> Self {
        Self {
            cancel: Some(Box::pin(signal)),
            ..self
        }
    }
}

impl Host {
    /// Begins a host for the workflows of `registry`, on a database given as a URL or a [`DatabaseConfig`].
    pub fn builder(database: impl Into<DatabaseConfig>, registry: Registry) -> HostBuilder {
        HostBuilder::new(database.into(), registry)
    }

    /// Migrates the database, registers the workflows and starts the loops. On a running host it does nothing.
    pub async fn start(&self) -> Result<()> {
        let mut lifecycle = self.0.lifecycle.lock().await;
        lifecycle.borrowers = 0;
        self.start_unless_running(&mut lifecycle).await
    }

    async fn start_unless_running(&self, lifecycle: &mut Lifecycle) -> Result<()> {
        if lifecycle.running.is_none() {
            let running = Running::start(self.0.setup.clone()).await?;
            *self.0.latest.lock() = Some(running.state.clone());
            lifecycle.running = Some(running);
        }
        Ok(())
    }

    /// Stops claiming, gives running stages `shutdownTimeout` to finish, hands back the rest at no cost in attempts,
    /// and delivers its last events. Errors on the way are logged.
    pub async fn stop(&self) {
        let mut lifecycle = self.0.lifecycle.lock().await;
        if let Some(running) = std::mem::take(&mut *lifecycle).running {
            running.stop().await;
        }
    }

    /// Its counters, and the health of its event sink.
    pub fn stats(&self) -> HostStats {
        self.0
            .latest
            .lock()
            .as_ref()
            .map_or_else(|| self.0.setup.initial_stats(), |state| state.stats())
    }

    /// A client on the host's own connections and blob store.
    pub fn client(&self) -> &Client {
        &self.0.setup.client
    }

    /// Creates a run and returns it as soon as it has ended. A host that is not running is started for that, and stopped again.
    pub async fn run_and_wait(&self, run: NewRun, options: WaitOptions<'_>) -> Result<Run> {
        let mut loan = self.borrow().await?;
        let WaitOptions {
            poll_interval,
            mut on_stage_change,
            cancel,
        } = options;
        let poll = poll_interval.unwrap_or(Duration::from_millis(if on_stage_change.is_some() {
            100
        } else {
            3000
        }));
        let wait = async {
            let run_id = self.client().create(run).await?.run_id;
            self.client()
                .follow(run_id, poll, |stages| {
                    on_stage_change
                        .iter_mut()
                        .for_each(|callback| callback(stages))
                })
                .await
        };
        let ended = tokio::select! {
            ended = wait => ended,
            Some(()) = OptionFuture::from(cancel) => Err(Error::Aborted),
        };
        if let Some(host) = loan.0.take() {
            host.give_back().await;
        }
        ended
    }

    async fn borrow(&self) -> Result<Loan> {
        let mut lifecycle = self.0.lifecycle.lock().await;
        if lifecycle.running.is_some() && lifecycle.borrowers == 0 {
            return Ok(Loan(None));
        }
        self.start_unless_running(&mut lifecycle).await?;
        lifecycle.borrowers += 1;
        Ok(Loan(Some(self.clone())))
    }

    async fn give_back(self) {
        let mut lifecycle = self.0.lifecycle.lock().await;
        let last = lifecycle.running.is_some() && lifecycle.borrowers == 1;
        lifecycle.borrowers = lifecycle.borrowers.saturating_sub(1);
        if let Some(running) = lifecycle.running.take_if(|_| last) {
            running.stop().await;
        }
    }

    /// Whether the job loop has stopped going round. A database outage does not stop it.
    pub(crate) fn is_wedged(&self) -> bool {
        self.0
            .latest
            .lock()
            .as_ref()
            .is_some_and(|state| state.is_wedged())
    }

    pub(crate) fn metrics(&self) -> prometheus_client::registry::Registry {
        self.0.setup.metrics.registry(&self.stats())
    }
}

/// Gives a borrowed host back even if the wait is dropped.
struct Loan(Option<Host>);

impl Drop for Loan {
    fn drop(&mut self) {
        if let (Some(host), Ok(runtime)) = (self.0.take(), tokio::runtime::Handle::try_current()) {
            runtime.spawn(host.give_back());
        }
    }
}

impl std::fmt::Debug for Host {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Host")
            .field("stats", &self.stats())
            .finish_non_exhaustive()
    }
}

impl std::fmt::Debug for WaitOptions<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("WaitOptions")
            .field("poll_interval", &self.poll_interval)
            .finish_non_exhaustive()
    }
}
