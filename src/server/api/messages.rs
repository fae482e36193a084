//! Sending messages to a run, and listing them.

use axum::Json;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::LargeResult;
use super::choice::{KeyScope, RunPath};
use super::extract::{JsonBody, PageSize, Path, Query, idempotency_key, page_size};
use crate::client::{Message, Sent};
use crate::model::{self, MessageInfo, limits};
use crate::server::ServerState;
use crate::server::problem::Problem;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(super) struct ChannelPath {
    /// The channel.
    channel: String,
}

#[derive(IntoParams)]
#[into_params(parameter_in = Header)]
pub(super) struct MessageHeaders<'a> {
    /// The message's own key. It makes a repeat of the request send nothing more.
    #[param(
        rename = "Idempotency-Key",
        nullable = false,
        min_length = 1,
        max_length = 255
    )]
    idempotency_key: Option<&'a str>,
}

impl<'a> MessageHeaders<'a> {
    pub fn read(headers: &'a HeaderMap) -> Result<Self, Problem> {
        Ok(Self {
            idempotency_key: idempotency_key(headers)?,
        })
    }

    pub fn message(&self, channel: &str, payload: Option<model::Json>) -> Message {
        let message = Message::new(channel, payload);
        match self.idempotency_key {
            Some(key) => message.idempotency_key(key),
            None => message,
        }
    }
}

/// Send a run a message
///
/// The body is its payload. It is kept until a stage receives it.
#[utoipa::path(
    post, path = "/v1/runs/{id}/messages/{channel}", tag = "runs",
    params(RunPath, KeyScope, ChannelPath, MessageHeaders),
    request_body = Option<serde_json::Value>,
    responses(
        (status = 201, description = "The run has the message.", body = Sent),
        (status = 200, description = "The idempotency key already had this message.", body = Sent),
    ),
)]
pub(super) async fn send_message(
    State(server): State<ServerState>,
    RunPath(id): RunPath,
    Path(ChannelPath { channel }): Path<ChannelPath>,
    headers: HeaderMap,
    JsonBody(payload): JsonBody,
) -> Result<(StatusCode, Json<Sent>), Problem> {
    let message = MessageHeaders::read(&headers)?.message(&channel, Some(payload));
    let sent = server.client.send(id, message).await?;
    Ok((super::created_if(sent.is_new), Json(sent)))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(super) struct MessageQuery {
    /// The `nextCursor` of the page before.
    cursor: Option<i32>,
    /// At most this many.
    #[param(value_type = Option<u32>, minimum = 1, maximum = 1000, default = 50)]
    limit: PageSize,
}

/// A page of a run's messages, oldest first.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct MessagePage {
    messages: Vec<MessageInfo>,
    /// Gives what follows, now or later. An empty page means that there is no more yet.
    next_cursor: i32,
}

/// List a run's messages
#[utoipa::path(
    get, path = "/v1/runs/{id}/messages", tag = "runs", params(RunPath, KeyScope, MessageQuery),
    responses((status = 200, description = "A page.", body = MessagePage)),
)]
pub(super) async fn list_messages(
    State(server): State<ServerState>,
    RunPath(id): RunPath,
    Query(query): Query<MessageQuery>,
) -> LargeResult<MessagePage> {
    let after = query.cursor.unwrap_or_default();
    let limit = page_size(query.limit, 50);
    let turn = server.turns.take(limit * limits::EVENT_VALUE_BYTES).await?;
    let messages = server.client.messages(id, after, limit).await?;
    let next_cursor = messages.last().map_or(after, |message| message.number);
    Ok((
        turn,
        Json(MessagePage {
            messages,
            next_cursor,
        }),
    ))
}
