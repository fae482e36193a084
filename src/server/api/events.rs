//! Undelivered events and dead letters.

use axum::Json;
use axum::extract::State;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::Answer;
use super::extract::{Body, PageSize, Query, page_size};
use crate::Error;
use crate::client::EventFilter;
use crate::model::{DeadLetter, EventBacklog, RunId};
use crate::server::Served;

/// Count each workflow's undelivered events
#[utoipa::path(get, path = "/v1/events", tag = "events", responses((status = 200, description = "By workflow.", body = Vec<EventBacklog>)))]
pub(super) async fn list_event_backlogs(State(served): State<Served>) -> Answer<Vec<EventBacklog>> {
    Ok(Json(served.client.event_backlogs().await?))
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
    State(served): State<Served>,
    Query(query): Query<DeadLetterQuery>,
) -> Answer<Vec<DeadLetter>> {
    let filter = EventFilter {
        workflow: query.workflow,
        run_id: query.run_id,
    };
    Ok(Json(
        served
            .client
            .dead_letters(&filter, page_size(query.limit, 100))
            .await?,
    ))
}

/// Which dead letters. With neither a workflow nor a run, all of them.
#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct DeadLetterChoice {
    /// Only those of this workflow.
    workflow: Option<String>,
    /// Only that of this run.
    run_id: Option<RunId>,
}

impl From<DeadLetterChoice> for EventFilter {
    fn from(DeadLetterChoice { workflow, run_id }: DeadLetterChoice) -> Self {
        Self { workflow, run_id }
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
    State(served): State<Served>,
    Body(choice): Body<DeadLetterChoice>,
) -> Answer<Released> {
    Ok(Json(Released {
        count: served.client.replay_dead_letters(&choice.into()).await?,
    }))
}

/// Drop dead letters for good
///
/// The events behind them are then delivered. It cannot be undone, so it needs a workflow or a run.
#[utoipa::path(post, path = "/v1/dead-letters/discard", tag = "events", request_body = DeadLetterChoice, responses(
    (status = 200, description = "They are gone.", body = Released),
))]
pub(super) async fn discard_dead_letters(
    State(served): State<Served>,
    Body(choice): Body<DeadLetterChoice>,
) -> Answer<Released> {
    if choice.workflow.is_none() && choice.run_id.is_none() {
        return Err(Error::invalid_input(
            "say whose dead letters to discard: give workflow or runId",
        )
        .into());
    }
    Ok(Json(Released {
        count: served.client.discard_dead_letters(&choice.into()).await?,
    }))
}
