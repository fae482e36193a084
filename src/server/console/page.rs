//! What all pages share: the frame around them, the escaping of users' text, and the error page.

use std::fmt;

use askama::Template;
use askama::filters::Escaper;
use axum::response::{Html, IntoResponse, Response};
use serde::de::{DeserializeOwned, IntoDeserializer};
use serde::{Deserialize, Deserializer};

use crate::server::ServerState;
use crate::server::problem::Problem;
use crate::text::escape::printable_lines;

pub(super) type Page = Result<Html<String>, ErrorPage>;

/// The navigation around a page.
#[derive(Default)]
pub(super) struct Frame {
    /// The path of the section that the page is in.
    pub section: &'static str,
    pub can_sign_out: bool,
}

impl Frame {
    pub const SECTIONS: [(&str, &str); 5] = [
        ("/", "Overview"),
        ("/runs", "Runs"),
        ("/workflows", "Workflows"),
        ("/hosts", "Hosts"),
        ("/events", "Events"),
    ];

    pub fn new(server: &ServerState, section: &'static str) -> Self {
        Self {
            section,
            can_sign_out: server.token.is_some(),
        }
    }
}

pub(super) fn render(page: &impl Template) -> Html<String> {
    Html(
        page.render()
            .expect("a page holds nothing that can fail to be written"),
    )
}

/// Escapes every value in every template (see `askama.toml`): markup, and also what
/// [`printable_lines`] does.
#[derive(Clone, Copy)]
pub(super) struct AsText;

impl Escaper for AsText {
    fn write_escaped_str<W: fmt::Write>(&self, destination: W, text: &str) -> fmt::Result {
        askama::filters::Html.write_escaped_str(destination, &printable_lines(text))
    }
}

/// Reads a form's field, which is empty when nothing was chosen.
pub(super) fn unless_blank<'de, D: Deserializer<'de>, T: DeserializeOwned>(
    deserializer: D,
) -> Result<Option<T>, D::Error> {
    let text = String::deserialize(deserializer)?;
    match text.trim() {
        "" => Ok(None),
        text => T::deserialize(text.into_deserializer()).map(Some),
    }
}

#[derive(Template)]
#[template(path = "error.html")]
pub(super) struct ErrorPage {
    frame: Frame,
    problem: Problem,
}

impl<E: Into<Problem>> From<E> for ErrorPage {
    fn from(error: E) -> Self {
        Self {
            frame: Frame::default(),
            problem: error.into(),
        }
    }
}

impl IntoResponse for ErrorPage {
    fn into_response(self) -> Response {
        (self.problem.status, render(&self)).into_response()
    }
}
