//! Creating the children of a step, and reading how they have ended.

use sqlx::FromRow;
use sqlx::postgres::PgBindIterExt;

use super::{Notice, Store};
use crate::Result;
use crate::model::children::ChildState;
use crate::model::job::ClaimKey;
use crate::model::{Children, DefinitionId, Failure, Json, RunId};

/// One read takes at most this many children's outcomes.
const PAGE: i64 = 2000;

/// The children that a step asks for.
pub(crate) struct NewChildren<'a> {
    pub workflow: &'a str,
    /// `None` leaves it to the route.
    pub version: Option<&'a str>,
    pub inputs: &'a [Json],
    pub max_concurrent: Option<u32>,
    pub stops_at_failure: bool,
    pub is_detached: bool,
}

/// The step of a stage that is executing.
#[derive(Clone, Copy)]
pub(crate) struct ParentStep<'a> {
    pub claim: ClaimKey,
    pub position: i32,
    pub stage_id: &'a str,
    pub name: &'a str,
}

/// How far a step's children are.
#[derive(FromRow)]
pub(crate) struct Progress {
    pub set_id: i64,
    pub total: i32,
    pub may_redrive: bool,
    pub have_ended: bool,
    /// The ordinal of the child that stopped the others, unless all have completed.
    pub first_failure: Option<i32>,
}

/// A child's present state.
#[derive(FromRow)]
pub(crate) struct ChildOutcome {
    pub run_id: RunId,
    /// `None` if it has been deleted.
    pub definition_id: Option<DefinitionId>,
    pub state: ChildState,
    pub error: Option<Failure>,
    /// Those of its last group, as columns.
    pub outputs: Vec<String>,
    pub bytes: i64,
}

impl Store {
    /// Creates a step's children, unless it has them. Returns the first.
    pub async fn start_children(
        &self,
        step: ParentStep<'_>,
        children: &NewChildren<'_>,
        traceparent: Option<&str>,
    ) -> Result<RunId> {
        let at_once = children
            .max_concurrent
            .map(|most| most.min(i32::MAX as u32) as i32);
        let start = sql!(
            "SELECT start_children($run, $branch, $token, $position, $stage, $step, $workflow, $version,
                                   $inputs, $at_once, $stops, $detached, $trace)"
        )
        .bind("run", step.claim.run_id)
        .bind("branch", step.claim.branch)
        .bind("token", step.claim.token)
        .bind("position", step.position)
        .bind("stage", step.stage_id)
        .bind("step", step.name)
        .bind("workflow", children.workflow)
        .bind("version", children.version)
        .bind("inputs", children.inputs.iter().map(Json::as_str).bind_iter())
        .bind("at_once", at_once)
        .bind("stops", children.stops_at_failure)
        .bind("detached", children.is_detached)
        .bind("trace", traceparent);
        let mut session = self.session().await?.patient();
        let (first,) = match session.one(start).await {
            Err(crate::Error::UnknownWorkflow(_)) => {
                drop(session);
                return Err(self.unknown_workflow(children.workflow).await);
            }
            started => started?,
        };
        session.commit().await?;
        self.notify(Notice::Work(children.workflow.into()));
        Ok(first)
    }

    /// `None` if the step has no children yet.
    pub async fn children_progress(&self, step: ParentStep<'_>) -> Result<Option<Progress>> {
        let read = sql_file!("child_read_progress")
            .bind("run", step.claim.run_id)
            .bind("position", step.position)
            .bind("step", step.name);
        self.optional(read).await
    }

    /// A page of a set's children, from the ordinal `first` on, with about `bytes` of outputs.
    pub async fn child_outcomes(
        &self,
        set_id: i64,
        first: i32,
        bytes: usize,
    ) -> Result<Vec<ChildOutcome>> {
        let read = sql_file!("child_read_outcomes")
            .bind("set", set_id)
            .bind("first", first)
            .bind("page", PAGE)
            .bind("page_bytes", bytes as i64);
        self.all(read).await
    }

    /// A run's children by step, in the order of their creation.
    pub async fn children(&self, run_id: RunId) -> Result<Vec<Children>> {
        let read = sql!(
            "SELECT stage_id, step, workflow, total, waiting, open, completed, failed, cancelled, is_detached,
                    position IS NULL AS is_superseded
             FROM child_set WHERE run_id = $run ORDER BY id + 0"
        );
        self.all(read.bind("run", run_id)).await
    }
}
