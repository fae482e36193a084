//! The list of runs.

use askama::Template;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::response::{IntoResponse, Redirect, Response};
use clap::ValueEnum;
use serde::Deserialize;

use super::page::{ErrorPage, Frame, render, unless_blank};
use crate::client::RunFilter;
use crate::model::{RunId, RunStatus, RunSummary, WorkflowInfo};
use crate::server::ServerState;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct RunListQuery {
    #[serde(deserialize_with = "unless_blank")]
    workflow: Option<String>,
    #[serde(deserialize_with = "unless_blank")]
    version: Option<String>,
    #[serde(deserialize_with = "unless_blank")]
    status: Option<RunStatus>,
    before: Option<RunId>,
    /// A run to go to.
    #[serde(deserialize_with = "unless_blank")]
    id: Option<String>,
}

#[derive(Template)]
#[template(path = "runs.html")]
struct RunListPage {
    frame: Frame,
    workflow: String,
    version: String,
    status: String,
    statuses: Vec<String>,
    workflows: Vec<WorkflowInfo>,
    runs: Vec<RunSummary>,
    is_first_page: bool,
    next: Option<RunId>,
}

pub(super) async fn show(
    State(server): State<ServerState>,
    filters: Result<Query<RunListQuery>, QueryRejection>,
) -> Result<Response, ErrorPage> {
    let Query(RunListQuery {
        workflow,
        version,
        status,
        before,
        id,
    }) = filters?;
    if let Some(id) = id {
        return Ok(Redirect::to(&format!("/runs/{}", id.parse::<RunId>()?)).into_response());
    }
    let filter = RunFilter {
        workflow: workflow.clone(),
        version: version.clone(),
        status,
        before,
        ..Default::default()
    };
    let turn = server.turns.take_for_rows(filter.limit).await?;
    let ((runs, next), workflows) =
        tokio::try_join!(server.client.page(filter), server.client.workflows())?;
    let page = RunListPage {
        frame: Frame::new(&server, "/runs"),
        workflow: workflow.unwrap_or_default(),
        version: version.unwrap_or_default(),
        status: status.map(|status| status.to_string()).unwrap_or_default(),
        statuses: RunStatus::value_variants()
            .iter()
            .map(RunStatus::to_string)
            .collect(),
        workflows,
        runs,
        is_first_page: before.is_none(),
        next,
    };
    Ok((turn, render(&page)).into_response())
}
