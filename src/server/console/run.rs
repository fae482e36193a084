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
use crate::client::tree::{TreeItem, TreeRow};
use crate::client::{LOG_KINDS, Message};
use crate::model::{
    Entry, JournalEntry, Json, MessageInfo, RedriveFrom, Run, RunId, RunStatus, StageStatus, limits,
};
use crate::server::ServerState;
use crate::server::turn::Turn;

/// The page shows the start of a payload and the end of the log, and links to the rest.
const PAYLOAD_CHARS: usize = 20_000;
const LOG_LINES: usize = 200;
const MESSAGES: usize = 20;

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
    channels: Vec<String>,
    tree: Vec<TreeRow>,
    messages: Vec<MessageInfo>,
    logs: Vec<JournalEntry>,
    annotations: Vec<JournalEntry>,
    artifacts: Vec<JournalEntry>,
}

impl RunDetailPage {
    fn has_cleanups(&self) -> bool {
        self.run.stages.iter().any(|stage| stage.is_cleanup)
    }

    /// Whether a clean-up that was due has not completed: it failed, or a cancellation forced it.
    fn has_cleanups_left(&self) -> bool {
        let stages = &self.run.stages;
        let stands = |id: &String| {
            stages
                .iter()
                .any(|stage| stage.stage_id == *id && stage.status == StageStatus::Completed)
        };
        stages
            .iter()
            .any(|stage| match (&stage.undoes, stage.status) {
                _ if !stage.is_cleanup => false,
                (_, StageStatus::Failed | StageStatus::Cancelled) => true,
                // One whose condition did not hold has a worker, which found that out.
                (_, status) if status != StageStatus::Skipped || stage.worker_id.is_some() => false,
                (Some(undone), _) => self.run.status != RunStatus::Completed && stands(undone),
                (None, _) => true,
            })
    }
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
    let message_bytes = MESSAGES * limits::EVENT_VALUE_BYTES;
    let bytes = sizes.without_output + output_bytes + history_bytes + log_bytes + message_bytes;
    let turn = server.turns.take(bytes).await?;

    let run = if shows_run_output {
        client.get(id).await?
    } else {
        client.get_without_output(id).await?
    };
    let (attempts, steps, logs, annotations, artifacts, tree, messages) = tokio::try_join!(
        client.attempts(id),
        client.steps(id),
        client.last_logs(id, LOG_LINES),
        client.annotations(id),
        client.artifacts(id),
        client.tree(&run),
        client.last_messages(id, MESSAGES),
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
        channels: run
            .stages
            .iter()
            .flat_map(|stage| stage.awaits_messages.clone())
            .collect(),
        tree,
        messages,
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
    #[serde(default)]
    force: bool,
}

pub(super) async fn cancel(
    State(server): State<ServerState>,
    Path(id): Path<RunId>,
    Form(form): Form<CancelForm>,
) -> FormResult {
    let reason = form.reason.as_deref();
    if form.force {
        server.client.force_cancel(id, reason).await?;
    } else {
        server.client.cancel(id, reason).await?;
    }
    back_to(id)
}

/// A signal, or a message.
#[derive(Deserialize)]
pub(super) struct PayloadForm {
    /// The signal's name, or the channel.
    name: String,
    #[serde(deserialize_with = "unless_blank")]
    payload: Option<String>,
}

impl PayloadForm {
    fn payload(&self) -> Result<Option<Json>, Error> {
        let payload = self.payload.as_deref().map(Json::parse).transpose();
        payload.map_err(|error| Error::invalid_input(format!("the payload: {error}")))
    }
}

pub(super) async fn send(
    State(server): State<ServerState>,
    Path(id): Path<RunId>,
    Form(form): Form<PayloadForm>,
) -> FormResult {
    let message = Message::new(form.name.trim(), form.payload()?);
    server.client.send(id, message).await?;
    back_to(id)
}

pub(super) async fn signal(
    State(server): State<ServerState>,
    Path(id): Path<RunId>,
    Form(form): Form<PayloadForm>,
) -> FormResult {
    let name = form.name.trim();
    if !server.client.signal(id, name, form.payload()?).await? {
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
    /// A stage's id, `@start`, `@failure` or `@cleanup`. No id holds an `@`.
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
        "@cleanup" => RedriveFrom::Cleanup,
        _ => RedriveFrom::Stage(form.from),
    };
    server.client.redrive(id, from).await?;
    back_to(id)
}
