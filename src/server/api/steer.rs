//! Cancelling, signalling and redriving a run.

use axum::Json;
use axum::extract::State;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::JsonResult;
use super::choice::{KeyScope, RunPath};
use super::extract::{JsonBody, ObjectBody, Path};
use crate::Error;
use crate::model::{RedriveFrom, RunSummary};
use crate::server::ServerState;

/// Whether a request had an effect. A repeat of it has none.
#[derive(Serialize, ToSchema)]
pub(super) struct Accepted {
    accepted: bool,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct CancelRequest {
    /// It becomes the message of the run's error.
    reason: Option<String>,
}

/// Cancel a run
#[utoipa::path(
    post, path = "/v1/runs/{id}/cancel", tag = "runs", params(RunPath, KeyScope),
    request_body = Option<CancelRequest>,
    responses(
        (
            status = 200, description = "`accepted` is false if the run had already ended.",
            body = Accepted,
        ),
    ),
)]
pub(super) async fn cancel_run(
    State(server): State<ServerState>,
    RunPath(id): RunPath,
    ObjectBody(request): ObjectBody<CancelRequest>,
) -> JsonResult<Accepted> {
    Ok(Json(Accepted {
        accepted: server.client.cancel(id, request.reason.as_deref()).await?,
    }))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(super) struct SignalPath {
    /// The signal. For a `signal` stage it is the stage's id.
    name: String,
}

/// Send a run a signal
///
/// The body is its payload. It is kept until a stage awaits it.
#[utoipa::path(
    post, path = "/v1/runs/{id}/signals/{name}", tag = "runs", params(RunPath, KeyScope, SignalPath),
    request_body = Option<serde_json::Value>,
    responses(
        (
            status = 200,
            description = "`accepted` is false if the run already had a signal of this name.",
            body = Accepted,
        ),
    ),
)]
pub(super) async fn signal_run(
    State(server): State<ServerState>,
    RunPath(id): RunPath,
    Path(SignalPath { name }): Path<SignalPath>,
    JsonBody(payload): JsonBody,
) -> JsonResult<Accepted> {
    Ok(Json(Accepted {
        accepted: server.client.signal(id, &name, payload).await?,
    }))
}

/// Where a redrive starts. By default, at the stages that did not complete.
#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct RedriveRequest {
    /// Run every stage again.
    #[serde(default)]
    from_start: bool,
    /// Run this stage again, and all that follows it.
    from_stage: Option<String>,
}

/// Reopen a finished run
#[utoipa::path(
    post, path = "/v1/runs/{id}/redrive", tag = "runs", params(RunPath, KeyScope),
    request_body = Option<RedriveRequest>,
    responses((status = 200, description = "The run, reopened.", body = RunSummary)),
)]
pub(super) async fn redrive_run(
    State(server): State<ServerState>,
    RunPath(id): RunPath,
    ObjectBody(request): ObjectBody<RedriveRequest>,
) -> JsonResult<RunSummary> {
    let from = match (request.from_start, request.from_stage) {
        (false, None) => RedriveFrom::Failure,
        (true, None) => RedriveFrom::Start,
        (false, Some(stage)) => RedriveFrom::Stage(stage),
        (true, Some(_)) => {
            return Err(Error::invalid_input("give fromStart or fromStage, not both").into());
        }
    };
    server.client.redrive(id, from).await?;
    Ok(Json(server.client.status(id).await?.0))
}
