//! Waiting for runs to end.

use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::Client;
use super::watcher::POLL;
use crate::Result;
use crate::model::{Run, RunId, RunSummary, StageState};
use crate::store::runs::{Payloads, StoredRun};

/// How often a wait that shows stages looks at them.
const WATCH_POLL: Duration = Duration::from_millis(100);

impl Client {
    /// Waits until a run has ended, through database outages too. Drop the future to stop waiting.
    ///
    /// All the waits of a client and its clones share one query, so thousands can be under way.
    pub async fn wait(&self, run_id: RunId) -> Result<Run> {
        self.follow(run_id, Duration::MAX, |_| ()).await
    }

    /// Like [`wait`](Self::wait), and calls `on_change` whenever a stage's status, attempts or
    /// progress has changed.
    pub async fn watch(
        &self,
        run_id: RunId,
        on_change: impl FnMut(&[StageState]) + Send,
    ) -> Result<Run> {
        self.follow(run_id, WATCH_POLL, on_change).await
    }

    /// Like [`watch`](Self::watch), with a look at the stages every `poll`.
    pub(crate) async fn follow(
        &self,
        run_id: RunId,
        poll: Duration,
        mut on_change: impl FnMut(&[StageState]) + Send,
    ) -> Result<Run> {
        let mut seen = vec![];
        let report_change = |stages: &[StageState]| {
            let now: Vec<_> = stages
                .iter()
                .map(|stage| (stage.status, stage.attempts, stage.progress))
                .collect();
            if now != seen {
                seen = now;
                on_change(stages);
            }
        };
        let ended = self.read_until_ended(run_id, Payloads::IfFinished, poll, report_change);
        self.assemble(ended.await?).await
    }

    /// Like [`wait`](Self::wait), but it reads no payload.
    #[cfg(feature = "cli")]
    pub(crate) async fn until_ended(&self, run_id: RunId) -> Result<()> {
        self.read_until_ended(run_id, Payloads::Never, Duration::MAX, |_| ())
            .await?;
        Ok(())
    }

    async fn read_until_ended(
        &self,
        run_id: RunId,
        payloads: Payloads,
        poll: Duration,
        mut on_read: impl FnMut(&[StageState]),
    ) -> Result<StoredRun> {
        let waiter = self.shared.waits.begin(&self.store, run_id);
        // If the run has just been created, the notice that wakes its worker goes first.
        tokio::task::yield_now().await;
        let mut has_read = false;
        loop {
            match self.store.run(run_id, payloads).await {
                Ok(stored) => {
                    has_read = true;
                    on_read(&stored.stages);
                    if stored.summary.status.is_finished() {
                        return Ok(stored);
                    }
                    waiter.set_workflow(&stored.summary.workflow);
                }
                Err(error) if error.is_transient() && has_read => {
                    sleep(POLL).await;
                    continue;
                }
                Err(error) => return Err(error),
            }
            let _ = timeout(poll, waiter.woken()).await;
        }
    }

    /// Waits until all of `run_ids` have ended, through database outages too. `progress` is told
    /// how many have.
    pub async fn wait_all(
        &self,
        run_ids: &[RunId],
        mut progress: impl FnMut(usize) + Send,
    ) -> Result<Vec<RunSummary>> {
        let mut ended = Vec::with_capacity(run_ids.len());
        // Runs end in roughly the order of their creation, so only one page is watched at a time.
        for page in run_ids.chunks(1000) {
            let before = ended.len();
            ended.extend(
                self.wait_for_page(page, |count| progress(before + count))
                    .await?,
            );
        }
        Ok(ended)
    }

    /// Waits for the last run that is open, again and again.
    async fn wait_for_page(
        &self,
        page: &[RunId],
        mut progress: impl FnMut(usize),
    ) -> Result<Vec<RunSummary>> {
        let mut awaited = page[page.len() - 1];
        let mut waiter = self.shared.waits.begin(&self.store, awaited);
        loop {
            let runs = match self.store.run_summaries(page).await {
                Err(error) if error.is_transient() => {
                    sleep(POLL).await;
                    continue;
                }
                runs => runs?,
            };
            progress(runs.iter().filter(|run| run.status.is_finished()).count());
            let Some(last_open) = runs.iter().rfind(|run| !run.status.is_finished()) else {
                return Ok(runs);
            };
            if last_open.run_id == awaited {
                waiter.set_workflow(&last_open.workflow);
                let _ = timeout(POLL, waiter.woken()).await;
            } else {
                // It may end before this wait begins, so the page is read again first.
                awaited = last_open.run_id;
                waiter = self.shared.waits.begin(&self.store, awaited);
            }
        }
    }
}
