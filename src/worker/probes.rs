//! A worker's probes, metrics and stats. None of them can change anything, or shows a run.

use axum::extract::State;
use axum::http::StatusCode;
use axum::{Json, Router, routing::get};

use crate::{Host, telemetry};

pub(crate) fn router(host: Host) -> Router {
    let verdict = |passes: bool, otherwise: &'static str| {
        if passes {
            (StatusCode::OK, "ok\n")
        } else {
            (StatusCode::SERVICE_UNAVAILABLE, otherwise)
        }
    };
    Router::new()
        // Neither probe depends on the database or the sink: restarting a pod would cure neither.
        .route(
            "/healthz",
            get(async move |State(host): State<Host>| {
                verdict(!host.is_broken(), "one of the loops has stopped\n")
            }),
        )
        .route(
            "/readyz",
            get(async move |State(host): State<Host>| {
                verdict(host.stats().is_running, "not registered yet\n")
            }),
        )
        .route(
            "/metrics",
            get(async move |State(host): State<Host>| telemetry::scrape(&host.metrics())),
        )
        .route(
            "/stats",
            get(async |State(host): State<Host>| Json(host.stats())),
        )
        .with_state(host)
}
