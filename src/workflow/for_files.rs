//! What only the stages of workflow files need of their [`Context`].

use super::{Context, StageResult};
use crate::model::Json;

impl Context {
    /// The version of the workflow whose code this is.
    pub(crate) fn version(&self) -> &str {
        self.0.workflow.version()
    }

    /// The ids of the stages whose outputs this one may read.
    pub(crate) fn earlier_stages(&self) -> Vec<&str> {
        let structure = &self.0.definition.structure;
        let stages = structure.stages.iter().enumerate();
        stages
            .filter(|(position, _)| structure.precedes(*position, self.0.position))
            .map(|(_, stage)| stage.id.as_str())
            .collect()
    }

    /// Whether an earlier execution has recorded a step.
    pub(crate) fn has_begun(&self) -> bool {
        self.0.has_recorded_steps()
    }

    /// Has the stage recorded as skipped when it returns.
    pub(crate) fn skip(&self) {
        self.0.skip();
    }

    /// Like [`run_input`](Self::run_input), without a copy.
    pub(crate) async fn run_input_json(&self) -> StageResult<Json> {
        self.0.read_run_input().await
    }

    /// Waits until the host has memory for `value` in place of the stage's input.
    pub(crate) async fn replace_input(&self, value: Json) -> StageResult<Json> {
        self.0.replace_input(value).await
    }
}
