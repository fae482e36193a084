//! The parts of a request, read so that every refusal is a [`Problem`].

use std::fmt::Display;

use axum::extract::{self, FromRequest, FromRequestParts, Request};
use axum::http::HeaderMap;
use axum::http::request::Parts;
use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer};

use crate::model::Json;
use crate::server::buffer::API_BODY_BYTES;
use crate::server::problem::Problem;

macro_rules! refusing_with_a_problem {
    ($($name:ident),*) => {$(
        pub(super) struct $name<T>(pub T);

        impl<T: DeserializeOwned + Send, S: Send + Sync> FromRequestParts<S> for $name<T> {
            type Rejection = Problem;

            async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Problem> {
                Ok(Self(extract::$name::from_request_parts(parts, state).await?.0))
            }
        }
    )*};
}

refusing_with_a_problem!(Path, Query);

/// A body that is any JSON value. An empty one is `null`.
pub(super) struct JsonBody(pub Json);

impl<S: Send + Sync> FromRequest<S> for JsonBody {
    type Rejection = Problem;

    async fn from_request(request: Request, _: &S) -> Result<Self, Problem> {
        let text = read_body(request).await?;
        let parsed = if text.trim().is_empty() {
            Ok(Json::null())
        } else {
            Json::parse_owned(text)
        };
        parsed
            .map(Self)
            .map_err(|error| Problem::malformed(format!("the body: {error}")))
    }
}

/// A body that is a JSON object. An empty one, or `null`, is `{}`.
pub(super) struct ObjectBody<T>(pub T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for ObjectBody<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, _: &S) -> Result<Self, Problem> {
        let text = read_body(request).await?;
        let text = if matches!(text.trim(), "" | "null") {
            "{}"
        } else {
            &text
        };
        // Serde would also read a struct from an array.
        if !text.trim_start().starts_with('{') {
            return Err(Problem::malformed("the body must be a JSON object"));
        }
        let wrong = |error: &dyn Display| Problem::malformed(format!("the body: {error}"));
        let mut json = serde_json::Deserializer::from_str(text);
        let body = serde_path_to_error::deserialize(&mut json).map_err(|error| wrong(&error))?;
        json.end()
            .map(|()| Self(body))
            .map_err(|error| wrong(&error))
    }
}

async fn read_body(request: Request) -> Result<String, Problem> {
    let bytes = axum::body::to_bytes(request.into_body(), API_BODY_BYTES).await;
    let bytes = bytes.expect("the body was received before the handler was called");
    crate::text::read(&bytes[..], "the body", API_BODY_BYTES)
        .map_err(|error| Problem::malformed(error.to_string()))
}

pub(super) fn idempotency_key(headers: &HeaderMap) -> Result<Option<&str>, Problem> {
    let key = headers.get("idempotency-key");
    key.map(|key| str::from_utf8(key.as_bytes()))
        .transpose()
        .map_err(|_| crate::Error::invalid_input("the idempotency key is not UTF-8 text").into())
}

/// A number in a query, from `MIN` to `MAX`.
#[derive(Clone, Copy)]
pub(super) struct Within<const MIN: u32, const MAX: u32>(pub u32);

impl<'de, const MIN: u32, const MAX: u32> Deserialize<'de> for Within<MIN, MAX> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let number = u32::deserialize(deserializer)?;
        if !(MIN..=MAX).contains(&number) {
            return Err(D::Error::custom(format!("must be from {MIN} to {MAX}")));
        }
        Ok(Self(number))
    }
}

pub(super) type PageSize = Option<Within<1, 1000>>;

pub(super) fn page_size(asked: PageSize, default: usize) -> usize {
    asked.map_or(default, |size| size.0 as usize)
}
