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
    /// Skip its clean-ups and those of its descendants, and abort one that is running.
    #[serde(default)]
    force: bool,
}

/// What came of a cancellation.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct CancelReport {
    /// False if the run had already ended, or without `force` if it was already cleaning up.
    accepted: bool,
    /// The run is still open, because its clean-ups run.
    cleaning_up: bool,
}

/// Cancel a run and its children
///
/// A run with `undo` or `finally` stages stays open until those have run.
#[utoipa::path(
    post, path = "/v1/runs/{id}/cancel", tag = "runs", params(RunPath, KeyScope),
    request_body = Option<CancelRequest>,
    responses((status = 200, description = "What came of it.", body = CancelReport)),
)]
pub(super) async fn cancel_run(
    State(server): State<ServerState>,
    RunPath(id): RunPath,
    ObjectBody(request): ObjectBody<CancelRequest>,
) -> JsonResult<CancelReport> {
    let client = &server.client;
    let done = client
        .cancel_and_report(&[id], request.reason.as_deref(), request.force)
        .await?;
    if done.cancelled == 0 {
        // It may not exist.
        client.status(id).await?;
    }
    Ok(Json(CancelReport {
        accepted: done.cancelled > 0,
        cleaning_up: done.cleaning_up > 0,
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
    /// Run only the clean-ups that failed or were skipped. The run then ends as it did before.
    #[serde(default)]
    cleanup: bool,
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
    let from = match (request.from_start, request.from_stage, request.cleanup) {
        (false, None, false) => RedriveFrom::Failure,
        (true, None, false) => RedriveFrom::Start,
        (false, Some(stage), false) => RedriveFrom::Stage(stage),
        (false, None, true) => RedriveFrom::Cleanup,
        (true, Some(_), _) => {
            return Err(Error::invalid_input("give fromStart or fromStage, not both").into());
        }
        (.., true) => {
            return Err(
                Error::invalid_input("cleanup goes with neither fromStart nor fromStage").into(),
            );
        }
    };
    server.client.redrive(id, from).await?;
    Ok(Json(server.client.status(id).await?.0))
}
