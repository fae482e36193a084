//! The run that a path names, and the runs that a query does.

use std::collections::HashMap;

use axum::extract::{self, FromRequestParts};
use axum::http::request::Parts;
use serde::Deserialize;
use utoipa::IntoParams;

use super::extract::{PageSize, Path};
use crate::client::SearchTerms;
use crate::model::RunId;
use crate::server::ServerState;
use crate::server::problem::Problem;
use crate::server::search::{read_terms, take_parameters};

/// The run whose id or key is the path's `{id}`.
#[derive(IntoParams)]
#[into_params(parameter_in = Path, names("id"))]
pub(super) struct RunPath(
    /// The run's id, or its idempotency key.
    #[param(value_type = String)]
    pub RunId,
);

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct KeyScope {
    /// The workflow whose key `id` is. Needed if several have it, or if the key is a UUID.
    workflow: Option<String>,
}

impl FromRequestParts<ServerState> for RunPath {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, server: &ServerState) -> Result<Self, Problem> {
        let Path(path) = Path::<HashMap<String, String>>::from_request_parts(parts, server).await?;
        let scope = take_parameters(&mut parts.uri, |name, _| name == "workflow");
        let KeyScope { workflow } = extract::Query::try_from_uri(&scope)?.0;
        let id = server.client.find_run(&path["id"], workflow.as_deref());
        Ok(Self(id.await?))
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct PageQuery {
    /// The `nextCursor` of the page before.
    pub cursor: Option<RunId>,
    /// At most this many. The default is 50 for a list, and 1,000 for a change.
    #[param(value_type = Option<u32>, minimum = 1, maximum = 1000)]
    pub limit: PageSize,
}

/// A page of the runs that match.
pub(super) struct RunQuery(pub SearchTerms, pub PageQuery);

impl<S: Sync> FromRequestParts<S> for RunQuery {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Problem> {
        let mut uri = parts.uri.clone();
        let page = take_parameters(&mut uri, |name, _| matches!(name, "cursor" | "limit"));
        Ok(Self(
            read_terms(uri)?,
            extract::Query::try_from_uri(&page)?.0,
        ))
    }
}
