//! What a run has recorded: logs, history, stage outputs and artifacts.

use axum::Json;
use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::JsonResult;
use super::extract::{PageSize, Path, Query, page_size};
use super::runs::RunPath;
use crate::Error;
use crate::model::{self, JournalEntry, RunId, Step};
use crate::server::ServerState;
use crate::server::problem::Problem;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(super) struct LogQuery {
    /// The `nextCursor` of the page before.
    cursor: Option<i64>,
    /// At most this many.
    #[param(value_type = Option<u32>, minimum = 1, maximum = 1000, default = 1000)]
    limit: PageSize,
}

/// A page of a run's log lines and progress reports, oldest first.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct LogPage {
    entries: Vec<JournalEntry>,
    /// Gives what follows, now or later. An empty page means that there is no more yet.
    next_cursor: i64,
}

/// Read a run's log
#[utoipa::path(get, path = "/v1/runs/{id}/logs", tag = "runs", params(RunPath, LogQuery), responses(
    (status = 200, description = "A page.", body = LogPage),
))]
pub(super) async fn list_logs(
    State(server): State<ServerState>,
    Path(run): Path<RunPath>,
    Query(query): Query<LogQuery>,
) -> JsonResult<LogPage> {
    let after = query.cursor.unwrap_or_default();
    let entries = server
        .client
        .logs(run.id, after, page_size(query.limit, 1000))
        .await?;
    Ok(Json(LogPage {
        next_cursor: entries.last().map_or(after, |entry| entry.id),
        entries,
    }))
}

/// How a run came to be where it is. Each list is oldest first.
#[derive(Serialize, ToSchema)]
pub(super) struct History {
    /// The attempts that were not their stage's last.
    attempts: Vec<JournalEntry>,
    steps: Vec<Step>,
    annotations: Vec<JournalEntry>,
}

/// Get a run's earlier attempts, durable steps and annotations
#[utoipa::path(get, path = "/v1/runs/{id}/history", tag = "runs", params(RunPath), responses(
    (status = 200, description = "The history.", body = History),
))]
pub(super) async fn get_history(
    State(ServerState { client, .. }): State<ServerState>,
    Path(RunPath { id }): Path<RunPath>,
) -> JsonResult<History> {
    let (attempts, steps, annotations) = tokio::try_join!(
        client.attempts(id),
        client.steps(id),
        client.annotations(id)
    )?;
    Ok(Json(History {
        attempts,
        steps,
        annotations,
    }))
}

/// Get a stage's output
#[utoipa::path(get, path = "/v1/runs/{id}/stages/{stage}/output", tag = "runs",
    params(RunPath, ("stage" = String, Path, description = "The stage's id.")),
    responses((status = 200, description = "The output.", body = serde_json::Value, content_type = "application/json")),
)]
pub(super) async fn get_stage_output(
    State(server): State<ServerState>,
    Path((id, stage)): Path<(RunId, String)>,
) -> JsonResult<model::Json> {
    let output = server.client.stage_output(id, &stage).await?;
    Ok(Json(output.ok_or_else(|| {
        Error::NotFound(crate::Missing::Output {
            run_id: id,
            stage_id: stage,
        })
    })?))
}

/// List a run's artifacts
#[utoipa::path(get, path = "/v1/runs/{id}/artifacts", tag = "runs", params(RunPath), responses(
    (status = 200, description = "The artifacts, oldest first.", body = Vec<JournalEntry>),
))]
pub(super) async fn list_artifacts(
    State(server): State<ServerState>,
    Path(run): Path<RunPath>,
) -> JsonResult<Vec<JournalEntry>> {
    Ok(Json(server.client.artifacts(run.id).await?))
}

/// Download an artifact
#[utoipa::path(get, path = "/v1/runs/{id}/artifacts/{name}", tag = "runs",
    params(RunPath, ("name" = String, Path, description = "The artifact's name.")),
    responses((status = 200, description = "The latest artifact of this name.", content_type = "application/octet-stream")),
)]
pub(super) async fn get_artifact(
    State(server): State<ServerState>,
    Path((id, name)): Path<(RunId, String)>,
) -> Result<impl IntoResponse, Problem> {
    // Always a download, so that no artifact is ever rendered as a page of this origin. Browsers name it by its path.
    let headers = [
        (header::CONTENT_TYPE, "application/octet-stream"),
        (header::CONTENT_DISPOSITION, "attachment"),
    ];
    Ok((headers, server.client.artifact(id, &name).await?))
}
