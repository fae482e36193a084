//! The list of runs, and the search box.

use askama::Template;
use axum::extract::{Query, State};
use axum::http::Uri;
use axum::response::{IntoResponse, Redirect, Response};
use clap::ValueEnum;
use serde::Deserialize;

use super::page::{ErrorPage, Frame, render};
use crate::client::{Label, RunFilter};
use crate::model::{RunId, RunStatus, RunSummary, WorkflowInfo};
use crate::server::ServerState;
use crate::server::search::{read_terms, take_parameters};
use crate::{Client, Result};

/// The terms that are typed in, each with what stands in its empty field.
const FIELDS: [(&str, &str); 6] = [
    ("version", "Any version"),
    ("key", "Any key"),
    ("label", "Label: name=value"),
    ("error", "Any error code"),
    ("parent", "Any parent"),
    ("since", "Since: 2h"),
];

#[derive(Deserialize)]
struct Navigation {
    before: Option<RunId>,
    /// What was typed in the search box.
    id: Option<String>,
}

#[derive(Template)]
#[template(path = "runs.html")]
struct RunListPage {
    frame: Frame,
    /// The terms as they were written, and all of them as a URL's query.
    written: Vec<(String, String)>,
    query: String,
    statuses: Vec<String>,
    workflows: Vec<WorkflowInfo>,
    runs: Vec<RunSummary>,
    is_first_page: bool,
    next: Option<RunId>,
}

impl RunListPage {
    fn term(&self, name: &str) -> &str {
        let found = self.written.iter().find(|(written, _)| written == name);
        found.map_or("", |(_, value)| value)
    }
}

pub(super) async fn show(
    State(server): State<ServerState>,
    mut uri: Uri,
) -> Result<Response, ErrorPage> {
    let client = &server.client;
    // A form sends its empty fields too.
    take_parameters(&mut uri, |_, value| value.trim_matches('+').is_empty());
    let navigation = take_parameters(&mut uri, |name, _| matches!(name, "before" | "id"));
    let Navigation { before, id } = Query::try_from_uri(&navigation)?.0;
    if let Some(text) = id {
        return Ok(Redirect::to(&destination(client, &text).await?).into_response());
    }
    let search = client.search_for(&read_terms(uri.clone())?, &[]).await?;
    let ((ids, next), workflows) = tokio::try_join!(
        client.page(&search, before, RunFilter::default().limit),
        client.workflows()
    )?;
    let turn = server.turns.take_for_rows(ids.len()).await?;
    let page = RunListPage {
        frame: Frame::new(&server, "/runs"),
        written: Query::try_from_uri(&uri)?.0,
        query: uri.query().unwrap_or_default().into(),
        statuses: RunStatus::value_variants()
            .iter()
            .map(RunStatus::to_string)
            .collect(),
        workflows,
        runs: client.summaries(&ids).await?,
        is_first_page: before.is_none(),
        next,
    };
    Ok((turn, render(&page)).into_response())
}

/// The page for what was typed in the search box: a key, an id or a label.
async fn destination(client: &Client, typed: &str) -> Result<String> {
    let list_by = |name: &str, value: &str| {
        let value: String = url::form_urlencoded::byte_serialize(value.as_bytes()).collect();
        format!("/runs?{name}={value}")
    };
    // As it is copied from a log or from JSON.
    let bare = typed.trim_matches(|c: char| c.is_whitespace() || "\"',".contains(c));
    for key in [typed, bare] {
        match client.list_ids(&RunFilter::new().key(key)).await?[..] {
            [] => {}
            [id] => return Ok(format!("/runs/{id}")),
            _ => return Ok(list_by("key", key)),
        }
    }
    let last_word = bare.rsplit(['=', ':', '"', '\'', '/', ' ']).next();
    if let Some(id) = last_word.and_then(|word| word.parse::<RunId>().ok())
        && !client.summaries(&[id]).await?.is_empty()
    {
        return Ok(format!("/runs/{id}"));
    }
    let name = if bare.parse::<Label>().is_ok() {
        "label"
    } else {
        "key"
    };
    Ok(list_by(name, bare))
}
