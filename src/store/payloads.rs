//! Reading inputs and outputs, and how large they are.

use std::ops::Range;

use super::Store;
use crate::Result;
use crate::model::{Json, Payload, RunId, limits};

/// A stored value's size, and the value unless it was too large to be read unprepared.
#[derive(Debug, sqlx::FromRow)]
pub(crate) struct Measured {
    #[sqlx(try_from = "i32")]
    pub bytes: usize,
    pub value: Option<Json>,
}

impl Store {
    /// A run's input, with its value if that has at most `bytes`.
    pub async fn run_input(&self, run_id: RunId, bytes: usize) -> Result<Measured> {
        let read = sql!(
            "SELECT octet_length(input) AS bytes, CASE WHEN octet_length(input) <= $bytes THEN input END AS value
             FROM run WHERE id = $run"
        );
        let found = self
            .optional(read.bind("run", run_id).bind("bytes", bytes as i64))
            .await?;
        found.ok_or_else(|| run_id.not_found())
    }

    /// The outputs of the completed stages at `positions`, in order.
    pub async fn stage_outputs(
        &self,
        run_id: RunId,
        positions: Range<usize>,
    ) -> Result<Vec<Payload>> {
        let read = sql!(
            "SELECT output FROM stage
             WHERE run_id = $run AND position >= $first AND position < $end AND output IS NOT NULL
             ORDER BY position"
        )
        .bind("run", run_id)
        .bind("first", positions.start as i32)
        .bind("end", positions.end as i32);
        let outputs = self.all(read).await?;
        Ok(outputs.into_iter().map(|(output,)| output).collect())
    }

    /// The bytes of those outputs together, as far as they are known.
    pub async fn stage_output_bytes(
        &self,
        run_id: RunId,
        positions: Range<usize>,
    ) -> Result<usize> {
        let read = sql_file!("stage_sum_output_bytes")
            .bind("run", run_id)
            .bind("first", positions.start as i32)
            .bind("end", positions.end as i32)
            .bind("unknown_size", limits::INLINE_BYTES as i32);
        let (bytes,): (i64,) = self.one(read).await?;
        Ok(bytes as usize)
    }
}
