//! The rest of the protocol: finishing a step that has begun, or waiting in it.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::steps::invalid;
use super::waits::ParkedStep;
use super::{Execution, StepPlace};
use crate::model::{Failure, Json, Level, Payload, Retry, StepKind, StepRecord, Timestamp};
use crate::{StageError, StageResult};

/// A poll's check is cut off at the poll's deadline, but never sooner than this after it began.
const SHORTEST_CHECK: Duration = Duration::from_secs(2);

/// A step that has begun. The stage is not suspended until it ends, waits or is dropped.
pub(crate) struct OpenStep {
    pub(super) execution: Arc<Execution>,
    pub(super) record: StepRecord,
    pub(super) place: StepPlace,
    /// No earlier execution has reached it.
    pub(super) is_new: bool,
}

/// What a step waits for.
pub(crate) enum Until<'a> {
    Deadline,
    /// Its check has found nothing, and is to be made again after this time.
    NextPoll(Duration),
    /// The signal of its name, with a payload that the function accepts.
    Signal(&'a (dyn Fn(&Json) -> Result<(), String> + Sync)),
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
                let stored = execution.or_halt(execution.store_value(result)).await;
                execution
                    .commit_step(self.ended(Some(stored.payload.clone()), None))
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
            None => self.fail(Some(error.failure)).await,
            Some(_) if self.record.is_overdue(now) => self.fail(None).await,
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

    /// Waits without a slot, and ends the step with what came, or with a timeout at its deadline.
    pub async fn wait(mut self, until: Until<'_>) -> StageResult<Json> {
        let execution = self.execution.clone();
        // A poll that got an answer starts the count again.
        let had_failures = std::mem::take(&mut self.record.failures) > 0;
        self.record.retry_at = None;
        if self.is_new || had_failures {
            execution.note_step(self.record.clone());
        }
        let is_overdue = || self.record.is_overdue(execution.store().now());
        let wait = |wake_at| ParkedStep {
            is_new: self.is_new,
            ..self.wait_until(self.before_deadline(wake_at))
        };
        match until {
            Until::Deadline => {
                while !is_overdue() {
                    execution.park(&self.record.name, wait(None)).await;
                }
                self.end_as_any_replay_would();
                Ok(Json::null())
            }
            Until::NextPoll(_) if is_overdue() => self.fail(None).await,
            Until::NextPoll(pause) => {
                let next_poll = execution.store().now() + pause;
                execution
                    .park_until_replay(&self.record.name, wait(Some(next_poll)))
                    .await
            }
            Until::Signal(accepts) => loop {
                let is_last_look = is_overdue() && self.senders_are_refused().await;
                if let Some(payload) = self.acceptable_signal(accepts).await? {
                    self.end_as_any_replay_would();
                    return Ok(payload);
                } else if is_last_look {
                    return self.fail(None).await;
                }
                let parked = ParkedStep {
                    is_signal: true,
                    ..wait(None)
                };
                execution.park(&self.record.name, parked).await;
            },
        }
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
                let payload = execution.read_signal(&self.record.name).await?;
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

    /// Makes sure that senders see the deadline, and that none who came before it is still at work.
    async fn senders_are_refused(&self) -> bool {
        let execution = &self.execution;
        if self.is_new {
            execution.commit_step(self.record.clone()).await;
        }
        let lock = || execution.store().outwait_senders(execution.claim.run_id);
        self.record
            .is_overdue(execution.or_halt(execution.persist(lock)).await)
    }

    /// The signal's payload, if it has come. One that does not fit is dropped, so that another can
    /// be sent.
    async fn acceptable_signal(
        &self,
        accepts: &(dyn Fn(&Json) -> Result<(), String> + Sync),
    ) -> StageResult<Option<Json>> {
        let (execution, name) = (&self.execution, &self.record.name);
        let Some(payload) = execution.or_halt(execution.read_signal(name)).await else {
            return Ok(None);
        };
        let Err(why) = accepts(&payload) else {
            return Ok(Some(payload));
        };
        let wrong = format!("the payload of signal {name} does not fit: {why}");
        let delete = || {
            execution
                .store()
                .drop_signal(execution.claim, name, &payload)
        };
        if !execution.or_halt(execution.persist(delete)).await {
            return Err(StageError::permanent(wrong).code(Failure::INVALID_INPUT));
        }
        execution.log(
            Level::Warn,
            format!("{wrong}; it is dropped, and the wait goes on"),
            true,
        );
        Ok(None)
    }

    /// Ends it with `error`, or with none as timed out.
    async fn fail(&self, error: Option<Failure>) -> StageResult<Json> {
        let failure = error.clone().unwrap_or_else(|| self.record.timeout());
        self.execution.commit_step(self.ended(None, error)).await;
        self.execution.state.lock().steps.has_failure = true;
        Err(StageError::final_failure(failure))
    }

    /// Nothing need wait for this record, since a replay without it would come to the same end.
    fn end_as_any_replay_would(&self) {
        self.execution
            .note_step(self.ended(Some(Payload::Inline(Json::null())), None));
    }

    /// Its record, ended now.
    fn ended(&self, result: Option<Payload>, error: Option<Failure>) -> StepRecord {
        let now = self.execution.store().now();
        let state = &mut *self.execution.state.lock();
        state.steps.end_replay();
        state.notebook.keep_maybe_repeats();
        StepRecord {
            finished_at: Some(state.steps.stamp(now)),
            failures: if result.is_some() {
                0
            } else {
                self.record.failures
            },
            retry_at: None,
            result,
            error,
            ..self.record.clone()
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

impl Drop for OpenStep {
    fn drop(&mut self) {
        self.execution.state.lock().waits.close(&self.record.name);
        self.execution.idle.notify_one();
    }
}
