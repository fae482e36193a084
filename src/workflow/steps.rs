//! Durable steps, as Rust stages call them. Each only turns types into the protocol's JSON and
//! back.

use std::time::Duration;

use serde::{Serialize, de::DeserializeOwned};

use super::execution::{Begun, StepPlace, StepRequest, invalid};
use super::{Context, StageError, StageResult};
use crate::model::{Failure, Json, Retry, StepKind};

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

tokio::task_local! {
    pub(super) static PLACE: StepPlace;
}

/// Whether the caller is in the body of a step, or the check of a wait.
pub(super) fn is_in_step() -> bool {
    PLACE.try_with(StepPlace::is_in_step).unwrap_or(false)
}

fn place() -> StepPlace {
    PLACE.try_with(StepPlace::clone).unwrap_or_default()
}

impl Context {
    /// Runs `body` and remembers how it ended, so that later executions of the stage skip it.
    ///
    /// A failure is retried by the stage's policy before this returns. The last failure is
    /// remembered like a result, so a stage can handle it. A crash between the work and its record
    /// repeats the work, so give other systems an [`idempotency_key`](Self::idempotency_key). Every
    /// step of a stage needs a name of its own.
    ///
    /// ```
    /// # use hostpool::{Context, StageError, StageResult};
    /// # async fn ship(key: String) -> StageResult<String> { Ok(key) }
    /// # async fn refund(key: String) -> StageResult<()> { Ok(()) }
    /// async fn fulfil(context: Context) -> StageResult<String> {
    ///     let shipped = context.step("ship", || ship(context.idempotency_key("ship"))).await;
    ///     if shipped.is_err() {
    ///         context.step("refund", || refund(context.idempotency_key("refund"))).await?;
    ///     }
    ///     shipped
    /// }
    /// ```
    pub async fn step<T, F>(&self, name: &str, body: impl FnOnce() -> F) -> StageResult<T>
    where
        T: Serialize + DeserializeOwned,
        F: Future<Output = StageResult<T>>,
    {
        self.run_step(name, None, body).await
    }

    /// Like [`step`](Self::step), with a retry policy of its own.
    pub async fn step_with<T, F>(
        &self,
        name: &str,
        retry: Retry,
        body: impl FnOnce() -> F,
    ) -> StageResult<T>
    where
        T: Serialize + DeserializeOwned,
        F: Future<Output = StageResult<T>>,
    {
        retry
            .check()
            .map_err(|wrong| invalid(format!("step {name}: {wrong}")))?;
        self.run_step(name, Some(retry), body).await
    }

    async fn run_step<T, F>(
        &self,
        name: &str,
        retry: Option<Retry>,
        body: impl FnOnce() -> F,
    ) -> StageResult<T>
    where
        T: Serialize + DeserializeOwned,
        F: Future<Output = StageResult<T>>,
    {
        // Even the first execution gets the result as it was stored, and so sees what a replay
        // will.
        let step = async {
            match self.begin(name, StepKind::Run, None).await? {
                Begun::Ended(result) => result,
                Begun::Open(step) => {
                    let body = PLACE.scope(place().inside(name), body());
                    let given = body.await.and_then(|result| encode(name, result));
                    step.finish(given, retry).await
                }
            }
        };
        decode(name, &self.0.attend(name, step).await?)
    }

    /// Waits for `duration` from when this step was first reached, without holding a slot.
    pub async fn sleep(&self, name: &str, duration: Duration) -> StageResult<()> {
        match self.begin(name, StepKind::Sleep, Some(duration)).await? {
            Begun::Ended(result) => result.map(drop),
            Begun::Open(step) => {
                self.0.attend(name, step.sleep()).await;
                Ok(())
            }
        }
    }

