//! A typed stage, and the untyped form in which a host runs it.

use std::{marker::PhantomData, sync::Arc, time::Duration};

use futures::{FutureExt, TryFutureExt, future::BoxFuture};
use schemars::{JsonSchema, schema_for};
use serde::{Serialize, de::DeserializeOwned};

use super::{Context, Poll, StageError, StageResult};
use crate::model::{Failure, Json, Retry, StageKind, StageSpec};

type Body = Arc<dyn Fn(Json, Context) -> BoxFuture<'static, StageResult<Json>> + Send + Sync>;

/// The parts of a stage that are code, and so no part of its workflow's version.
#[derive(Clone)]
pub(crate) struct StageCode {
    pub body: Body,
    pub retry: Retry,
    pub timeout: Option<Duration>,
    pub default_config: Option<serde_json::Value>,
}

impl StageCode {
    /// For a clean-up, whose output nothing reads.
    pub(super) fn without_output(self) -> Self {
        let body = self.body;
        let body: Body =
            Arc::new(move |input, context| body(input, context).map_ok(|_| Json::null()).boxed());
        Self { body, ..self }
    }
}

/// One stage of a workflow: a function from an `I` to an `O`, run at least once and recorded
/// exactly once.
pub struct Stage<I, O> {
    pub(super) untyped: Untyped,
    types: PhantomData<fn(I) -> O>,
}

/// A stage without its types.
pub(crate) struct Untyped {
    pub(super) spec: StageSpec,
    pub(super) code: StageCode,
    pub(super) undo: Option<Box<Untyped>>,
}

impl<I, O> Stage<I, O>
where
    I: DeserializeOwned + JsonSchema + 'static,
    O: Serialize + JsonSchema + 'static,
{
    /// A stage that calls `body` with its input and its [`Context`].
    pub fn new<F>(
        id: impl Into<String>,
        body: impl Fn(I, Context) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = StageResult<O>> + Send + 'static,
    {
        let body: Body = Arc::new(move |input, context| match input.decode() {
            Ok(input) => {
                let encode = |output: O| {
                    Json::encode(&output)
                        .map_err(StageError::unfit(Failure::INVALID_OUTPUT, "the output"))
                };
                body(input, context)
                    .map(move |output| output.and_then(encode))
                    .boxed()
            }
            Err(error) => std::future::ready(Err(StageError::unfit(
                Failure::INVALID_INPUT,
                "the input does not fit",
            )(error)))
            .boxed(),
        });
        let id = id.into();
        let (input, output) = (schema_for!(I).to_value(), schema_for!(O).to_value());
        let untyped = Untyped {
            spec: StageSpec {
                name: id.clone(),
                id,
                kind: StageKind::Code,
                input,
                output,
                config: true.into(),
            },
            code: StageCode {
                body,
                retry: Retry::default(),
                timeout: None,
                default_config: None,
            },
            undo: None,
        };
        Self {
            untyped,
            types: PhantomData,
        }
    }

    /// A stage for work that another system does, such as a batch job. `submit` runs once and
    /// returns a handle. `check` gets that handle at every poll until it returns the output.
    /// Between polls the stage holds no slot.
    pub fn polled<H, S, C>(
        id: impl Into<String>,
        poll: Poll,
        submit: impl Fn(I, Context) -> S + Send + Sync + 'static,
        check: impl Fn(H, Context) -> C + Send + Sync + 'static,
    ) -> Self
    where
        I: Send,
        O: DeserializeOwned + Send,
        H: Serialize + DeserializeOwned + Send,
        S: Future<Output = StageResult<H>> + Send,
        C: Future<Output = StageResult<Option<O>>> + Send,
    {
        let code = Arc::new((submit, check));
        Self::new(id, move |input, context| {
            let code = code.clone();
            async move {
                let handle = context
                    .step("submit", || code.0(input, context.clone()))
                    .await?;
                context
                    .wait_for("check", poll, || code.1(handle, context.clone()))
                    .await
            }
        })
    }
}

#[cfg(feature = "yaml")]
impl Stage<Json, Json> {
    /// Like [`new`](Self::new), but the input and the output are handed over without a copy.
    pub(crate) fn untyped<F>(
        id: impl Into<String>,
        body: impl Fn(Json, Context) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = StageResult<Json>> + Send + 'static,
    {
        let mut stage = Self::new(id, |input, _| std::future::ready(Ok(input)));
        stage.untyped.code.body = Arc::new(move |input, context| body(input, context).boxed());
        stage
    }
}

impl<I, O> Stage<I, O> {
    /// A name for people. The default is the id.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.untyped.spec.name = name.into();
        self
    }

    /// How its failures are retried.
    pub fn retry(mut self, retry: Retry) -> Self {
        self.untyped.code.retry = retry;
        self
    }

    /// How long one execution may take before it is aborted and counted as a failed attempt. Waits
    /// do not count.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.untyped.code.timeout = Some(timeout);
        self
    }

    /// Has `undo` run with this stage's output if the run fails or is cancelled after this stage has
    /// completed. Stages are undone in reverse order, each with its own retries and timeout.
    ///
    /// ```
    /// # use hostpool::{Context, Retry, Stage, StageResult};
    /// # async fn charge(_: u64, _: Context) -> StageResult<String> { Ok(String::new()) }
    /// # async fn refund(_receipt: String, _: Context) -> StageResult<()> { Ok(()) }
    /// let refund = Stage::new("refund", refund).retry(Retry::attempts(20));
    /// let charge = Stage::new("charge", charge).undo(refund);
    /// ```
    pub fn undo<N>(mut self, undo: Stage<O, N>) -> Self {
        self.untyped.undo = Some(Box::new(undo.untyped));
        self
    }

    /// Lets a run give this stage a `C` as its config, which [`Context::config`] returns.
    /// A run may set only some of the fields: the rest are those of `default`.
    pub fn config<C: Serialize + JsonSchema>(mut self, default: C) -> Self {
        self.untyped.spec.config = schema_for!(C).to_value();
        if let Some(schema) = self
            .untyped
            .spec
            .config
            .as_object_mut()
            .filter(|schema| schema.contains_key("properties"))
        {
            schema.remove("required");
            schema.entry("additionalProperties").or_insert(false.into());
        }
        self.untyped.code.default_config = serde_json::to_value(default).ok();
        self
    }

    #[cfg(feature = "yaml")]
    pub(crate) fn kind(mut self, kind: StageKind) -> Self {
        self.untyped.spec.kind = kind;
        self
    }
}

impl<I, O> std::fmt::Debug for Stage<I, O> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Stage")
            .field("id", &self.untyped.spec.id)
            .finish_non_exhaustive()
    }
}
