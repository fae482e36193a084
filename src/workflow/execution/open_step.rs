//! A step that has begun: finishing it, and waiting in it for a time.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::nudges::Listening;
use super::steps::invalid;
use super::waits::ParkedStep;
use super::{Execution, StepPlace};
use crate::model::{Awaited, Failure, Json, Payload, Retry, StepKind, StepRecord, Timestamp};
use crate::{StageError, StageResult};

/// A poll's check is cut off at the poll's deadline, but never sooner than this after it began.
const SHORTEST_CHECK: Duration = Duration::from_secs(2);

/// A step that has begun. The stage is not suspended until it ends, waits or is dropped.
pub(crate) struct OpenStep {
    pub(super) execution: Arc<Execution>,
    pub(super) record: StepRecord,
    pub(super) place: StepPlace,
    /// What it waits for, beside its deadline.
    pub(super) awaited: Option<Awaited>,
    /// No earlier execution has reached it.
    pub(super) is_new: bool,
}

impl OpenStep {
    /// Ends the step with what its code gave, and returns that once it is committed.
    ///
    /// A failure that `retry` (by default the stage's policy) allows another attempt after is not
    /// returned: the stage is suspended, and its replay comes to this step again.
    pub async fn finish(
        mut self,
        given: StageResult<Json>,
        retry: Option<Retry>,
    ) -> StageResult<Json> {
        let execution = self.execution.clone();
        let error = match given {
            Ok(result) => {
                self.win_races().await;
                let stored = execution.or_halt(execution.store_value(result)).await;
                execution
                    .commit_step(execution.ended(&self.record, Some(stored.payload.clone()), None))
                    .await;
                return Ok(execution.or_halt(execution.value_of(stored)).await);
            }
            Err(error) => error,
        };

        self.record.failures += 1;
        let policy = retry.unwrap_or(execution.code().retry);
        let pause = error.pause_before_retry(
            &policy,
            self.record.failures as u32,
            execution.services.max_attempts,
        );
        let now = execution.store().now();
        match pause {
            None => Err(self.fail(Some(error.failure)).await),
            Some(_) if self.record.is_overdue(now) => Err(self.fail(None).await),
            Some(pause) => {
                self.record.retry_at = self.before_deadline(Some(now + pause));
                execution.note_step(self.record.clone());
                let wait = ParkedStep {
                    retrying: Some(error.failure),
                    ..self.wait_until(self.record.retry_at)
                };
                execution.park_until_replay(&self.record.name, wait).await
            }
        }
    }

    /// Waits for its deadline, without a slot.
    pub async fn sleep(self) {
        self.note_if_new();
        while !self.record.is_overdue(self.execution.store().now()) {
            self.execution
                .park(
                    &self.record.name,
                    self.first_wait(None),
                    std::future::pending(),
                )
                .await;
        }
        self.end_as_any_replay_would().await;
    }

    /// Its check has found nothing. Has the stage replayed after `pause`, or ends it with a
    /// timeout.
    pub async fn poll_again(mut self, pause: Duration) -> StageError {
        let execution = self.execution.clone();
        // A poll that got an answer starts the count again.
        let had_failures = std::mem::take(&mut self.record.failures) > 0;
        self.record.retry_at = None;
        if self.is_new || had_failures {
            execution.note_step(self.record.clone());
        }
        let now = execution.store().now();
        if self.record.is_overdue(now) {
            return self.fail(None).await;
        }
        execution
            .park_until_replay(&self.record.name, self.first_wait(Some(now + pause)))
            .await
    }

    /// Resolves when a check that begins now has outlasted its poll.
    pub async fn check_is_too_late(&self) {
        match self.record.deadline {
            Some(deadline) => {
                let left = deadline.since(self.execution.store().now());
                self.execution
                    .outlasts(Instant::now(), left.max(SHORTEST_CHECK))
                    .await;
            }
            None => std::future::pending().await,
        }
    }

    /// How an earlier execution ended it. The outer error is the engine's own.
    pub(super) async fn recall(mut self, lacks_result: bool) -> StageResult<StageResult<Json>> {
        let execution = self.execution.clone();
        if lacks_result {
            let read = || {
                execution
                    .store()
                    .step_result(execution.claim.run_id, &self.record)
            };
            self.record.result = execution.persist(read).await?;
        }
        Ok(match self.record.end().expect("it has ended") {
            Err(failure) => {
                execution.state.lock().steps.has_failure = true;
                Err(StageError::final_failure(failure))
            }
            Ok(_) if self.record.kind == StepKind::Signal => {
                let payload = execution.read_signal(&self.record.name, None).await?;
                payload.ok_or_else(|| {
                    invalid(format!(
                        "the signal {} that it took is gone",
                        self.record.name
                    ))
                })
            }
            Ok(result) => Ok(execution.read_payload(result).await?),
        })
    }

    pub(super) fn note_if_new(&self) {
        if self.is_new {
            self.execution.note_step(self.record.clone());
        }
    }

    /// Resolves when what it awaits may have come, unless the stage is suspended first.
    pub(super) async fn park_until_nudged(&self, nudges: &mut Listening<'_>) {
        let wait = ParkedStep {
            awaited: self.awaited.clone(),
            ..self.first_wait(None)
        };
        self.execution
            .park(&self.record.name, wait, nudges.next())
            .await;
    }

    /// Ends it with `error`, or with none as timed out.
    pub(super) async fn fail(&self, error: Option<Failure>) -> StageError {
        self.win_races().await;
        let execution = &self.execution;
        let failure = error.clone().unwrap_or_else(|| self.record.timeout());
        execution
            .commit_step(execution.ended(&self.record, None, error))
            .await;
        execution.state.lock().steps.has_failure = true;
        StageError::final_failure(failure)
    }

    /// Nothing need wait for this record, since a replay without it would come to the same end.
    pub(super) async fn end_as_any_replay_would(&self) {
        self.win_races().await;
        let null = Some(Payload::Inline(Json::null()));
        self.execution
            .note_step(self.execution.ended(&self.record, null, None));
    }

    /// A wait until `wake_at` or the deadline, which is news if the step is.
    fn first_wait(&self, wake_at: Option<Timestamp>) -> ParkedStep {
        ParkedStep {
            is_new: self.is_new,
            ..self.wait_until(self.before_deadline(wake_at))
        }
    }

    fn before_deadline(&self, time: Option<Timestamp>) -> Option<Timestamp> {
        time.into_iter().chain(self.record.deadline).min()
    }

    pub(super) fn wait_until(&self, wake_at: Option<Timestamp>) -> ParkedStep {
        ParkedStep {
            wake_at,
            place: self.place.clone(),
            ..ParkedStep::default()
        }
    }
}

impl Execution {
    /// A step's record, ended now.
    pub(super) fn ended(
        &self,
        record: &StepRecord,
        result: Option<Payload>,
        error: Option<Failure>,
    ) -> StepRecord {
        let now = self.store().now();
        let state = &mut *self.state.lock();
        state.steps.end_replay();
        state.notebook.keep_maybe_repeats();
        StepRecord {
            finished_at: Some(state.steps.stamp(now)),
            failures: if result.is_some() { 0 } else { record.failures },
            retry_at: None,
            result,
            error,
            ..record.clone()
        }
    }
}

impl Drop for OpenStep {
    fn drop(&mut self) {
        self.leave_races();
        self.execution.state.lock().waits.close(&self.record.name);
        self.execution.idle.notify_one();
    }
}