    /// Calls `check` at each poll until it returns a value, which is remembered. Between polls the
    /// stage holds no slot.
    ///
    /// A failure of `check` is retried by the stage's policy, whose count starts again after each
    /// poll that gets an answer. Past the poll's timeout the error
    /// [`is_timeout`](StageError::is_timeout).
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
        let check = || async { check().await?.map(|value| encode(name, value)).transpose() };
        decode(name, &self.wait_for_json(name, poll, check).await?)
    }

    pub(crate) async fn wait_for_json<F>(
        &self,
        name: &str,
        poll: Poll,
        check: impl FnOnce() -> F,
    ) -> StageResult<Json>
    where
        F: Future<Output = StageResult<Option<Json>>>,
    {
        self.0
            .attend(name, async {
                let step = match self.begin(name, StepKind::Wait, poll.timeout).await? {
                    Begun::Ended(result) => return result,
                    Begun::Open(step) => step,
                };
                let found = tokio::select! {
                    biased;
                    found = PLACE.scope(place().inside(name), check()) => found,
                    () = step.check_is_too_late() => Ok(None),
                };
                match found.transpose() {
                    Some(given) => step.finish(given, None).await,
                    None => {
                        let pause = poll.every.unwrap_or(self.0.services.suspend_fallback);
                        Err(step.poll_again(pause).await)
                    }
                }
            })
            .await
    }

    /// Waits for the run's signal `name` and returns its payload, without holding a slot.
    ///
    /// One that was sent early counts. One whose payload is no `T` is dropped with a line in the
    /// log, and the wait goes on. Past `timeout` senders are refused, and the error
    /// [`is_timeout`](StageError::is_timeout).
    pub async fn signal<T: DeserializeOwned>(
        &self,
        name: &str,
        timeout: impl Into<Option<Duration>>,
    ) -> StageResult<T> {
        let timeout = timeout.into();
        let step = async {
            match self.begin(name, StepKind::Signal, timeout).await? {
                Begun::Ended(payload) => payload,
                Begun::Open(step) => step.signal(&fits::<T>).await,
            }
        };
        let payload = self.0.attend(name, step).await?;
        let what = format!("the payload of signal {name} does not fit");
        payload
            .decode()
            .map_err(StageError::unfit(Failure::INVALID_INPUT, &what))
    }

    /// Waits for the next message on `channel` and returns its payload, without holding a slot.
    ///
    /// Messages are taken in the order of their sending, each by one step. One that is no `T` is
    /// dropped with a line in the log. Past `timeout` the error [`is_timeout`](StageError::is_timeout),
    /// and what comes later is left for the next `receive`.
    ///
    /// ```
    /// # use hostpool::{Context, StageResult};
    /// async fn collect(context: Context) -> StageResult<Vec<String>> {
    ///     let mut notes = vec![];
    ///     for index in 0..3 {
    ///         notes.push(context.receive(&format!("note-{index}"), "notes", None).await?);
    ///     }
    ///     Ok(notes)
    /// }
    /// ```
    pub async fn receive<T: DeserializeOwned>(
        &self,
        name: &str,
        channel: &str,
        timeout: impl Into<Option<Duration>>,
    ) -> StageResult<T> {
        let request = StepRequest {
            name,
            kind: StepKind::Receive,
            lasts: timeout.into(),
            channel: Some(channel),
            place: place(),
        };
        let step = async {
            match self.0.begin(request).await? {
                Begun::Ended(payload) => payload,
                Begun::Open(step) => step.receive(channel, &fits::<T>).await,
            }
        };
        decode(name, &self.0.attend(name, step).await?)
    }

    pub(super) async fn begin(
        &self,
        name: &str,
        kind: StepKind,
        lasts: Option<Duration>,
    ) -> StageResult<Begun> {
        self.0
            .begin(StepRequest {
                name,
                kind,
                lasts,
                channel: None,
                place: place(),
            })
            .await
    }
}

fn fits<T: DeserializeOwned>(payload: &Json) -> Result<(), String> {
    payload
        .decode::<T>()
        .map(drop)
        .map_err(|error| error.to_string())
}

fn encode(name: &str, result: impl Serialize) -> StageResult<Json> {
    Json::encode(&result).map_err(|error| invalid(format!("the result of step {name}: {error}")))
}

pub(super) fn decode<T: DeserializeOwned>(name: &str, result: &Json) -> StageResult<T> {
    result.decode().map_err(|error| {
        invalid(format!(
            "the recorded result of step {name} does not fit: {error}"
        ))
    })
}
