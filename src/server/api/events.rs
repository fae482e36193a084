//! Undelivered events and dead letters.

use axum::Json;
use axum::extract::State;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::create::whole;
use super::extract::{ObjectBody, PageSize, Query, page_size};
use super::{JsonResult, LargeResult};
use crate::Error;
use crate::client::EventFilter;
use crate::model::{DeadLetter, EventBacklog, RunId};
use crate::server::ServerState;

/// Count each workflow's undelivered events
#[utoipa::path(get, path = "/v1/events", tag = "events", responses((status = 200, description = "By workflow.", body = Vec<EventBacklog>)))]
pub(super) async fn list_event_backlogs(
    State(server): State<ServerState>,
) -> JsonResult<Vec<EventBacklog>> {
    Ok(Json(server.client.event_backlogs().await?))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct DeadLetterQuery {
    /// Only those of this workflow.
    workflow: Option<String>,
    /// Only that of this run.
    run_id: Option<RunId>,
    /// At most this many.
    #[param(value_type = Option<u32>, minimum = 1, maximum = 1000, default = 100)]
    limit: PageSize,
}

/// List dead letters
#[utoipa::path(get, path = "/v1/dead-letters", tag = "events", params(DeadLetterQuery), responses(
    (status = 200, description = "Those of the oldest runs first.", body = Vec<DeadLetter>),
))]
pub(super) async fn list_dead_letters(
    State(server): State<ServerState>,
    Query(query): Query<DeadLetterQuery>,
) -> LargeResult<Vec<DeadLetter>> {
    let filter = EventFilter {
        workflow: query.workflow,
        run_id: query.run_id,
        sequence: None,
    };
    let limit = page_size(query.limit, 100);
    let turn = server.turns.take_for_rows(2 * limit).await?;
    let letters = server.client.dead_letters(&filter, limit).await?;
    Ok((turn, Json(letters)))
}

/// Which dead letters. With neither a workflow nor a run, all of them.
#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct DeadLetterChoice {
    /// Only those of this workflow.
    workflow: Option<String>,
    /// Only that of this run.
    run_id: Option<RunId>,
    /// With `runId`: only if it is still this event, by the `sequence` that it was listed with.
    #[serde(default, deserialize_with = "whole")]
    #[schema(minimum = 1, maximum = 2147483647)]
    sequence: Option<i32>,
}

impl From<DeadLetterChoice> for EventFilter {
    fn from(choice: DeadLetterChoice) -> Self {
        Self {
            workflow: choice.workflow,
            run_id: choice.run_id,
            sequence: choice.sequence,
        }
    }
}

/// How many dead letters a request was applied to.
#[derive(Serialize, ToSchema)]
pub(super) struct Released {
    count: u64,
}

/// Try dead letters again, with a new retry budget
#[utoipa::path(post, path = "/v1/dead-letters/replay", tag = "events", request_body = Option<DeadLetterChoice>, responses(
    (status = 200, description = "They are queued again.", body = Released),
))]
pub(super) async fn replay_dead_letters(
    State(server): State<ServerState>,
    ObjectBody(choice): ObjectBody<DeadLetterChoice>,
) -> JsonResult<Released> {
    Ok(Json(Released {
        count: server.client.replay_dead_letters(&choice.into()).await?,
    }))
}

/// Drop dead letters for good
///
/// The events behind them are then delivered. It cannot be undone, so it needs a workflow or a run.
/// Give `sequence` too, so that a late or repeated request cannot drop the run's next event.
#[utoipa::path(post, path = "/v1/dead-letters/discard", tag = "events", request_body = DeadLetterChoice, responses(
    (status = 200, description = "They are gone.", body = Released),
))]
pub(super) async fn discard_dead_letters(
    State(server): State<ServerState>,
    ObjectBody(choice): ObjectBody<DeadLetterChoice>,
) -> JsonResult<Released> {
    if choice.workflow.is_none() && choice.run_id.is_none() {
        return Err(Error::invalid_input(
            "say whose dead letters to discard: give workflow or runId",
        )
        .into());
    }
    Ok(Json(Released {
        count: server.client.discard_dead_letters(&choice.into()).await?,
    }))
}
