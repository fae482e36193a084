//! The console: pages drawn on the server, and a small script that keeps them current.

mod chart;
mod concerns;
mod events;
mod fleet;
mod overview;
mod page;
mod run;
mod runs;
mod session;
mod timeline;

use axum::Router;
use axum::http::{StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};

pub(super) use self::session::ask_for_token;
use super::ServerState;
use super::problem::Problem;
use super::request::is_api_path;

pub(super) fn router() -> Router<ServerState> {
    let asset = |media_type: &'static str, text: &'static str| {
        get(([(header::CONTENT_TYPE, media_type)], text))
    };
    Router::new()
        .route("/", get(overview::show))
        .route("/runs", get(runs::show))
        .route("/runs/{id}", get(run::show))
        .route("/runs/{id}/cancel", post(run::cancel))
        .route("/runs/{id}/signal", post(run::signal))
        .route("/runs/{id}/send", post(run::send))
        .route("/runs/{id}/redrive", post(run::redrive))
        .route("/workflows", get(fleet::workflows))
        .route("/hosts", get(fleet::hosts))
        .route("/events", get(events::show))
        .route("/events/replay", post(events::replay))
        .route("/events/discard", post(events::discard))
        .route("/sign-in", post(session::sign_in))
        .route("/sign-out", post(session::sign_out))
        .route(
            "/assets/console.css",
            asset("text/css", include_str!("assets/console.css")),
        )
        .route(
            "/assets/live.js",
            asset("text/javascript", include_str!("assets/live.js")),
        )
        .route(
            "/assets/icon.svg",
            asset("image/svg+xml", include_str!("assets/icon.svg")),
        )
}

pub(super) async fn not_found(uri: Uri) -> Response {
    let problem = Problem::new(
        StatusCode::NOT_FOUND,
        "NOT_FOUND",
        format!("there is nothing at {}", uri.path()),
    );
    if is_api_path(uri.path()) {
        problem.into_response()
    } else {
        page::ErrorPage::from(problem).into_response()
    }
}
