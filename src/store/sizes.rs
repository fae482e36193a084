//! How many bytes a read will take. PostgreSQL knows the length of a value without fetching it.

use sqlx::FromRow;

use super::Store;
use crate::Result;
use crate::model::{RunId, limits};

/// The sizes of a run's parts, in bytes. They are all zero if there is no such run.
#[derive(Clone, Copy, Default, FromRow)]
pub(crate) struct RunSizes {
    /// Its input, and the states of its stages.
    #[sqlx(try_from = "i64")]
    pub without_output: usize,
    /// The outputs that its last group has so far.
    #[sqlx(try_from = "i64")]
    pub output: usize,
    /// The largest output of any stage.
    #[sqlx(try_from = "i64")]
    pub largest_output: usize,
}

impl Store {
    pub async fn run_sizes(&self, run_id: RunId) -> Result<RunSizes> {
        let read = sql_file!("run_read_sizes")
            .bind("run_id", run_id)
            .bind("largest_payload", limits::PAYLOAD_BYTES as i32);
        Ok(self.optional(read).await?.unwrap_or_default())
    }

    /// The bytes in the first `limit` of a run's journal entries of each kind, after the id
    /// `after`.
    pub async fn journal_bytes(
        &self,
        run_id: RunId,
        kinds: &[&str],
        after: i64,
        limit: usize,
    ) -> Result<usize> {
        let read = sql_file!("journal_sum_bytes")
            .bind("run_id", run_id)
            .bind("kinds", kinds)
            .bind("after", after)
            .bind("limit", i64::try_from(limit).unwrap_or(i64::MAX));
        let (bytes,): (i64,) = self.one(read).await?;
        Ok(bytes as usize)
    }

    /// The bytes in a run's steps, without their results.
    pub async fn step_bytes(&self, run_id: RunId) -> Result<usize> {
        let read = sql!(
            "SELECT coalesce(sum(200 + octet_length(name) + coalesce(octet_length(error), 0)), 0)
             FROM step WHERE run_id = $run_id"
        );
        let (bytes,): (i64,) = self.one(read.bind("run_id", run_id)).await?;
        Ok(bytes as usize)
    }
}
