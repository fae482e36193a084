//! Finding overdue jobs, and keeping the hot tables quick.

use std::time::Duration;

use sqlx::FromRow;

use super::{JobKey, Store, jobs::Scope};
use crate::Result;

/// A job past a deadline of its claim, or the cursor of a stuck run.
#[derive(FromRow)]
pub(crate) struct Overdue {
    #[sqlx(flatten)]
    pub job: JobKey,
    pub is_stuck: bool,
}

/// What slows claims.
#[derive(FromRow)]
pub(crate) struct QueueHealth {
    pub dead_rows: i64,
    /// It keeps the dead rows there.
    pub oldest_transaction_seconds: i64,
}

impl Store {
    /// A run is stuck once nothing has been able to move it for `stuck_after`.
    pub async fn find_overdue(&self, scope: &Scope, stuck_after: Duration) -> Result<Vec<Overdue>> {
        let find = sql_file!("job_list_overdue", after "queue_list_allowed")
            .within(scope)
            .bind("stuck_seconds", stuck_after.as_secs_f64());
        self.all(find).await
    }

    /// Clears the dead rows at the head of the queues, which every claim would otherwise walk past.
    /// Autovacuum comes at most once a minute, too seldom for a busy fleet.
    pub async fn vacuum_queues(&self) -> Result<()> {
        let tables = ["job", "outbox", "tally_entry", "child_news"]
            .map(|table| format!("\"{}\".{table}", self.schema()));
        let options = "SKIP_LOCKED, INDEX_CLEANUP ON, TRUNCATE false, PARALLEL 0";
        self.script(format!("VACUUM ({options}) {}", tables.join(", ")))
            .await
    }

    /// Whether this role's `VACUUM` does anything. PostgreSQL skips the tables of others, with no
    /// error.
    pub async fn may_vacuum(&self) -> Result<bool> {
        let (may,) = self.one(sql_file!("job_check_vacuum_right")).await?;
        Ok(may)
    }

    pub async fn queue_health(&self) -> Result<QueueHealth> {
        self.one(sql!(
            "SELECT pg_stat_get_dead_tuples('job'::regclass) AS dead_rows,
                    coalesce(extract(epoch FROM now() - min(xact_start)), 0)::bigint AS oldest_transaction_seconds
             FROM pg_stat_activity WHERE datname = current_database() AND backend_type = 'client backend'"
        )).await
    }
}
