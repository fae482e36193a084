//! Who may ask: the token, or without one this machine alone, and never a page on another origin.

use std::net::IpAddr;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use super::Served;
use super::problem::Problem;
use super::token::Token;
use super::{api, console};
use crate::model::Timestamp;

/// It tells nothing and needs nothing, so that the kubelet can ask.
pub(super) const HEALTH_PATH: &str = "/healthz";

const RESPONSE_HEADERS: [(&str, &str); 5] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; form-action 'self'; \
         base-uri 'none'; frame-ancestors 'none'",
    ),
    ("cross-origin-resource-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "same-origin"),
    ("cache-control", "no-store"),
];

pub(super) async fn guard(State(served): State<Served>, request: Request, next: Next) -> Response {
    let mut response = match refusal(&request, served.token.as_ref()) {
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
    let (path, headers) = (request.uri().path(), request.headers());
    let forbidden =
        |why: &str| Some(Problem::new(StatusCode::FORBIDDEN, "FORBIDDEN", why).into_response());
    match token {
        _ if path == HEALTH_PATH => None,
        _ if is_from_another_origin(request) => {
            forbidden("a page on another origin may not use this server")
        }
        // A page whose own name has been pointed at 127.0.0.1 is of the same origin, but sends that name.
        None if !text(headers, "host").is_some_and(is_loopback) => forbidden(
            "without a token, this server answers only as localhost or a loopback address",
        ),
        Some(token) if !console::is_public(path) && !is_authorized(headers, token) => {
            Some(match api::owns(path) {
                true => {
                    let problem = Problem::new(
                        StatusCode::UNAUTHORIZED,
                        "UNAUTHORIZED",
                        "send the API token as `Authorization: Bearer`",
                    );
                    ([(header::WWW_AUTHENTICATE, "Bearer")], problem).into_response()
                }
                false => console::ask_for_token(request),
            })
        }
        _ => None,
    }
}

/// Only browsers send these headers, and no page can forge them. A link from elsewhere may open a page.
fn is_from_another_origin(request: &Request) -> bool {
    let header = |name| text(request.headers(), name);
    match (
        header("sec-fetch-site"),
        request.headers().get(header::ORIGIN),
    ) {
        (Some("same-origin" | "none"), _) => false,
        (Some(_), _) => {
            request.method() != Method::GET || header("sec-fetch-dest") != Some("document")
        }
        (None, Some(_)) => header("origin")
            .and_then(|origin| origin.split_once("://"))
            .is_none_or(|(_, host)| Some(host) != header("host")),
        (None, None) => false,
    }
}

fn is_loopback(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let address = authority.host().trim_matches(['[', ']']).parse::<IpAddr>();
        authority.host().eq_ignore_ascii_case("localhost")
            || address.is_ok_and(|address| address.to_canonical().is_loopback())
    })
}

fn is_authorized(headers: &HeaderMap, token: &Token) -> bool {
    let bearer = text(headers, "authorization").and_then(|value| value.split_once(' '));
    let cookies = text(headers, "cookie")
        .unwrap_or_default()
        .split(';')
        .filter_map(|cookie| cookie.trim().split_once('='));
    bearer
        .is_some_and(|(scheme, offered)| scheme.eq_ignore_ascii_case("bearer") && token.is(offered))
        || cookies.into_iter().any(|(name, value)| {
            name == console::SESSION_COOKIE && token.has_session(value, Timestamp::now())
        })
}

pub(super) fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}
