//! One run, and what can be done to it.

use askama::Template;
use axum::Form;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Path, Query, State};
use axum::response::{Html, Redirect};
use serde::Deserialize;

use super::page::{ErrorPage, Frame, render, unless_blank};
use super::timeline::Timeline;
use crate::Error;
use crate::client::LOG_KINDS;
use crate::model::{
    Entry, JournalEntry, Json, RedriveFrom, Run, RunId, RunStatus, StageStatus, limits,
};
use crate::server::ServerState;
use crate::server::turn::Turn;

/// The page shows the start of a payload and the end of the log, and links to the rest.
const PAYLOAD_CHARS: usize = 20_000;
const LOG_LINES: usize = 200;

#[derive(Deserialize)]
pub(super) struct RunQuery {
    /// The stage whose output is shown in place of the run's.
    stage: Option<String>,
}

#[derive(Template)]
#[template(path = "run.html")]
struct RunDetailPage {
    frame: Frame,
    run: Run,
    timeline: Timeline,
    input: String,
    output: Option<String>,
    output_of: Option<String>,
    awaited: Vec<String>,
    logs: Vec<JournalEntry>,
    annotations: Vec<JournalEntry>,
    artifacts: Vec<JournalEntry>,
}

pub(super) async fn show(
    State(server): State<ServerState>,
    Path(id): Path<String>,
    query: Result<Query<RunQuery>, QueryRejection>,
) -> Result<(Turn, Html<String>), ErrorPage> {
    let client = &server.client;
    let id = client.find_run(&id, None).await?;
    let output_of = query?.0.stage;
    let (sizes, history_bytes) =
        tokio::try_join!(client.store.run_sizes(id), client.history_bytes(id))?;
    // A last parallel group's outputs may be too much together. Each stage then shows its own.
    let shows_run_output = output_of.is_none() && sizes.output <= limits::PAYLOAD_BYTES;
    let output_bytes = if shows_run_output {
        sizes.output
    } else {
        sizes.largest_output
    };
    // The first lines stand in for the last.
    let log_bytes = client
        .store
        .journal_bytes(id, LOG_KINDS, 0, LOG_LINES)
        .await?;
    let bytes = sizes.without_output + output_bytes + history_bytes + log_bytes;
    let turn = server.turns.take(bytes).await?;

    let run = if shows_run_output {
        client.get(id).await?
    } else {
        client.get_without_output(id).await?
    };
    let (attempts, steps, logs, annotations, artifacts) = tokio::try_join!(
        client.attempts(id),
        client.steps(id),
        client.last_logs(id, LOG_LINES),
        client.annotations(id),
        client.artifacts(id),
    )?;
    let output = match &output_of {
        Some(stage) => client.stage_output(id, stage).await?,
        None => run.output.clone(),
    };
    let page = RunDetailPage {
        frame: Frame::new(&server, "/runs"),
        timeline: Timeline::new(&run, &attempts, &steps, client.store.now()),
        input: run.input.reformat(true, PAYLOAD_CHARS),
        output: output.map(|output| output.reformat(true, PAYLOAD_CHARS)),
        awaited: run
            .stages
            .iter()
            .flat_map(|stage| stage.awaits.clone())
            .collect(),
        run,
        output_of,
        logs,
        annotations,
        artifacts,
    };
    Ok((turn, render(&page)))
}

type FormResult = Result<Redirect, ErrorPage>;

fn back_to(id: RunId) -> FormResult {
    Ok(Redirect::to(&format!("/runs/{id}")))
}

#[derive(Deserialize)]
pub(super) struct CancelForm {
    #[serde(deserialize_with = "unless_blank")]
    reason: Option<String>,
}

pub(super) async fn cancel(
    State(server): State<ServerState>,
    Path(id): Path<RunId>,
    Form(form): Form<CancelForm>,
) -> FormResult {
    server.client.cancel(id, form.reason.as_deref()).await?;
    back_to(id)
}

#[derive(Deserialize)]
pub(super) struct SignalForm {
    name: String,
    #[serde(deserialize_with = "unless_blank")]
    payload: Option<String>,
}

pub(super) async fn signal(
    State(server): State<ServerState>,
    Path(id): Path<RunId>,
    Form(form): Form<SignalForm>,
) -> FormResult {
    let name = form.name.trim();
    let payload = form.payload.as_deref().map(Json::parse).transpose();
    let payload = payload.map_err(|error| Error::invalid_input(format!("the payload: {error}")))?;
    if !server.client.signal(id, name, payload).await? {
        return Err(Error::Conflict(crate::Conflict::SignalRepeated {
            run_id: id,
            name: name.to_owned(),
        })
        .into());
    }
    back_to(id)
}

#[derive(Deserialize)]
pub(super) struct RedriveForm {
    /// A stage's id, `@start` or `@failure`. No id holds an `@`.
    from: String,
}

pub(super) async fn redrive(
    State(server): State<ServerState>,
    Path(id): Path<RunId>,
    Form(form): Form<RedriveForm>,
) -> FormResult {
    let from = match form.from.as_str() {
        "@failure" => RedriveFrom::Failure,
        "@start" => RedriveFrom::Start,
        _ => RedriveFrom::Stage(form.from),
    };
    server.client.redrive(id, from).await?;
    back_to(id)
}
