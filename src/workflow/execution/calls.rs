//! Calls that the engine makes for a stage. An outage costs it neither an attempt nor its time.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until};

use super::{Execution, ExecutionState};
use crate::model::Backoff;
use crate::{BlobError, Error, Result, StageError, StageResult};

const PAUSES: Backoff = Backoff::doubling(Duration::from_millis(100), Duration::from_secs(5));
/// A call that takes longer has been held up, and does not count against the stage's timeout.
const HELD_UP: Duration = Duration::from_secs(1);
/// How long an error of a blob store that may be an outage or a refusal is taken for an outage.
const BLOB_PATIENCE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct Calls {
    /// When each of those under way began, the oldest first.
    under_way: BTreeMap<u64, Instant>,
    count: u64,
    held_up_for: Duration,
    /// Calls overlap, and no time is to count twice.
    held_up_until: Option<Instant>,
}

impl Calls {
    pub fn are_under_way(&self) -> bool {
        !self.under_way.is_empty()
    }

    pub fn begin(&mut self) -> u64 {
        self.count += 1;
        self.under_way.insert(self.count, Instant::now());
        self.count
    }

    pub fn end(&mut self, call: u64) {
        if let Some(began) = self.under_way.remove(&call)
            && began.elapsed() > HELD_UP
        {
            let uncounted_from = self.held_up_until.map_or(began, |until| until.max(began));
            self.held_up_for += uncounted_from.elapsed();
            self.held_up_until = Some(Instant::now());
        }
    }
}

impl Execution {
    /// Awaits the engine's part of a step. An error in that says nothing about the step, and a
    /// replay would not see it, so the stage's code must not either: the attempt ends with it.
    pub(super) async fn or_halt<T>(&self, work: impl Future<Output = StageResult<T>>) -> T {
        match work.await {
            Ok(value) => value,
            Err(error) => {
                let _ = self.halted.set(error);
                std::future::pending().await
            }
        }
    }

    /// Resolves with the error that the engine has met in a step.
    pub async fn halted(&self) -> StageError {
        self.halted.wait().await.clone()
    }

    /// Stops a task that the stage has spawned from going on with steps once the execution is over.
    pub(super) async fn stay_within_execution(&self) {
        if self.ended.is_cancelled() {
            std::future::pending().await
        }
    }

    /// Awaits `work` as the engine's own. The stage is not suspended meanwhile.
    pub async fn engine_call<T>(&self, work: impl Future<Output = T>) -> T {
        let call = self.state.lock().calls.begin();
        let _end = self.on_drop(|state: &mut ExecutionState| state.calls.end(call));
        work.await
    }

    /// Repeats a call to the database or the blob store until it gets through.
    pub(super) async fn persist<T, F: Future<Output = Result<T>>>(
        &self,
        call: impl Fn() -> F,
    ) -> StageResult<T> {
        self.engine_call(async {
            let mut failures = 0;
            let mut unexplained_since = None;
            loop {
                // Boxed, or every step of a stage would carry the size of a statement.
                let error = match Box::pin(call()).await {
                    Err(error) if error.is_transient() && !self.ended.is_cancelled() => error,
                    answer => return Ok(answer?),
                };
                if matches!(error, Error::Blob(BlobError::Store(_))) {
                    let now = self.store().now();
                    if now.since(*unexplained_since.get_or_insert(now)) >= BLOB_PATIENCE {
                        return Err(error.into());
                    }
                }
                tracing::warn!(%error, "trying again");
                failures += 1;
                sleep(PAUSES.after(failures)).await;
            }
        })
        .await
    }

    /// Resolves once the stage has had `timeout` since `began`, not counting when the engine was
    /// held up.
    pub async fn outlasts(&self, began: Instant, timeout: Duration) {
        loop {
            let (deadline, oldest_call) = {
                let calls = &self.state.lock().calls;
                (
                    began + timeout + calls.held_up_for,
                    calls.under_way.values().next().copied(),
                )
            };
            if Instant::now() < deadline {
                sleep_until(deadline).await;
            } else if oldest_call.is_some_and(|call_began| call_began < deadline) {
                // Only its end tells whether it was held up.
                sleep(Duration::from_millis(10)).await;
            } else {
                return;
            }
        }
    }
}
