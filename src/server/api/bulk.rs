//! Cancelling, redriving and purging the runs that match, a page at a time.

use axum::Json;
use axum::extract::State;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::JsonResult;
use super::choice::{PageQuery, RunQuery};
use super::extract::{ObjectBody, page_size};
use crate::client::SearchTerms;
use crate::model::{RedriveFrom, RunId, RunStatus};
use crate::server::ServerState;
use crate::store::search::Search;
use crate::{Client, Error, Result};

/// What became of a page of runs.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct BulkReport {
    /// How many runs the page had.
    matched: usize,
    /// How many of them were changed.
    changed: usize,
    /// Gives the next page. It is null on the last.
    next_cursor: Option<RunId>,
}

/// What became of a page of runs that were to be cancelled.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct BulkCancelReport {
    #[serde(flatten)]
    page: BulkReport,
    /// How many of them are still open, because their clean-ups run.
    cleaning_up: usize,
}

/// The runs that one request is about.
struct Chosen {
    search: Search,
    ids: Vec<RunId>,
    next_cursor: Option<RunId>,
}

impl Chosen {
    async fn find(
        client: &Client,
        RunQuery(terms, page): RunQuery,
        usual: &[RunStatus],
        allows_all: bool,
    ) -> Result<Self> {
        if terms == SearchTerms::default() && !allows_all {
            return Err(Error::invalid_input(
                r#"give a filter in the query, or {"all": true} in the body"#,
            ));
        }
        terms.check_status(usual).map_err(Error::invalid_input)?;
        let search = client.search_for(&terms, usual).await?;
        let limit = page_size(page.limit, 1000);
        let (ids, next_cursor) = client.page(&search, page.cursor, limit).await?;
        Ok(Self {
            search,
            ids,
            next_cursor,
        })
    }

    fn report(self, changed: usize) -> BulkReport {
        BulkReport {
            matched: self.ids.len(),
            changed,
            next_cursor: self.next_cursor,
        }
    }
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct BulkRequest {
    /// Allows a request without a filter.
    #[serde(default)]
    all: bool,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct BulkCancelRequest {
    /// Allows a request without a filter.
    #[serde(default)]
    all: bool,
    /// It becomes the message of the runs' errors.
    reason: Option<String>,
    /// Skip their clean-ups and those of their descendants, and abort those that are running.
    #[serde(default)]
    force: bool,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct BulkRedriveRequest {
    /// Allows a request without a filter.
    #[serde(default)]
    all: bool,
    /// Take the finished runs with a failed clean-up, and run only those clean-ups again.
    #[serde(default)]
    cleanup: bool,
}

/// Cancel the open runs that match
#[utoipa::path(
    post, path = "/v1/bulk/cancel", tag = "runs", params(SearchTerms, PageQuery),
    request_body = Option<BulkCancelRequest>,
    responses((status = 200, description = "A page is done.", body = BulkCancelReport)),
)]
pub(super) async fn cancel_runs(
    State(ServerState { client, .. }): State<ServerState>,
    query: RunQuery,
    ObjectBody(request): ObjectBody<BulkCancelRequest>,
) -> JsonResult<BulkCancelReport> {
    let open = [RunStatus::Pending, RunStatus::Running];
    let chosen = Chosen::find(&client, query, &open, request.all).await?;
    let done = client
        .cancel_and_report(&chosen.ids, request.reason.as_deref(), request.force)
        .await?;
    Ok(Json(BulkCancelReport {
        page: chosen.report(done.cancelled),
        cleaning_up: done.cleaning_up,
    }))
}

/// Reopen the failed runs that match, where they stopped
///
/// `status` chooses other finished runs. One that cannot be redriven is passed over.
#[utoipa::path(
    post, path = "/v1/bulk/redrive", tag = "runs", params(SearchTerms, PageQuery),
    request_body = Option<BulkRedriveRequest>,
    responses((status = 200, description = "A page is done.", body = BulkReport)),
)]
pub(super) async fn redrive_runs(
    State(ServerState { client, .. }): State<ServerState>,
    RunQuery(mut terms, page): RunQuery,
    ObjectBody(request): ObjectBody<BulkRedriveRequest>,
) -> JsonResult<BulkReport> {
    let (from, usual): (_, &[_]) = if request.cleanup {
        terms.failed_cleanup.get_or_insert(true);
        (RedriveFrom::Cleanup, &RunStatus::FINISHED)
    } else {
        (RedriveFrom::Failure, &[RunStatus::Failed])
    };
    let chosen = Chosen::find(&client, RunQuery(terms, page), usual, request.all).await?;
    let mut redriven = 0;
    for id in &chosen.ids {
        match client.redrive(*id, from.clone()).await {
            Ok(()) => redriven += 1,
            Err(Error::Conflict(_) | Error::NotFound(_) | Error::VersionRetired(_)) => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(Json(chosen.report(redriven)))
}

/// Delete the finished runs that match
///
/// One that is still needed, as for its undelivered events or by its parent, is passed over.
#[utoipa::path(
    post, path = "/v1/bulk/purge", tag = "runs", params(SearchTerms, PageQuery),
    request_body = Option<BulkRequest>,
    responses((status = 200, description = "A page is done.", body = BulkReport)),
)]
pub(super) async fn purge_runs(
    State(ServerState { client, .. }): State<ServerState>,
    query: RunQuery,
    ObjectBody(request): ObjectBody<BulkRequest>,
) -> JsonResult<BulkReport> {
    let chosen = Chosen::find(&client, query, &RunStatus::FINISHED, request.all).await?;
    let purged = client.delete_found(&chosen.search, &chosen.ids).await?;
    Ok(Json(chosen.report(purged)))
}
