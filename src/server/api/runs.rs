//! Reading runs.

use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::Response;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::LargeResult;
use super::choice::{KeyScope, PageQuery, RunPath, RunQuery};
use super::extract::{Query, Within, page_size};
use super::whole_run::read_run;
use crate::client::{RunFilter, SearchTerms};
use crate::model::{Run, RunId, RunSummary};
use crate::server::ServerState;
use crate::server::problem::Problem;

/// A page of runs, newest first.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct RunPage {
    runs: Vec<RunSummary>,
    /// Gives the next page. It is null on the last.
    next_cursor: Option<RunId>,
}

/// List runs
#[utoipa::path(
    get, path = "/v1/runs", tag = "runs", params(SearchTerms, PageQuery),
    responses((status = 200, description = "A page.", body = RunPage)),
)]
pub(super) async fn list_runs(
    State(server): State<ServerState>,
    RunQuery(terms, page): RunQuery,
) -> LargeResult<RunPage> {
    let client = &server.client;
    let limit = page_size(page.limit, RunFilter::default().limit);
    let search = client.search_for(&terms, &[]).await?;
    let (ids, next_cursor) = client.page(&search, page.cursor, limit).await?;
    let turn = server.turns.take_for_rows(ids.len()).await?;
    let runs = client.summaries(&ids).await?;
    Ok((turn, Json(RunPage { runs, next_cursor })))
}

/// Get a run
#[utoipa::path(
    get, path = "/v1/runs/{id}", tag = "runs", params(RunPath, KeyScope),
    responses((status = 200, description = "The run.", body = Run)),
)]
pub(super) async fn get_run(
    State(server): State<ServerState>,
    RunPath(id): RunPath,
) -> Result<Response, Problem> {
    read_run(&server, id).await
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(super) struct WaitQuery {
    /// The most seconds to wait.
    #[param(value_type = Option<u32>, minimum = 0, maximum = 300, default = 30)]
    timeout: Option<Within<0, 300>>,
}

/// Wait for a run to end
///
/// Answers as soon as it has ended, and otherwise when the time is up or the server stops: look at
/// its `status`.
#[utoipa::path(
    get, path = "/v1/runs/{id}/wait", tag = "runs", params(RunPath, KeyScope, WaitQuery),
    responses((status = 200, description = "The run, ended or not.", body = Run)),
)]
pub(super) async fn wait_for_run(
    State(server): State<ServerState>,
    RunPath(id): RunPath,
    Query(query): Query<WaitQuery>,
) -> Result<Response, Problem> {
    let patience = Duration::from_secs(query.timeout.map_or(30, |seconds| seconds.0).into());
    let ended = tokio::time::timeout(patience, server.client.until_ended(id));
    if let Some(Ok(Err(error))) = server.stopping.run_until_cancelled(ended).await {
        return Err(error.into());
    }
    read_run(&server, id).await
}

/// Delete a finished run
#[utoipa::path(
    delete, path = "/v1/runs/{id}", tag = "runs", params(RunPath, KeyScope),
    responses((status = 204, description = "The run is gone, with all that belonged to it.")),
)]
pub(super) async fn delete_run(
    State(server): State<ServerState>,
    RunPath(id): RunPath,
) -> Result<StatusCode, Problem> {
    server.client.delete(id).await?;
    Ok(StatusCode::NO_CONTENT)
}
