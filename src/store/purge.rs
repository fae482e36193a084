//! Deleting finished runs with all that belongs to them.

use std::time::Duration;

use super::Store;
use crate::Result;
use crate::model::{DefinitionId, RunId, RunStatus, Timestamp};

/// The finished runs of one definition and status, from the oldest on.
#[derive(Debug, sqlx::FromRow)]
pub(crate) struct PurgeRange {
    definition_id: DefinitionId,
    status: RunStatus,
    finished_before: Timestamp,
    /// When the oldest row of the outbox was written, and the last run id that its newest could
    /// name.
    undelivered_from: Option<Timestamp>,
    undelivered_until: Option<RunId>,
    /// How far the purge has come, so that no page walks past the rows of those before.
    after: RunId,
}

/// Which relatives keep a finished run from being deleted.
#[derive(sqlx::FromRow)]
pub(crate) struct FamilyNeed {
    pub by_anyone: bool,
    pub by_children: bool,
}

impl Store {
    /// The ranges that may hold a run that finished longer ago than `age`.
    pub async fn purge_ranges(
        &self,
        definitions: &[DefinitionId],
        statuses: &[RunStatus],
        age: Duration,
    ) -> Result<Vec<PurgeRange>> {
        let list = sql_file!("result_list_purgeable")
            .bind("definitions", definitions)
            .bind("statuses", statuses)
            .bind("age_seconds", age.as_secs_f64());
        self.all(list).await
    }

    /// Deletes the next `page` runs of `range`, and says how many there were.
    pub async fn purge_page(&self, range: &mut PurgeRange, page: u32) -> Result<usize> {
        let purge = sql_file!("run_delete", after "result_lock_range_if_delivered")
            .bind("definition", range.definition_id)
            .bind("status", range.status)
            .bind("cutoff", range.finished_before)
            .bind("after", range.after)
            .bind("page", i64::from(page))
            .bind("undelivered_from", range.undelivered_from)
            .bind("undelivered_until", range.undelivered_until);
        let (purged,): (Vec<RunId>,) = self.one(purge).await?;
        range.after = purged.iter().copied().max().unwrap_or(range.after);
        Ok(purged.len())
    }

    /// Deletes those of `ids` that ended with one of `statuses` before any `cutoff` and that nothing
    /// needs any more, and says how many those were.
    pub async fn delete_runs(
        &self,
        ids: &[RunId],
        statuses: &[RunStatus],
        cutoff: Option<Timestamp>,
    ) -> Result<usize> {
        let delete = sql_file!("run_delete", after "result_lock_if_delivered")
            .bind("ids", ids)
            .bind("statuses", statuses)
            .bind("cutoff", cutoff);
        let (deleted,): (Vec<RunId>,) = self.one(delete).await?;
        Ok(deleted.len())
    }

    pub async fn family_need(&self, run_id: RunId) -> Result<FamilyNeed> {
        let read = sql!(
            "SELECT is_needed_by_family($run) AS by_anyone,
                    EXISTS (SELECT FROM child_set s WHERE run_id = $run AND NOT is_detached AND is_unsettled(s)) AS by_children"
        );
        self.one(read.bind("run", run_id)).await
    }
}
