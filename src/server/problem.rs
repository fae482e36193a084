//! Errors as RFC 9457 problems.

use axum::extract::rejection::{FormRejection, PathRejection, QueryRejection};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::{Serialize, Serializer};

use crate::Error;
use crate::model::limits;

pub(super) const MEDIA_TYPE: &str = "application/problem+json";

/// What went wrong, as in RFC 9457.
#[derive(Debug, Serialize, utoipa::ToSchema)]
pub(super) struct Problem {
    /// Always `about:blank`: `code` tells the kinds apart.
    r#type: &'static str,
    /// The phrase of the HTTP status.
    pub title: &'static str,
    /// The HTTP status.
    #[serde(serialize_with = "as_number")]
    #[schema(value_type = u16)]
    pub status: StatusCode,
    /// A stable name for the kind of error, such as `UNKNOWN_WORKFLOW`.
    code: &'static str,
    /// The cause, for people.
    pub detail: String,
}

fn as_number<S: Serializer>(status: &StatusCode, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_u16(status.as_u16())
}

impl Problem {
    pub fn new(status: StatusCode, code: &'static str, detail: impl Into<String>) -> Self {
        let title = status.canonical_reason().unwrap_or_default();
        Self {
            r#type: "about:blank",
            title,
            status,
            code,
            detail: limits::clip(detail.into()),
        }
    }

    /// The request is not as the OpenAPI document says.
    pub fn malformed(detail: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "MALFORMED_REQUEST", detail)
    }

    /// There is no room for the request now.
    pub fn busy(detail: &str) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "BUSY", detail)
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let status = match &error {
            Error::UnknownWorkflow(_) | Error::UnknownVersion(_) | Error::NotFound(_) => {
                StatusCode::NOT_FOUND
            }
            Error::VersionRetired(_) | Error::Conflict(_) | Error::IdempotencyConflict(_) => {
                StatusCode::CONFLICT
            }
            Error::InvalidInput(_) => StatusCode::UNPROCESSABLE_ENTITY,
            Error::Blob(crate::BlobError::Missing { .. }) => StatusCode::NOT_FOUND,
            Error::Blob(crate::BlobError::InAnotherStore { .. }) => StatusCode::CONFLICT,
            Error::NotMigrated => StatusCode::SERVICE_UNAVAILABLE,
            error if error.is_transient() => StatusCode::SERVICE_UNAVAILABLE,
            error => {
                tracing::error!(%error, "a request failed");
                StatusCode::INTERNAL_SERVER_ERROR
            }
        };
        Self::new(status, error.code(), error.to_string())
    }
}

macro_rules! malformed_if_rejected {
    ($($rejection:ty),*) => {$(
        impl From<$rejection> for Problem {
            fn from(rejection: $rejection) -> Self {
                Self::malformed(rejection.body_text())
            }
        }
    )*};
}

malformed_if_rejected!(FormRejection, PathRejection, QueryRejection);

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let retry = (self.status == StatusCode::SERVICE_UNAVAILABLE)
            .then_some([(header::RETRY_AFTER, "1")]);
        (
            self.status,
            retry,
            [(header::CONTENT_TYPE, MEDIA_TYPE)],
            axum::Json(self),
        )
            .into_response()
    }
}
