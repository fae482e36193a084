//! What the console shows beyond the lists: work over time, and the end of a log.

use std::time::Duration;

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
        let sum = sql_file!("tally_sum_by_period")
            .bind("definitions", definitions)
            .bind("period", period)
            .bind("periods", periods as i32);
        self.all(sum).await
    }

    pub async fn last_logs(&self, run_id: RunId, limit: usize) -> Result<Vec<JournalEntry>> {
        let read = sql_file!("journal_read_last_logs")
            .bind("run", run_id)
            .bind("limit", limit as i64);
        self.all(read).await
    }
}
