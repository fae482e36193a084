//! What a run has recorded: logs, history and stage outputs.

use axum::Json;
use axum::extract::State;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::LargeResult;
use super::choice::{KeyScope, RunPath};
use super::extract::{PageSize, Path, Query, page_size};
use crate::client::LOG_KINDS;
use crate::model::{self, JournalEntry, Step};
use crate::server::ServerState;
use crate::{Error, Missing};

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
#[utoipa::path(
    get, path = "/v1/runs/{id}/logs", tag = "runs", params(RunPath, KeyScope, LogQuery),
    responses((status = 200, description = "A page.", body = LogPage)),
)]
pub(super) async fn list_logs(
    State(server): State<ServerState>,
    RunPath(id): RunPath,
    Query(query): Query<LogQuery>,
) -> LargeResult<LogPage> {
    let after = query.cursor.unwrap_or_default();
    let limit = page_size(query.limit, 1000);
    let client = &server.client;
    let bytes = client.store.journal_bytes(id, LOG_KINDS, after, limit);
    let turn = server.turns.take(bytes.await?).await?;
    let entries = client.logs(id, after, limit).await?;
    let next_cursor = entries.last().map_or(after, |entry| entry.id);
    Ok((
        turn,
        Json(LogPage {
            entries,
            next_cursor,
        }),
    ))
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
#[utoipa::path(
    get, path = "/v1/runs/{id}/history", tag = "runs", params(RunPath, KeyScope),
    responses((status = 200, description = "The history.", body = History)),
)]
pub(super) async fn get_history(
    State(server): State<ServerState>,
    RunPath(id): RunPath,
) -> LargeResult<History> {
    let client = &server.client;
    let turn = server.turns.take(client.history_bytes(id).await?).await?;
    let (attempts, steps, annotations) = tokio::try_join!(
        client.attempts(id),
        client.steps(id),
        client.annotations(id)
    )?;
    let history = History {
        attempts,
        steps,
        annotations,
    };
    Ok((turn, Json(history)))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(super) struct StagePath {
    /// The stage's id.
    stage: String,
}

/// Get a stage's output
#[utoipa::path(
    get, path = "/v1/runs/{id}/stages/{stage}/output", tag = "runs", params(RunPath, KeyScope, StagePath),
    responses((status = 200, description = "The output.", body = serde_json::Value)),
)]
pub(super) async fn get_stage_output(
    State(server): State<ServerState>,
    RunPath(id): RunPath,
    Path(StagePath { stage }): Path<StagePath>,
) -> LargeResult<model::Json> {
    let sizes = server.client.store.run_sizes(id).await?;
    let turn = server.turns.take(sizes.largest_output).await?;
    match server.client.stage_output(id, &stage).await? {
        Some(output) => Ok((turn, Json(output))),
        None => Err(Error::from(Missing::Output {
            run_id: id,
            stage_id: stage,
        })
        .into()),
    }
}
