//! Workflows, versions and hosts.

use axum::Json;
use axum::extract::State;
use serde::Deserialize;
use utoipa::IntoParams;

use super::Answer;
use super::extract::Query;
use crate::model::{HostInfo, VersionInfo, WorkflowInfo};
use crate::server::Served;

/// List workflows, with their routes
#[utoipa::path(get, path = "/v1/workflows", tag = "fleet", responses((status = 200, description = "All of them.", body = Vec<WorkflowInfo>)))]
pub(super) async fn list_workflows(State(served): State<Served>) -> Answer<Vec<WorkflowInfo>> {
    Ok(Json(served.client.workflows().await?))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(super) struct VersionQuery {
    /// Only those of this workflow.
    workflow: Option<String>,
}

/// List versions, with who serves them
#[utoipa::path(get, path = "/v1/versions", tag = "fleet", params(VersionQuery), responses(
    (status = 200, description = "By workflow, newest first.", body = Vec<VersionInfo>),
))]
pub(super) async fn list_versions(
    State(served): State<Served>,
    Query(query): Query<VersionQuery>,
) -> Answer<Vec<VersionInfo>> {
    Ok(Json(
        served.client.versions(query.workflow.as_deref()).await?,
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
#[utoipa::path(get, path = "/v1/hosts", tag = "fleet", params(HostQuery), responses(
    (status = 200, description = "The hosts.", body = Vec<HostInfo>),
))]
pub(super) async fn list_hosts(
    State(served): State<Served>,
    Query(query): Query<HostQuery>,
) -> Answer<Vec<HostInfo>> {
    Ok(Json(
        served.client.hosts(query.all.unwrap_or_default()).await?,
    ))
}
