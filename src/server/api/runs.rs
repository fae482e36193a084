//! Reading runs.

use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::response::Response;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::LargeResult;
use super::extract::{PageSize, Path, Query, Within, page_size};
use super::whole_run::read_run;
use crate::client::RunFilter;
use crate::model::{Run, RunId, RunStatus, RunSummary};
use crate::server::ServerState;
use crate::server::problem::Problem;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(super) struct RunPath {
    /// The run.
    #[param(inline)]
    pub id: RunId,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(super) struct ListQuery {
    /// Only those of this workflow.
    workflow: Option<String>,
    /// Only those of this version.
    version: Option<String>,
    /// Only those with this status.
    status: Option<RunStatus>,
    /// The `nextCursor` of the page before.
    cursor: Option<RunId>,
    /// At most this many.
    #[param(value_type = Option<u32>, minimum = 1, maximum = 1000, default = 50)]
    limit: PageSize,
}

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
    get, path = "/v1/runs", tag = "runs", params(ListQuery),
    responses((status = 200, description = "A page.", body = RunPage)),
)]
pub(super) async fn list_runs(
    State(server): State<ServerState>,
    Query(query): Query<ListQuery>,
) -> LargeResult<RunPage> {
    let ListQuery {
        workflow,
        version,
        status,
        cursor,
        limit,
    } = query;
    let limit = page_size(limit, RunFilter::default().limit);
    let turn = server.turns.take_for_rows(limit).await?;
    let (runs, next_cursor) = server
        .client
        .page(RunFilter {
            workflow,
            version,
            status,
            before: cursor,
            limit,
        })
        .await?;
    Ok((turn, Json(RunPage { runs, next_cursor })))
}

/// Get a run
#[utoipa::path(
    get, path = "/v1/runs/{id}", tag = "runs", params(RunPath),
    responses((status = 200, description = "The run.", body = Run)),
)]
pub(super) async fn get_run(
    State(server): State<ServerState>,
    Path(run): Path<RunPath>,
) -> Result<Response, Problem> {
    read_run(&server, run.id).await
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
    get, path = "/v1/runs/{id}/wait", tag = "runs", params(RunPath, WaitQuery),
    responses((status = 200, description = "The run, ended or not.", body = Run)),
)]
pub(super) async fn wait_for_run(
    State(server): State<ServerState>,
    Path(run): Path<RunPath>,
    Query(query): Query<WaitQuery>,
) -> Result<Response, Problem> {
    let patience = Duration::from_secs(query.timeout.map_or(30, |seconds| seconds.0).into());
    let ended = tokio::time::timeout(patience, server.client.until_ended(run.id));
    if let Some(Ok(Err(error))) = server.stopping.run_until_cancelled(ended).await {
        return Err(error.into());
    }
    read_run(&server, run.id).await
}
