//! What the console shows beyond the lists: work over time, and the end of a log.

use std::time::Duration;

use sqlx::query;

use super::Store;
use crate::Result;
use crate::model::{Activity, DefinitionId, JournalEntry, RunId};

impl Store {
    pub async fn activity(
        &self,
        definitions: &[DefinitionId],
        period: Duration,
        periods: u32,
    ) -> Result<Vec<Activity>> {
        self.all(
            query(include_str!("sql/tally_sum_by_period.sql"))
                .bind(definitions)
                .bind(period)
                .bind(periods as i32),
        )
        .await
    }

    pub async fn last_logs(&self, run_id: RunId, limit: usize) -> Result<Vec<JournalEntry>> {
        let read = query(
            "SELECT * FROM (
               SELECT id, stage_id, attempt, at, entry FROM unnest(ARRAY['log', 'progress']) AS wanted(kind), LATERAL (
                 SELECT * FROM journal WHERE run_id = $1 AND kind = wanted.kind ORDER BY id DESC LIMIT $2) page
               ORDER BY id DESC LIMIT $2) last
             ORDER BY id",
        );
        self.all(read.bind(run_id).bind(limit as i64)).await
    }
}
