//! Undelivered events, and dead letters to replay or discard.

use askama::Template;
use axum::Form;
use axum::extract::State;
use axum::response::{IntoResponse, Redirect, Response};
use serde::Deserialize;

use super::page::{ErrorPage, Frame, render};
use crate::client::EventFilter;
use crate::model::{DeadLetter, EventBacklog, RunId};
use crate::server::ServerState;

const SHOWN: usize = 50;

#[derive(Template)]
#[template(path = "events.html")]
struct EventsPage {
    frame: Frame,
    backlogs: Vec<EventBacklog>,
    letters: Vec<DeadLetter>,
    total: i64,
}

pub(super) async fn show(State(server): State<ServerState>) -> Result<Response, ErrorPage> {
    let all = EventFilter::default();
    let turn = server.turns.take_for_rows(2 * SHOWN).await?;
    let (backlogs, letters) = tokio::try_join!(
        server.client.event_backlogs(),
        server.client.dead_letters(&all, SHOWN)
    )?;
    let total = backlogs.iter().map(|backlog| backlog.dead_letters).sum();
    let page = EventsPage {
        frame: Frame::new(&server, "/events"),
        backlogs,
        letters,
        total,
    };
    Ok((turn, render(&page)).into_response())
}

#[derive(Deserialize)]
pub(super) struct Choice {
    run: Option<RunId>,
}

pub(super) async fn replay(
    State(server): State<ServerState>,
    Form(choice): Form<Choice>,
) -> Result<Redirect, ErrorPage> {
    let filter = EventFilter {
        run_id: choice.run,
        ..EventFilter::default()
    };
    server.client.replay_dead_letters(&filter).await?;
    Ok(Redirect::to("/events"))
}

#[derive(Deserialize)]
pub(super) struct ShownLetter {
    run: RunId,
    sequence: i32,
}

pub(super) async fn discard(
    State(server): State<ServerState>,
    Form(letter): Form<ShownLetter>,
) -> Result<Redirect, ErrorPage> {
    let filter = EventFilter::default().event(letter.run, letter.sequence);
    server.client.discard_dead_letters(&filter).await?;
    Ok(Redirect::to("/events"))
}
