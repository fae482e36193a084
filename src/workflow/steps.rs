//! Durable steps. A stage runs again from the top after every wait or retry, and its finished steps answer from memory.

use std::time::Duration;

use serde::{Serialize, de::DeserializeOwned};
use tokio::sync::oneshot;

use super::execution::{Wait, claim_lost};
use super::{Context, StageError, StageResult};
use crate::model::job::StepRecord;
use crate::model::{Failure, Json, Payload, Span, StepKind, check_name, limits};

/// How a wait is polled. By default it is at the host's `suspendFallback`, and without end.
#[derive(Clone, Copy, Debug, Default)]
pub struct Poll {
    pub(crate) every: Option<Duration>,
    pub(crate) timeout: Option<Duration>,
}

impl Poll {
    /// Polls at once, and then at this interval.
    pub fn every(interval: Duration) -> Self {
        Self {
            every: Some(interval),
            timeout: None,
        }
    }

    /// Gives up this long after the first poll.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self {
            timeout: Some(timeout),
            ..self
        }
    }
}

/// A step's record, and whether this execution is the first to reach it.
struct Begun {
    record: StepRecord,
    is_new: bool,
}

tokio::task_local! {
    static INSIDE_A_STEP: ();
}

fn invalid(message: String) -> StageError {
    StageError::permanent(message).code(Failure::INVALID_STEP)
}

impl Context {
    /// Runs `body` and remembers its result, so that later executions of the stage skip it.
    ///
    /// An error is not remembered. A crash between the work and its record repeats the work, so give other systems an
    /// [`idempotency_key`](Self::idempotency_key). Every step of a stage needs a name of its own.
    pub async fn step<T, F>(&self, name: &str, body: impl FnOnce() -> F) -> StageResult<T>
    where
        T: Serialize + DeserializeOwned,
        F: Future<Output = StageResult<T>>,
    {
        let _busy = self.0.busy();
        let Begun { record, .. } = self.begin(name, StepKind::Run, None)?;
        if record.finished_at.is_some() {
            return self.recall(&record).await;
        }
        let result = encode(name, INSIDE_A_STEP.scope((), body()).await?)?;
        self.remember(record, result).await
    }

    /// Waits for `duration` from when this step was first reached, without holding a slot.
    pub async fn sleep(&self, name: &str, duration: Duration) -> StageResult<()> {
        let step = self.begin(name, StepKind::Sleep, Some(duration))?;
        if step.record.finished_at.is_none() {
            if !self.is_overdue(&step.record) {
                return self.park(step, None).await;
            }
            self.finish_lazily(step.record);
        }
        Ok(())
    }

    /// Calls `check` at each poll until it returns a value, which is remembered. Between polls the stage holds no slot.
    /// Past the poll's timeout the error [`is_timeout`](StageError::is_timeout).
    pub async fn wait_for<T, F>(
        &self,
        name: &str,
        poll: Poll,
        check: impl FnOnce() -> F,
    ) -> StageResult<T>
    where
        T: Serialize + DeserializeOwned,
        F: Future<Output = StageResult<Option<T>>>,
    {
        let busy = self.0.busy();
        let step = self.begin(name, StepKind::Wait, poll.timeout)?;
        if step.record.finished_at.is_some() {
            return self.recall(&step.record).await;
        }
        let ready = INSIDE_A_STEP
            .scope((), check())
            .await?
            .map(|value| encode(name, value))
            .transpose()?;
        match ready {
            Some(value) => self.remember(step.record, value).await,
            None if self.is_overdue(&step.record) => self.give_up(step.record).await,
            None => {
                drop(busy);
                self.park(step, Some(poll.every.unwrap_or(self.0.suspend_fallback)))
                    .await
            }
        }
    }

    /// Waits for the run's signal `name` and returns its payload, without holding a slot. One that was sent early counts.
    /// Past `timeout` the error [`is_timeout`](StageError::is_timeout).
    pub async fn signal<T: DeserializeOwned>(
        &self,
        name: &str,
        timeout: impl Into<Option<Duration>>,
    ) -> StageResult<T> {
        check_name("a signal's name", name).map_err(invalid)?;
        let step = self.begin(name, StepKind::Signal, timeout.into())?;
        if step.record.finished_at.is_some() && step.record.result.is_none() {
            return Err(timed_out(&step.record));
        }
        match self
            .0
            .persist(|| self.0.client.store.signal_payload(self.run_id(), name))
            .await?
        {
            Some(payload) => {
                if step.record.finished_at.is_none() {
                    self.finish_lazily(step.record);
                }
                payload.decode().map_err(StageError::misfit(
                    Failure::INVALID_INPUT,
                    &format!("the payload of signal {name} does not fit"),
                ))
            }
            None if self.is_overdue(&step.record) => self.give_up(step.record).await,
            None => self.park(step, None).await,
        }
    }

