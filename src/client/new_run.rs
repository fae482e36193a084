//! What a run is created from.

use std::marker::PhantomData;

use chrono::Datelike;
use serde::Serialize;

use crate::model::{Definition, Json, Labels, Timestamp, check_labels, limits};
use crate::{Error, Result};

/// A run to create, or many that differ only in their inputs.
///
/// ```no_run
/// # use hostpool::{Client, Json, Result};
/// # async fn example(client: Client, inputs: Vec<Json>) -> Result<()> {
/// use hostpool::NewRun;
///
/// client.create(NewRun::new("words", "to be").priority(9)).await?;
/// client.create_batch(NewRun::batch("words", inputs).priority(1), |_| ()).await?;
/// # Ok(()) }
/// ```
///
/// A batch is a type of its own, so it cannot be given where one run is expected:
///
/// ```compile_fail,E0308
/// # async fn example(client: hostpool::Client, inputs: Vec<hostpool::Json>) {
/// client.create(hostpool::NewRun::batch("words", inputs)).await;
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct NewRun<Inputs = OneInput> {
    pub(super) request: RunsRequest,
    inputs: PhantomData<Inputs>,
}

/// Marks the [`NewRun`] that [`NewRun::new`] makes.
#[derive(Clone, Copy, Debug)]
pub enum OneInput {}

/// Marks the [`NewRun`] that [`NewRun::batch`] makes.
#[derive(Clone, Copy, Debug)]
pub enum ManyInputs {}

impl NewRun {
    /// A run of `workflow` on `input`.
    pub fn new(workflow: impl Into<String>, input: impl Serialize) -> Self {
        let mut run = Self::of(workflow.into(), false);
        match Json::encode(&input) {
            Ok(input) => run.request.inputs.push(input),
            Err(error) => run.request.mistake = Some(format!("the input: {error}")),
        }
        run
    }
}

impl NewRun<ManyInputs> {
    /// A run for each of `inputs`, for [`Client::create_batch`](super::Client::create_batch).
    pub fn batch(workflow: impl Into<String>, inputs: impl IntoIterator<Item = Json>) -> Self {
        let mut runs = Self::of(workflow.into(), true);
        runs.request.inputs.extend(inputs);
        runs
    }
}

impl<Inputs> NewRun<Inputs> {
    fn of(workflow: String, is_batch: bool) -> Self {
        let request = RunsRequest {
            workflow,
            is_batch,
            priority: 5,
            ..RunsRequest::default()
        };
        Self {
            request,
            inputs: PhantomData,
        }
    }

    /// Makes a repeat of the call give the same run. In a batch, input `n` (from 1) has the key
    /// `<key>/<n>`.
    pub fn idempotency_key(mut self, key: impl Into<String>) -> Self {
        self.request.idempotency_key = Some(key.into());
        self
    }

    /// The stages' config, as an object keyed by stage id.
    pub fn config(mut self, config: impl Serialize) -> Self {
        match Json::encode(&config) {
            Ok(config) => self.request.config = Some(config),
            Err(error) => self.request.mistake = Some(format!("the config: {error}")),
        }
        self
    }

    /// Gives it a label, in place of any that its workflow takes from the input under that name.
    pub fn label(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.request.labels.insert(name.into(), value.into());
        self
    }

    /// Gives it each of these [labels](Self::label).
    pub fn labels(mut self, labels: impl IntoIterator<Item = (String, String)>) -> Self {
        self.request.labels.extend(labels);
        self
    }

    /// Pins it to this version instead of the routed one.
    pub fn version(mut self, version: impl Into<String>) -> Self {
        self.request.version = Some(version.into());
        self
    }

    /// Higher runs first. The default is 5.
    pub fn priority(mut self, priority: i16) -> Self {
        self.request.priority = priority;
        self
    }

    /// Holds it back until then.
    pub fn start_at(mut self, time: Timestamp) -> Self {
        self.request.start_at = Some(time);
        self
    }

    /// The W3C trace context that its stages continue. One that is not well formed is ignored, as
    /// that standard asks.
    pub fn traceparent(mut self, traceparent: impl Into<String>) -> Self {
        let text = traceparent.into();
        let is_well_formed = text.len() == 55
            && text
                .bytes()
                .all(|byte| byte == b'-' || byte.is_ascii_hexdigit());
        self.request.traceparent = is_well_formed.then_some(text);
        self
    }

    /// Applies one of the methods above, if there is a value for it.
    #[cfg(feature = "cli")]
    pub(crate) fn with<T>(self, value: Option<T>, method: impl FnOnce(Self, T) -> Self) -> Self {
        match value {
            Some(value) => method(self, value),
            None => self,
        }
    }
}

/// What a [`NewRun`] of either type holds.
#[derive(Clone, Debug, Default)]
pub(super) struct RunsRequest {
    pub workflow: String,
    pub inputs: Vec<Json>,
    pub config: Option<Json>,
    pub version: Option<String>,
    pub labels: Labels,
    pub priority: i16,
    pub start_at: Option<Timestamp>,
    pub traceparent: Option<String>,
    pub idempotency_key: Option<String>,
    is_batch: bool,
    /// An error waits here, so that the methods can be chained.
    mistake: Option<String>,
}

impl RunsRequest {
    /// Checks all that does not depend on the workflow.
    pub fn check_limits(&self) -> Result<()> {
        if let Some(mistake) = &self.mistake {
            return Err(Error::invalid_input(mistake.as_str()));
        }
        if let Some(key) = &self.idempotency_key
            && !(1..=limits::KEY_BYTES).contains(&key.len())
        {
            return Err(Error::invalid_input(format!(
                "an idempotency key is 1 to {} bytes long",
                limits::KEY_BYTES
            )));
        }
        if let Some(config) = &self.config
            && config.as_str().len() > limits::CONFIG_BYTES
        {
            return Err(Error::invalid_input(limits::too_large(
                "the config",
                limits::CONFIG_BYTES,
            )));
        }
        if let Some(time) = self.start_at
            && !(1..=9999).contains(&time.0.year())
        {
            return Err(Error::invalid_input(
                "a start time must be in the years 1 to 9999, in UTC",
            ));
        }
        check_labels(&self.labels).map_err(Error::invalid_input)
    }

    /// Checks the inputs and the config against a version's schemas.
    pub fn check_fit(&self, definition: &Definition) -> Result<()> {
        for (input, number) in self.inputs.iter().zip(1..) {
            if let Err(why) = definition.check_input(input) {
                let why = if self.is_batch {
                    format!("input {number}: {why}")
                } else {
                    why
                };
                return Err(Error::invalid_input(why));
            }
        }
        match &self.config {
            Some(config) => definition
                .check_config(config)
                .map_err(Error::invalid_input),
            None => Ok(()),
        }
    }

    /// Each input, with its idempotency key.
    pub fn keyed_inputs(&self) -> Vec<(Json, Option<String>)> {
        let key = |number: usize| match &self.idempotency_key {
            Some(key) if self.is_batch => Some(format!("{key}/{number}")),
            key => key.clone(),
        };
        self.inputs.iter().cloned().zip((1..).map(key)).collect()
    }
}
