//! Undelivered events, and dead letters to replay or discard.

use askama::Template;
use axum::Form;
use axum::extract::State;
use axum::response::Redirect;
use serde::Deserialize;

use super::page::{ErrorPage, Frame, Page, render};
use crate::client::EventFilter;
use crate::model::{DeadLetter, EventBacklog, RunId};
use crate::server::Served;

const SHOWN: usize = 50;

#[derive(Template)]
#[template(path = "events.html")]
struct Events {
    frame: Frame,
    backlogs: Vec<EventBacklog>,
    letters: Vec<DeadLetter>,
    total: i64,
}

pub(super) async fn show(State(served): State<Served>) -> Page {
    let all = EventFilter::default();
    let (backlogs, letters) = tokio::try_join!(
        served.client.event_backlogs(),
        served.client.dead_letters(&all, SHOWN)
    )?;
    let total = backlogs.iter().map(|backlog| backlog.dead_letters).sum();
    Ok(render(&Events {
        frame: Frame::new(&served, "/events"),
        backlogs,
        letters,
        total,
    }))
}

#[derive(Deserialize)]
pub(super) struct Choice {
    run: Option<RunId>,
}

pub(super) async fn replay(
    State(served): State<Served>,
    Form(choice): Form<Choice>,
) -> Result<Redirect, ErrorPage> {
    served
        .client
        .replay_dead_letters(&EventFilter {
            workflow: None,
            run_id: choice.run,
        })
        .await?;
    Ok(Redirect::to("/events"))
}

#[derive(Deserialize)]
pub(super) struct One {
    run: RunId,
}

pub(super) async fn discard(
    State(served): State<Served>,
    Form(one): Form<One>,
) -> Result<Redirect, ErrorPage> {
    served
        .client
        .discard_dead_letters(&EventFilter {
            workflow: None,
            run_id: Some(one.run),
        })
        .await?;
    Ok(Redirect::to("/events"))
}
