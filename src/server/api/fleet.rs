//! Workflows, versions and hosts.

use axum::Json;
use axum::extract::State;
use serde::Deserialize;
use utoipa::IntoParams;

use super::JsonResult;
use super::extract::Query;
use crate::model::{HostInfo, VersionInfo, WorkflowInfo};
use crate::server::ServerState;

/// List workflows, with their routes
#[utoipa::path(
    get, path = "/v1/workflows", tag = "fleet",
    responses((status = 200, description = "All of them.", body = Vec<WorkflowInfo>)),
)]
pub(super) async fn list_workflows(
    State(server): State<ServerState>,
) -> JsonResult<Vec<WorkflowInfo>> {
    Ok(Json(server.client.workflows().await?))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(super) struct VersionQuery {
    /// Only those of this workflow.
    workflow: Option<String>,
}

/// List versions, with who serves them
#[utoipa::path(
    get, path = "/v1/versions", tag = "fleet", params(VersionQuery),
    responses((status = 200, description = "By workflow, newest first.", body = Vec<VersionInfo>)),
)]
pub(super) async fn list_versions(
    State(server): State<ServerState>,
    Query(query): Query<VersionQuery>,
) -> JsonResult<Vec<VersionInfo>> {
    Ok(Json(
        server.client.versions(query.workflow.as_deref()).await?,
    ))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(super) struct HostQuery {
    /// Also those that stopped or fell silent within the last day.
    all: Option<bool>,
}

/// List hosts, with the health of their sinks
#[utoipa::path(
    get, path = "/v1/hosts", tag = "fleet", params(HostQuery),
    responses((status = 200, description = "The hosts.", body = Vec<HostInfo>)),
)]
pub(super) async fn list_hosts(
    State(server): State<ServerState>,
    Query(query): Query<HostQuery>,
) -> JsonResult<Vec<HostInfo>> {
    Ok(Json(
        server.client.hosts(query.all.unwrap_or_default()).await?,
    ))
}
