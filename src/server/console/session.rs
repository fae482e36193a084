//! Signing in to the console with the API token.

use askama::Template;
use axum::Form;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, Method, StatusCode, header};
use axum::response::{IntoResponse, Redirect, Response};
use serde::Deserialize;

use super::page::render;
use crate::model::Timestamp;
use crate::server::ServerState;
use crate::server::request::header_text;
use crate::server::token::{SESSION_COOKIE, SESSION_LENGTH};

#[derive(Template)]
#[template(path = "sign_in.html")]
struct SignInPage<'a> {
    next: &'a str,
    was_wrong: bool,
}

impl IntoResponse for SignInPage<'_> {
    fn into_response(self) -> Response {
        (
            StatusCode::UNAUTHORIZED,
            [(header::WWW_AUTHENTICATE, "Bearer")],
            render(&self),
        )
            .into_response()
    }
}

pub(in crate::server) fn ask_for_token(request: &Request) -> Response {
    let wanted = request
        .uri()
        .path_and_query()
        .filter(|_| request.method() == Method::GET);
    SignInPage {
        next: wanted.map_or("/", |wanted| wanted.as_str()),
        was_wrong: false,
    }
    .into_response()
}

#[derive(Deserialize)]
pub(super) struct SignInForm {
    token: String,
    next: String,
}

pub(super) async fn sign_in(
    State(server): State<ServerState>,
    headers: HeaderMap,
    Form(form): Form<SignInForm>,
) -> Response {
    // Browsers read `//host` and `/\host` as another site.
    let is_ours = |path: &&str| {
        path.starts_with('/')
            && !path.starts_with("//")
            && path
                .bytes()
                .all(|byte| byte.is_ascii_graphic() && byte != b'\\')
    };
    let next = Some(form.next.as_str()).filter(is_ours).unwrap_or("/");
    match server.token.filter(|token| token.matches(&form.token)) {
        Some(token) => set_session(
            &token.new_session(Timestamp::now()),
            SESSION_LENGTH.as_secs(),
            &headers,
            next,
        ),
        None => SignInPage {
            next,
            was_wrong: true,
        }
        .into_response(),
    }
}

pub(super) async fn sign_out(headers: HeaderMap) -> Response {
    set_session("", 0, &headers, "/")
}

fn set_session(session: &str, seconds: u64, headers: &HeaderMap, next: &str) -> Response {
    // TLS ends at a proxy, so only the browser knows of it.
    let origin = header_text(headers, "origin").unwrap_or_default();
    let secure = if origin.starts_with("https:") {
        "; Secure"
    } else {
        ""
    };
    let cookie = format!(
        "{SESSION_COOKIE}={session}; Max-Age={seconds}; Path=/; HttpOnly; SameSite=Lax{secure}"
    );
    ([(header::SET_COOKIE, cookie)], Redirect::to(next)).into_response()
}
