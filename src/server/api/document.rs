//! The parts of the OpenAPI document that no one route declares.

use serde_json::{Map, Value, json};
use utoipa::OpenApi;
use utoipa::openapi::path::Operation;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{Content, Ref, ResponseBuilder};

use crate::server::problem::{self, Problem};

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
pub(super) struct Document;

/// The problems that any operation can answer with.
const PROBLEMS: &[(&str, &str)] = &[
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
    (
        "409",
        "The request does not fit the present state, or several workflows have the key.",
    ),
    (
        "422",
        "A value does not fit the workflow's schema, or is past a limit.",
    ),
    ("500", "The database refused a statement."),
    (
        "503",
        "The database cannot be reached, or the server is busy. Try again.",
    ),
];

/// Those that only a POST can.
const POST_PROBLEMS: &[(&str, &str)] = &[
    ("408", "The body came too slowly."),
    ("413", "The body is past the limit."),
];

/// The document as it is served, given what the routes declare.
pub(super) fn complete(mut document: utoipa::openapi::OpenApi) -> String {
    add_shared_parts(&mut document);
    let mut document = serde_json::to_value(document).expect("the document has string keys only");
    name_journal_entries(&mut document["components"]["schemas"]);
    format!("{document:#}")
}

/// Adds what all operations share: the token, and the problems that they can answer with.
fn add_shared_parts(document: &mut utoipa::openapi::OpenApi) {
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    let components = document.components.get_or_insert_default();
    components.add_security_scheme("token", bearer);
    for path in document.paths.paths.values_mut() {
        for operation in path.get.iter_mut().chain(&mut path.delete) {
            add_problems(operation, PROBLEMS);
        }
        if let Some(post) = &mut path.post {
            add_problems(post, PROBLEMS);
            add_problems(post, POST_PROBLEMS);
        }
    }
}

fn add_problems(operation: &mut Operation, problems: &[(&str, &str)]) {
    for (status, description) in problems {
        let content = Content::new(Some(Ref::from_schema_name("Problem")));
        let response = ResponseBuilder::new()
            .description(*description)
            .content(problem::MEDIA_TYPE, content)
            .build();
        let responses = &mut operation.responses.responses;
        responses.insert(status.to_string(), response.into());
    }
}

/// Makes each kind of journal entry a whole object with a name, such as `LogEntry`. The derived
/// schema is an `allOf` around a `oneOf`, which generators of clients cannot make types of.
fn name_journal_entries(schemas: &mut Value) {
    let common = schemas["JournalEntry"]["allOf"][1].take();
    let entry = schemas
        .as_object_mut()
        .and_then(|schemas| schemas.remove("Entry"));
    let variants = entry.as_ref().and_then(|entry| entry["oneOf"].as_array());
    let mut options = vec![];
    let mut mapping = Map::new();
    for variant in variants.expect("`Entry` is an enum") {
        let kind = variant["properties"]["kind"]["enum"][0]
            .as_str()
            .expect("its tag is `kind`");
        let name = format!("{}{}Entry", kind[..1].to_uppercase(), &kind[1..]);
        let reference = format!("#/components/schemas/{name}");
        schemas[name] = json!({
            "description": variant["description"],
            "allOf": [{"$ref": "#/components/schemas/EntryHead"}, variant],
        });
        options.push(json!({"$ref": reference}));
        mapping.insert(kind.into(), reference.into());
    }
    schemas["EntryHead"] = common;
    schemas["JournalEntry"] = json!({
        "description": "One thing noted about a stage, with where and when.",
        "oneOf": options,
        "discriminator": {"propertyName": "kind", "mapping": mapping},
    });
}
