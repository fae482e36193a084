//! Reading durable steps.

use super::Store;
use crate::Result;
use crate::model::{Definition, Payload, RunId, Step, StepRecord};

/// A stage's steps are read with results of up to this many bytes in all. The rest are read one by
/// one.
const RESULT_BYTES: i64 = 1 << 20;

/// A step as a replay first reads it.
#[derive(Debug, sqlx::FromRow)]
pub(crate) struct RecordedStep {
    #[sqlx(flatten)]
    pub record: StepRecord,
    /// It has a result, which [`Store::step_result`] reads.
    pub lacks_result: bool,
}

impl Store {
    /// The steps of one stage.
    pub async fn recorded_steps(
        &self,
        run_id: RunId,
        position: usize,
    ) -> Result<Vec<RecordedStep>> {
        let read = sql_file!("step_read_for_replay")
            .bind("run", run_id)
            .bind("position", position as i32)
            .bind("result_bytes", RESULT_BYTES);
        self.all(read).await
    }

    pub async fn step_result(&self, run_id: RunId, step: &StepRecord) -> Result<Option<Payload>> {
        let read = sql!(
            "SELECT result FROM step WHERE run_id = $run AND position = $position AND name = $name"
        )
        .bind("run", run_id)
        .bind("position", step.position)
        .bind("name", &step.name);
        Ok(self.optional(read).await?.and_then(|(result,)| result))
    }

    /// How often a stage has been given new idempotency keys.
    pub async fn renewals(&self, run_id: RunId, stage_id: &str) -> Result<i64> {
        let count = sql!(
            "SELECT count(*) FROM journal WHERE run_id = $run AND kind = 'renewed' AND stage_id = $stage"
        );
        let (count,) = self
            .one(count.bind("run", run_id).bind("stage", stage_id))
            .await?;
        Ok(count)
    }

    /// A run's durable steps, in the order in which they began.
    pub async fn steps(&self, run_id: RunId, definition: &Definition) -> Result<Vec<Step>> {
        let read = sql!(
            "SELECT position, name, coalesce(action, kind) AS kind, started_at, deadline, finished_at, error, failures, retry_at,
                    CASE WHEN result IS NOT NULL THEN 'null' END AS result
             FROM step WHERE run_id = $run ORDER BY started_at"
        );
        let mut steps = vec![];
        for record in self.all::<StepRecord>(read.bind("run", run_id)).await? {
            // The run may have been moved since its definition was read.
            let Some(stage) = definition.structure.stages.get(record.position as usize) else {
                continue;
            };
            steps.push(Step {
                stage_id: stage.id.clone(),
                error: record.end().and_then(Result::err),
                name: record.name,
                kind: record.kind,
                started_at: record.started_at,
                deadline: record.deadline,
                finished_at: record.finished_at,
            });
        }
        Ok(steps)
    }
}
