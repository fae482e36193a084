//! Creating runs: one, many, or one for a message.

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::IntoResponse;
use serde::{Deserialize, Deserializer};
use utoipa::{IntoParams, ToSchema};

use super::created_if;
use super::extract::{ObjectBody, idempotency_key};
use super::messages::MessageHeaders;
use crate::NewRun;
use crate::client::{BoundedList, Created, Sent};
use crate::model::{Json, Labels, Timestamp};
use crate::server::ServerState;
use crate::server::problem::Problem;

/// A batch is answered in full, so it is bounded by more than its bytes.
const BATCH_RUNS: usize = 10_000;

/// Declares a request for runs. They differ only in their inputs, and a flattened struct cannot
/// refuse unknown fields.
macro_rules! request {
    ($(#[$meta:meta])* $name:ident { $($inputs:tt)* }) => {
        $(#[$meta])*
        #[derive(Deserialize, ToSchema)]
        #[serde(rename_all = "camelCase", deny_unknown_fields)]
        pub(super) struct $name {
            /// The workflow.
            #[schema(examples("analyse"))]
            workflow: String,
            $($inputs)*
            /// The stages' config, keyed by stage id.
            #[schema(value_type = Option<Object>)]
            config: Option<Json>,
            /// Labels, over those that the workflow takes from the input.
            #[schema(value_type = Option<std::collections::BTreeMap<String, String>>)]
            labels: Option<Labels>,
            /// A version, in place of the routed one.
            version: Option<String>,
            /// Higher runs first. The default is 5.
            #[serde(default, deserialize_with = "whole")]
            #[schema(minimum = -32768, maximum = 32767)]
            priority: Option<i16>,
            /// Holds the work back until then.
            start_at: Option<Timestamp>,
        }

        impl $name {
            fn complete<I>(&self, runs: NewRun<I>, headers: CreateHeaders<'_>) -> NewRun<I> {
                runs
                    .with(self.config.as_ref(), NewRun::config)
                    .with(self.labels.clone(), NewRun::labels)
                    .with(self.version.as_ref(), NewRun::version)
                    .with(self.priority, NewRun::priority)
                    .with(self.start_at, NewRun::start_at)
                    .with(headers.idempotency_key, NewRun::idempotency_key)
                    .with(headers.traceparent, NewRun::traceparent)
            }
        }
    };
}

request! {
    /// A run to create.
    RunRequest {
        /// Any JSON value that fits the workflow's schema. The default is `{}`.
        #[serde(default, deserialize_with = "given")]
        #[schema(value_type = Value, required = false)]
        #[schema(examples(json!({"text": "to be or not to be"})))]
        input: Option<Json>,
    }
}

request! {
    /// Runs to create, all or none.
    BatchRequest {
        /// An input for each run.
        #[serde(deserialize_with = "one_batch")]
        #[schema(value_type = Vec<Value>, min_items = 1, max_items = 10000)]
        inputs: Vec<Json>,
    }
}

request! {
    /// A message, and the run to create for it if that is missing.
    MessageRequest {
        /// The run's idempotency key.
        #[schema(min_length = 1, max_length = 255)]
        key: String,
        /// The message's channel.
        channel: String,
        /// What the message carries. The default is `null`.
        #[schema(value_type = Value, required = false)]
        payload: Option<Json>,
        /// The run's input. The default is `{}`.
        #[serde(default, deserialize_with = "given")]
        #[schema(value_type = Value, required = false)]
        input: Option<Json>,
    }
}

fn one_batch<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Json>, D::Error> {
    deserializer.deserialize_seq(BoundedList::new(BATCH_RUNS))
}

/// Tells `null` from an input that is left out.
fn given<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Json>, D::Error> {
    Json::deserialize(deserializer).map(Some)
}

/// To JSON Schema, and to languages with one kind of number, `5.0` is an integer.
pub(super) fn whole<'de, D, T>(deserializer: D) -> Result<Option<T>, D::Error>
where
    D: Deserializer<'de>,
    T: TryFrom<i64>,
{
    let exact = |number: f64| {
        T::try_from(number as i64)
            .ok()
            .filter(|_| number.fract() == 0.0)
    };
    let wrong = || serde::de::Error::custom("must be a whole number within its range");
    Option::deserialize(deserializer)?
        .map(|number| exact(number).ok_or_else(wrong))
        .transpose()
}

#[derive(IntoParams)]
#[into_params(parameter_in = Header)]
struct CreateHeaders<'a> {
    /// Makes a repeat of the request give the same run. In a batch, input `n` (from 1) has the key
    /// `<key>/<n>`.
    #[param(
        rename = "Idempotency-Key",
        nullable = false,
        min_length = 1,
        max_length = 255
    )]
    idempotency_key: Option<&'a str>,
    /// The W3C trace context that the stages continue. One that is not well formed is ignored.
    #[param(nullable = false)]
    traceparent: Option<&'a str>,
}

