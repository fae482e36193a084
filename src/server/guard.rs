//! Who may ask: the token, or without one this machine alone, and never a page on another origin.

use std::net::IpAddr;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use super::ServerState;
use super::console;
use super::problem::Problem;
use super::request::{HEALTH_PATH, header_text, is_api_path, is_public};
use super::token::{SESSION_COOKIE, Token};
use crate::model::Timestamp;

const RESPONSE_HEADERS: [(&str, &str); 5] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
         connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    ("cross-origin-resource-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "same-origin"),
    ("cache-control", "no-store"),
];

pub(super) async fn guard(
    State(server): State<ServerState>,
    request: Request,
    next: Next,
) -> Response {
    let mut response = match refusal(&request, server.token.as_ref()) {
        Some(refusal) => refusal,
        None => next.run(request).await,
    };
    for (name, value) in RESPONSE_HEADERS {
        response
            .headers_mut()
            .entry(name)
            .or_insert(HeaderValue::from_static(value));
    }
    response
}

fn refusal(request: &Request, token: Option<&Token>) -> Option<Response> {
    let path = request.uri().path();
    if path == HEALTH_PATH {
        return None;
    }
    if is_from_another_origin(request) {
        return Some(forbidden(
            "a page on another origin may not use this server",
        ));
    }
    let Some(token) = token else {
        // A page whose own name was pointed at 127.0.0.1 has the same origin, but sends that name.
        if header_text(request.headers(), "host").is_some_and(is_loopback) {
            return None;
        }
        return Some(forbidden(
            "without a token, this server answers only as localhost or a loopback address",
        ));
    };
    if is_public(path) || is_authorized(request.headers(), token) {
        None
    } else if is_api_path(path) {
        Some(unauthorized())
    } else {
        Some(console::ask_for_token(request))
    }
}

fn forbidden(why: &str) -> Response {
    Problem::new(StatusCode::FORBIDDEN, "FORBIDDEN", why).into_response()
}

fn unauthorized() -> Response {
    let advice = "send the API token as `Authorization: Bearer`";
    let problem = Problem::new(StatusCode::UNAUTHORIZED, "UNAUTHORIZED", advice);
    ([(header::WWW_AUTHENTICATE, "Bearer")], problem).into_response()
}

/// Only browsers send these headers, and no page can forge them.
fn is_from_another_origin(request: &Request) -> bool {
    let header = |name| header_text(request.headers(), name);
    if let Some(site) = header("sec-fetch-site") {
        // A link from elsewhere may open a page.
        let opens_a_page =
            request.method() == Method::GET && header("sec-fetch-dest") == Some("document");
        return !matches!(site, "same-origin" | "none") && !opens_a_page;
    }
    if !request.headers().contains_key(header::ORIGIN) {
        return false;
    }
    let origin = header("origin").and_then(|origin| origin.split_once("://"));
    origin.is_none_or(|(_, host)| Some(host) != header("host"))
}

fn is_loopback(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let address = authority.host().trim_matches(['[', ']']).parse::<IpAddr>();
        authority.host().eq_ignore_ascii_case("localhost")
            || address.is_ok_and(|address| address.to_canonical().is_loopback())
    })
}

fn is_authorized(headers: &HeaderMap, token: &Token) -> bool {
    let has_bearer = header_text(headers, "authorization")
        .and_then(|value| value.split_once(' '))
        .is_some_and(|(scheme, offered)| {
            scheme.eq_ignore_ascii_case("bearer") && token.matches(offered)
        });
    let has_session = header_text(headers, "cookie")
        .unwrap_or_default()
        .split(';')
        .filter_map(|cookie| cookie.trim().split_once('='))
        .any(|(name, value)| name == SESSION_COOKIE && token.has_session(value, Timestamp::now()));
    has_bearer || has_session
}
