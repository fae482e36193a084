//! Waiting for runs to end.

use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::Client;
use crate::Result;
use crate::model::{Backoff, Run, RunId, RunSummary, StageState};
use crate::store::{Channel, Notice, Subscription, runs::Payloads};

/// How often a wait looks without a notice: when only the end matters, and when stages are shown.
const POLL: Duration = Duration::from_secs(1);
const WATCH_POLL: Duration = Duration::from_millis(100);

const PAUSES: Backoff = Backoff::doubling(Duration::from_millis(1), WATCH_POLL);

/// Says when to look again.
struct Alarm {
    notices: Subscription,
    /// On a busy workflow some run ends all the time, so each look in vain makes the next wait a little longer.
    looks: u32,
}

impl Alarm {
    async fn wait(&mut self, workflow: &str, at_most: Duration) {
        let not_before = Instant::now() + PAUSES.after(self.looks);
        let relevant = async {
            loop {
                match self.notices.next().await {
                    Notice::Finished(finished) if finished == workflow => break,
                    Notice::Resync => break,
                    _ => {}
                }
            }
        };
        if timeout(at_most, relevant).await.is_ok() && self.looks > 0 {
            sleep_until(not_before).await;
        }
        self.notices.skip_waiting();
        self.looks = self.looks.saturating_add(1);
    }
}

impl Client {
    /// Waits until a run has ended, through database outages too. Drop the future to stop waiting.
    pub async fn wait(&self, run_id: RunId) -> Result<Run> {
        self.follow(run_id, POLL, |_| ()).await
    }

    /// Like [`wait`](Self::wait), and calls `on_change` whenever a stage's status, attempts or progress has changed.
    pub async fn watch(
        &self,
        run_id: RunId,
        on_change: impl FnMut(&[StageState]) + Send,
    ) -> Result<Run> {
        self.follow(run_id, WATCH_POLL, on_change).await
    }

    pub(crate) async fn follow(
        &self,
        run_id: RunId,
        poll: Duration,
        mut on_change: impl FnMut(&[StageState]) + Send,
    ) -> Result<Run> {
        let mut alarm = self.alarm();
        let mut seen = vec![];
        loop {
            let stored = match self.store.run(run_id, Payloads::IfFinished).await {
                Err(error) if error.is_transient() && !seen.is_empty() => {
                    sleep(POLL).await;
                    continue;
                }
                stored => stored?,
            };
            let now: Vec<_> = stored
                .stages
                .iter()
                .map(|stage| (stage.status, stage.attempts, stage.progress))
                .collect();
            if std::mem::replace(&mut seen, now) != seen {
                on_change(&stored.stages);
            }
            if stored.summary.status.is_finished() {
                return self.assemble(stored).await;
            }
            alarm.wait(&stored.summary.workflow, poll).await;
        }
    }

    /// Waits until all of `run_ids` have ended, through database outages too. `progress` is told how many have.
    pub async fn wait_all(
        &self,
        run_ids: &[RunId],
        mut progress: impl FnMut(usize) + Send,
    ) -> Result<Vec<RunSummary>> {
        let mut alarm = self.alarm();
        let mut ended = Vec::with_capacity(run_ids.len());
        // Runs end in roughly the order of their creation, so only one page is watched at a time.
        for page in run_ids.chunks(1000) {
            loop {
                let runs = match self.store.run_summaries(page).await {
                    Err(error) if error.is_transient() => {
                        sleep(POLL).await;
                        continue;
                    }
                    runs => runs?,
                };
                progress(ended.len() + runs.iter().filter(|run| run.status.is_finished()).count());
                match runs.iter().find(|run| !run.status.is_finished()) {
                    Some(open) => alarm.wait(&open.workflow, POLL).await,
                    None => break ended.extend(runs),
                }
            }
        }
        Ok(ended)
    }

    fn alarm(&self) -> Alarm {
        self.shared
            .listener
            .get_or_init(|| self.store.listen(Channel::Waiters));
        Alarm {
            notices: self.store.subscribe(),
            looks: 0,
        }
    }
}
