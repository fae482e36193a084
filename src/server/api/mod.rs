//! The HTTP API, and the OpenAPI document that is made from its routes.

mod create;
mod events;
mod extract;
mod fleet;
mod records;
mod runs;
mod steer;

use axum::Router;
use axum::http::{Method, StatusCode, header};
use axum::routing::get;
use utoipa::OpenApi;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{Content, Ref, ResponseBuilder};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::Served;
use super::problem::{self, Problem};

type Answer<T> = Result<axum::Json<T>, Problem>;

#[derive(OpenApi)]
#[openapi(
    info(title = "hostpool", description = "Create, watch and steer durable workflow runs."),
    security(("token" = [])),
    components(schemas(Problem)),
    tags(
        (name = "runs", description = "Runs, and what they record."),
        (name = "fleet", description = "What is registered, and who serves it."),
        (name = "events", description = "Events that the sink has not taken."),
    )
)]
struct Document;

pub(super) fn owns(path: &str) -> bool {
    path.starts_with("/v1/")
}

pub(super) fn router() -> Router<Served> {
    let (router, document) = OpenApiRouter::with_openapi(Document::openapi())
        .routes(routes!(create::create_run, runs::list_runs))
        .routes(routes!(create::create_batch))
        .routes(routes!(runs::get_run))
        .routes(routes!(runs::wait_for_run))
        .routes(routes!(steer::cancel_run))
        .routes(routes!(steer::signal_run))
        .routes(routes!(steer::redrive_run))
        .routes(routes!(records::list_logs))
        .routes(routes!(records::get_history))
        .routes(routes!(records::get_stage_output))
        .routes(routes!(records::list_artifacts))
        .routes(routes!(records::get_artifact))
        .routes(routes!(fleet::list_workflows))
        .routes(routes!(fleet::list_versions))
        .routes(routes!(fleet::list_hosts))
        .routes(routes!(events::list_event_backlogs))
        .routes(routes!(events::list_dead_letters))
        .routes(routes!(events::replay_dead_letters))
        .routes(routes!(events::discard_dead_letters))
        .split_for_parts();
    let document = complete(document)
        .to_pretty_json()
        .expect("the document has string keys only");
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

/// Adds what all operations share: the token, and the problems that they can answer with.
fn complete(mut document: utoipa::openapi::OpenApi) -> utoipa::openapi::OpenApi {
    let components = document.components.get_or_insert_default();
    components.add_security_scheme(
        "token",
        SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer)),
    );
    let problems = [
        ("400", "The request is not as this document says."),
        ("401", "The server has a token, and the request lacks it."),
        (
            "403",
            "The request comes from a page on another origin, or names a host that is not loopback.",
        ),
        (
            "404",
            "There is no such run, workflow, version, stage or artifact.",
        ),
        ("409", "The request does not fit the present state."),
        ("413", "The body is past the limit."),
        (
            "422",
            "A value does not fit the workflow's schema, or is past a limit.",
        ),
        ("500", "The database refused a statement."),
        ("503", "The database cannot be reached. Try again."),
    ];
    for item in document.paths.paths.values_mut() {
        for (operation, only_reads) in [(&mut item.get, true), (&mut item.post, false)] {
            let Some(operation) = operation else { continue };
            for (status, description) in problems
                .iter()
                .filter(|(status, _)| !(only_reads && ["409", "413"].contains(status)))
            {
                let content = Content::new(Some(Ref::from_schema_name("Problem")));
                let response = ResponseBuilder::new()
                    .description(*description)
                    .content(problem::MEDIA_TYPE, content);
                operation
                    .responses
                    .responses
                    .insert(status.to_string(), response.build().into());
            }
        }
    }
    document
}
