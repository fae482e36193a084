//! A run's artifacts.

use axum::Json;
use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};

use super::LargeResult;
use super::choice::{KeyScope, RunPath};
use super::extract::{Path, Query};
use crate::client::ArtifactChoice;
use crate::model::{JournalEntry, RunId};
use crate::server::ServerState;
use crate::server::problem::Problem;
use crate::server::turn::Turn;

/// List a run's artifacts
#[utoipa::path(
    get, path = "/v1/runs/{id}/artifacts", tag = "runs", params(RunPath, KeyScope),
    responses((status = 200, description = "Oldest first.", body = Vec<JournalEntry>)),
)]
pub(super) async fn list_artifacts(
    State(server): State<ServerState>,
    RunPath(id): RunPath,
) -> LargeResult<Vec<JournalEntry>> {
    let turn = turn_to_list(&server, id).await?;
    Ok((turn, Json(server.client.artifacts(id).await?)))
}

async fn turn_to_list(server: &ServerState, id: RunId) -> Result<Turn, Problem> {
    let store = &server.client.store;
    let bytes = store
        .journal_bytes(id, &["artifact"], 0, usize::MAX)
        .await?;
    server.turns.take(bytes).await
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(super) struct ArtifactPath {
    /// The artifact's name.
    name: String,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(super) struct ArtifactQuery {
    /// Only one that this stage stored.
    stage: Option<String>,
    /// Only the one with this `id` in the list of artifacts.
    entry: Option<i64>,
}

/// The bytes of a file.
#[derive(ToSchema)]
#[schema(value_type = String, format = Binary)]
#[expect(dead_code, reason = "it exists for the document")]
struct Download(Vec<u8>);

/// Download an artifact
#[utoipa::path(
    get, path = "/v1/runs/{id}/artifacts/{name}", tag = "runs", params(RunPath, KeyScope, ArtifactPath, ArtifactQuery),
    responses((
        status = 200, description = "The latest artifact that matches.",
        body = inline(Download), content_type = "application/octet-stream",
    )),
)]
pub(super) async fn get_artifact(
    State(server): State<ServerState>,
    RunPath(id): RunPath,
    Path(path): Path<ArtifactPath>,
    Query(query): Query<ArtifactQuery>,
) -> Result<impl IntoResponse, Problem> {
    let choice = ArtifactChoice {
        name: &path.name,
        stage_id: query.stage.as_deref(),
        entry_id: query.entry,
    };
    let turn = turn_to_list(&server, id).await?;
    let artifact = server.client.find_artifact(id, choice).await?;
    drop(turn);
    let (_, size) = artifact.entry.as_artifact().unwrap_or_default();
    let turn = server.turns.take(size as usize).await?;
    // Always a download, so that no artifact is ever rendered as a page of this origin. Browsers
    // name it by its path.
    let headers = [
        (header::CONTENT_TYPE, "application/octet-stream"),
        (header::CONTENT_DISPOSITION, "attachment"),
    ];
    Ok((
        turn,
        headers,
        server.client.artifact_content(&artifact).await?,
    ))
}