    fn begin(&self, name: &str, kind: StepKind, lasts: Option<Duration>) -> StageResult<Begun> {
        if name.is_empty() || name.len() > limits::NAME_BYTES || name.contains('\0') {
            return Err(invalid(format!(
                "a step's name must be 1 to {} bytes long, without a NUL",
                limits::NAME_BYTES
            )));
        }
        // The stage could never suspend, since it waits for running steps to end first.
        if kind != StepKind::Run && INSIDE_A_STEP.try_with(|()| ()).is_ok() {
            return Err(invalid(format!(
                "the wait {name} is inside another step; move it out of that"
            )));
        }
        let mut state = self.0.state.lock();
        if !state.step_names.insert(name.into()) {
            return Err(invalid(format!(
                "two steps are named {name}; in a loop, put the index in the name"
            )));
        } else if state.step_names.len() > limits::STEPS {
            return Err(invalid(format!(
                "a stage may have at most {} steps",
                limits::STEPS
            )));
        }
        match state.recorded.remove(name) {
            Some(record) if record.kind == kind => Ok(Begun {
                record,
                is_new: false,
            }),
            Some(record) => Err(invalid(format!(
                "step {name} was recorded as a {} step, and is now a {kind} step",
                record.kind
            ))),
            None => {
                let (position, started_at) = (self.0.position as i32, self.0.client.store.now());
                let deadline = lasts.map(|lasts| started_at + lasts);
                Ok(Begun {
                    record: StepRecord {
                        position,
                        name: name.into(),
                        kind,
                        started_at,
                        deadline,
                        finished_at: None,
                        result: None,
                    },
                    is_new: true,
                })
            }
        }
    }

    fn is_overdue(&self, record: &StepRecord) -> bool {
        record
            .deadline
            .is_some_and(|deadline| deadline <= self.0.client.store.now())
    }

    /// Suspends the stage until the step's deadline, or its next poll if that is sooner.
    async fn park<T>(&self, Begun { record, is_new }: Begun, next_poll: Option<Duration>) -> T {
        let next_poll = next_poll.map(|every| self.0.client.store.now() + every);
        let wait = Wait {
            wake_at: record.deadline.into_iter().chain(next_poll).min(),
            is_signal: record.kind == StepKind::Signal,
            is_new,
        };
        let name = record.name.clone();
        if is_new {
            self.0.state.lock().notes.steps.push(record);
        }
        self.0.park(&name, wait).await
    }

    async fn recall<T: DeserializeOwned>(&self, record: &StepRecord) -> StageResult<T> {
        let result = record.result.as_ref().ok_or_else(|| timed_out(record))?;
        decode(
            &record.name,
            &self
                .0
                .persist(|| self.0.client.blobs.resolve(result))
                .await?,
        )
    }

    /// Returns the result as it was stored, so that the first execution sees exactly what later ones will.
    async fn remember<T: DeserializeOwned>(
        &self,
        record: StepRecord,
        result: Json,
    ) -> StageResult<T> {
        let name = record.name.clone();
        self.finish(record, Some(self.0.spill(&result).await?))
            .await?;
        decode(&name, &result)
    }

    async fn give_up<T>(&self, record: StepRecord) -> StageResult<T> {
        let error = timed_out(&record);
        self.finish(record, None).await?;
        Err(error)
    }

    /// Records the step's end, and waits until that is committed.
    async fn finish(&self, record: StepRecord, result: Option<Payload>) -> StageResult<()> {
        let _busy = self.0.busy();
        let (written, on_written) = oneshot::channel();
        {
            let mut state = self.0.state.lock();
            state.notes.steps.push(StepRecord {
                finished_at: Some(self.0.client.store.now()),
                result,
                ..record
            });
            state.on_written.push(written);
        }
        self.0.urgent.notify_one();
        self.0
            .ended
            .run_until_cancelled(on_written)
            .await
            .and_then(Result::ok)
            .ok_or_else(claim_lost)
    }

    /// Records the step's end with the next write. That will do when a later execution would come to the same end anyway.
    fn finish_lazily(&self, record: StepRecord) {
        let (finished_at, result) = (
            Some(self.0.client.store.now()),
            Some(Payload::Inline(Json::null())),
        );
        self.0.state.lock().notes.steps.push(StepRecord {
            finished_at,
            result,
            ..record
        });
    }
}

fn encode(name: &str, result: impl Serialize) -> StageResult<Json> {
    Json::encode(&result).map_err(|error| invalid(format!("the result of step {name}: {error}")))
}

fn decode<T: DeserializeOwned>(name: &str, result: &Json) -> StageResult<T> {
    result.decode().map_err(|error| {
        invalid(format!(
            "the recorded result of step {name} does not fit: {error}"
        ))
    })
}

fn timed_out(record: &StepRecord) -> StageError {
    let waited = Span(record.deadline.unwrap_or_default().since(record.started_at));
    let what = if record.kind == StepKind::Signal {
        "no signal came for"
    } else {
        "nothing was ready for"
    };
    StageError::permanent(format_args!("{what} {} within {waited}", record.name))
        .code(Failure::TIMEOUT)
}
