//! Running one workflow to its end, on a host that may be started for just that.

use std::time::Duration;

use futures::future::{BoxFuture, OptionFuture};

use super::Host;
use crate::{Error, NewRun, Result, Run, StageState};

type OnStageChange<'a> = Box<dyn FnMut(&[StageState]) + Send + 'a>;

/// How [`Host::run_and_wait`] waits.
#[derive(Default)]
pub struct WaitOptions<'a> {
    poll_interval: Option<Duration>,
    on_stage_change: Option<OnStageChange<'a>>,
    cancel: Option<BoxFuture<'a, ()>>,
}

impl<'a> WaitOptions<'a> {
    /// How often it looks without being told to. The default is 3 s, or 100 ms with
    /// [`on_stage_change`](Self::on_stage_change).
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

impl std::fmt::Debug for WaitOptions<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("WaitOptions")
            .field("poll_interval", &self.poll_interval)
            .finish_non_exhaustive()
    }
}

impl Host {
    /// Creates a run and returns it as soon as it has ended. A host that is not running is started
    /// for that, and stopped again.
    pub async fn run_and_wait(&self, run: NewRun, options: WaitOptions<'_>) -> Result<Run> {
        let mut loan = self.borrow().await?;
        let WaitOptions {
            poll_interval,
            mut on_stage_change,
            cancel,
        } = options;
        let usual = if on_stage_change.is_some() {
            Duration::from_millis(100)
        } else {
            Duration::from_secs(3)
        };
        let poll = poll_interval.unwrap_or(usual);
        let wait = async {
            let run_id = self.client().create(run).await?.run_id;
            let on_change = |stages: &[StageState]| {
                if let Some(callback) = &mut on_stage_change {
                    callback(stages);
                }
            };
            self.client().follow(run_id, poll, on_change).await
        };
        let ended = tokio::select! {
                    ended = wait => ended,
                    error = self.failure() => Err(error),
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
