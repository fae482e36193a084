//! The HTTP API, and the OpenAPI document that is made from its routes.

mod artifacts;
mod bulk;
mod choice;
mod create;
mod document;
mod events;
mod extract;
mod fleet;
mod messages;
mod records;
mod runs;
mod steer;
mod whole_run;

use axum::Router;
use axum::http::{Method, StatusCode, header};
use axum::routing::get;
use utoipa::OpenApi;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::ServerState;
use super::problem::Problem;
use super::turn::Turn;

type JsonResult<T> = Result<axum::Json<T>, Problem>;
/// An answer that may be large, with the turn in which it was read.
type LargeResult<T> = Result<(Turn, axum::Json<T>), Problem>;

/// The status of a request that creates something unless its idempotency key already has.
fn created_if(is_new: bool) -> StatusCode {
    if is_new {
        StatusCode::CREATED
    } else {
        StatusCode::OK
    }
}

pub(super) fn router() -> Router<ServerState> {
    let (router, document) = OpenApiRouter::with_openapi(document::Document::openapi())
        .routes(routes!(create::create_run, runs::list_runs))
        .routes(routes!(create::create_batch))
        .routes(routes!(runs::get_run, runs::delete_run))
        .routes(routes!(runs::wait_for_run))
        .routes(routes!(steer::cancel_run))
        .routes(routes!(steer::signal_run))
        .routes(routes!(steer::redrive_run))
        .routes(routes!(messages::send_message))
        .routes(routes!(messages::list_messages))
        .routes(routes!(create::send_or_create))
        .routes(routes!(bulk::cancel_runs))
        .routes(routes!(bulk::redrive_runs))
        .routes(routes!(bulk::purge_runs))
        .routes(routes!(records::list_logs))
        .routes(routes!(records::get_history))
        .routes(routes!(records::get_stage_output))
        .routes(routes!(artifacts::list_artifacts))
        .routes(routes!(artifacts::get_artifact))
        .routes(routes!(fleet::list_workflows))
        .routes(routes!(fleet::list_versions))
        .routes(routes!(fleet::list_hosts))
        .routes(routes!(events::list_event_backlogs))
        .routes(routes!(events::list_dead_letters))
        .routes(routes!(events::replay_dead_letters))
        .routes(routes!(events::discard_dead_letters))
        .split_for_parts();
    let document = axum::body::Bytes::from(document::complete(document));
    let wrong_method = async |method: Method| {
        Problem::new(
            StatusCode::METHOD_NOT_ALLOWED,
            "METHOD_NOT_ALLOWED",
            format!("this path does not take {method}"),
        )
    };
    router
        .route(
            "/v1/openapi.json",
            get(([(header::CONTENT_TYPE, "application/json")], document)),
        )
        .method_not_allowed_fallback(wrong_method)
}