impl<'a> CreateHeaders<'a> {
    fn read(headers: &'a HeaderMap) -> Result<Self, Problem> {
        Ok(Self {
            idempotency_key: idempotency_key(headers)?,
            traceparent: crate::server::request::header_text(headers, "traceparent"),
        })
    }
}

/// Create a run
#[utoipa::path(
    post, path = "/v1/runs", tag = "runs", params(CreateHeaders), request_body = RunRequest,
    responses(
        (
            status = 201, description = "The run was created.", body = Created,
            headers(("Location" = String, description = "The run's path.")),
        ),
        (status = 200, description = "The idempotency key already had this run.", body = Created),
    ),
)]
pub(super) async fn create_run(
    State(server): State<ServerState>,
    headers: HeaderMap,
    ObjectBody(mut request): ObjectBody<RunRequest>,
) -> Result<impl IntoResponse, Problem> {
    let input = request.input.take().unwrap_or_else(|| Json::trusted("{}"));
    let run = NewRun::new(&request.workflow, input);
    let run = request.complete(run, CreateHeaders::read(&headers)?);
    let created = server.client.create(run).await?;
    Ok((
        created_if(created.is_new),
        [(header::LOCATION, format!("/v1/runs/{}", created.run_id))],
        axum::Json(created),
    ))
}

/// Create many runs, all or none
#[utoipa::path(
    post, path = "/v1/batches", tag = "runs", params(CreateHeaders), request_body = BatchRequest,
    responses(
        (status = 201, description = "A run for each input, in order.", body = Vec<Created>),
        (
            status = 200, description = "The idempotency key already had all these runs.",
            body = Vec<Created>,
        ),
    ),
)]
pub(super) async fn create_batch(
    State(server): State<ServerState>,
    headers: HeaderMap,
    ObjectBody(request): ObjectBody<BatchRequest>,
) -> Result<impl IntoResponse, Problem> {
    if request.inputs.is_empty() {
        return Err(Problem::malformed(format!(
            "a batch has 1 to {BATCH_RUNS} inputs"
        )));
    }
    let runs = NewRun::batch(&request.workflow, request.inputs.iter().cloned());
    let runs = request.complete(runs, CreateHeaders::read(&headers)?);
    let created = server.client.create_batch(runs, |_| ()).await?;
    Ok((
        created_if(created.iter().any(|run| run.is_new)),
        axum::Json(created),
    ))
}

/// Send a message, and create its run if that is missing
///
/// The run is the one of `workflow` that has `key`. If it exists, what the request says about a new
/// run is not used. A new run continues a `traceparent` header.
#[utoipa::path(
    post, path = "/v1/messages", tag = "runs", params(MessageHeaders), request_body = MessageRequest,
    responses(
        (status = 201, description = "The run has the message.", body = Sent),
        (status = 200, description = "The idempotency key already had this message.", body = Sent),
    ),
)]
pub(super) async fn send_or_create(
    State(server): State<ServerState>,
    headers: HeaderMap,
    ObjectBody(mut request): ObjectBody<MessageRequest>,
) -> Result<(StatusCode, axum::Json<Sent>), Problem> {
    let message = MessageHeaders::read(&headers)?.message(&request.channel, request.payload.take());
    let input = request.input.take().unwrap_or_else(|| Json::trusted("{}"));
    let for_run = CreateHeaders {
        idempotency_key: Some(&request.key),
        ..CreateHeaders::read(&headers)?
    };
    let run = request.complete(NewRun::new(&request.workflow, input), for_run);
    let sent = server.client.send_or_create(run, message).await?;
    Ok((created_if(sent.is_new), axum::Json(sent)))
}
