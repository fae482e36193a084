//! Steps that create children: `start`, and `call` and `map`, which wait for their ends.

use std::sync::atomic::Ordering::Relaxed;

use super::{Execution, OpenStep};
use crate::model::children::ChildState;
use crate::model::{Failure, Json, Payload, RunId, StepKind, limits};
use crate::store::children::{ChildOutcome, NewChildren, ParentStep, Progress};
use crate::{Error, StageError, StageResult, telemetry};

/// How the message of a child's failure begins, in its parent.
const OF_CHILD: &str = "child run ";

impl OpenStep {
    /// Creates a child that goes its own way, and ends with its id.
    pub async fn start(self, workflow: &str, input: Json) -> StageResult<Json> {
        let child = NewChildren {
            workflow,
            version: None,
            inputs: &[input],
            max_concurrent: None,
            stops_at_failure: false,
            is_detached: true,
        };
        let created = self.create(child).await;
        let result = created.and_then(|run_id| Ok(Json::encode(&run_id)?));
        self.finish(result, None).await
    }

    /// Creates the children unless an earlier execution has, and ends with their outputs.
    pub async fn run_children(
        self,
        workflow: &str,
        version: Option<&str>,
        inputs: Vec<Json>,
        options: MapOptions,
    ) -> StageResult<Json> {
        if inputs.is_empty() {
            return self.finish(Ok(Json::trusted("[]")), None).await;
        }
        let execution = self.execution.clone();
        let mut nudges = execution.listen();
        let mut progress = if self.is_new {
            None
        } else {
            self.progress().await
        };
        if progress
            .as_ref()
            .is_none_or(|progress| progress.may_redrive)
        {
            let children = NewChildren {
                workflow,
                version,
                inputs: &inputs,
                max_concurrent: options.max_concurrent,
                stops_at_failure: !options.continue_on_failure,
                is_detached: false,
            };
            if let Err(error) = self.create(children).await {
                return self.finish(Err(error), None).await;
            }
            progress = None;
        }
        drop(inputs);
        loop {
            if let Some(progress) = progress.filter(|progress| progress.have_ended)
                && let Some(ended) = execution.or_halt(self.gather(&progress, options)).await
            {
                return self.finish(ended, None).await;
            }
            self.park_until_nudged(&mut nudges).await;
            progress = self.progress().await;
        }
    }

    fn as_parent(&self) -> ParentStep<'_> {
        ParentStep {
            claim: self.execution.claim,
            position: self.record.position,
            stage_id: self.execution.stage_id(),
            name: &self.record.name,
        }
    }

    async fn progress(&self) -> Option<Progress> {
        let execution = &self.execution;
        let read = || execution.store().children_progress(self.as_parent());
        execution.or_halt(execution.persist(read)).await
    }

    /// Returns the first. A refusal is the step's failure.
    async fn create(&self, children: NewChildren<'_>) -> StageResult<RunId> {
        let execution = &self.execution;
        if execution.has_children.load(Relaxed) {
            self.note_if_new();
        } else {
            // The run's end looks for children only once a record of such a step is committed.
            execution.commit_step(self.record.clone()).await;
            execution.has_children.store(true, Relaxed);
        }
        let offered = execution.services.offered_versions.get(children.workflow);
        let children = NewChildren {
            version: children.version.or(offered.map(String::as_str)),
            ..children
        };
        let traceparent = telemetry::traceparent();
        let start = || async {
            let store = execution.store();
            match store
                .start_children(self.as_parent(), &children, traceparent.as_deref())
                .await
            {
                Ok(first) => Ok(Ok(first)),
                Err(error @ Error::InvalidInput(_)) => {
                    Ok(Err(StageError::permanent(error).code(Failure::INVALID_STEP)))
                }
                // A deploy that is under way may yet bring it.
                Err(
                    error @ (Error::UnknownWorkflow(_)
                    | Error::UnknownVersion(_)
                    | Error::VersionRetired(_)),
                ) => Ok(Err(StageError::new(error).code(Failure::INVALID_STEP))),
                Err(error) => Err(error),
            }
        };
        execution.or_halt(execution.persist(start)).await
    }

    /// How the step ends, or `None` if a child has been redriven meanwhile.
    async fn gather(
        &self,
        progress: &Progress,
        options: MapOptions,
    ) -> StageResult<Option<StageResult<Json>>> {
        let execution = &self.execution;
        let culprit = progress
            .first_failure
            .filter(|_| !options.continue_on_failure);
        let mut next = culprit.unwrap_or(0);
        let mut items = String::new();
        let mut bytes = 0;
        let mut has_room = false;
        while next < progress.total {
            let small = execution.services.memory.small();
            let read = || {
                execution
                    .store()
                    .child_outcomes(progress.set_id, next, small)
            };
            let page = execution.persist(read).await?;
            if page.is_empty() {
                return Err(super::claim_lost());
            }
            next += page.len() as i32;
            bytes += page.iter().map(|child| child.bytes as usize).sum::<usize>();
            if bytes > limits::PAYLOAD_BYTES && culprit.is_none() {
                return Ok(Some(Err(self.too_large())));
            } else if bytes > small && !has_room {
                let is_all = next >= progress.total;
                execution
                    .make_room_for_output(if is_all { bytes } else { limits::PAYLOAD_BYTES })
                    .await;
                has_room = true;
            }
            for child in page {
                let item = match (execution.end_of(child).await?, options.continue_on_failure) {
                    (None, _) => return Ok(None),
                    (Some(Ok(_)), false) if culprit.is_some() => return Ok(None),
                    (Some(Ok(output)), false) => output,
                    (Some(Err(failure)), false) => {
                        return Ok(Some(Err(StageError::final_failure(failure))));
                    }
                    (Some(Ok(output)), true) => Json::object([("output", &output)]),
                    (Some(Err(failure)), true) => {
                        Json::object([("error", &Json::encode(&failure)?)])
                    }
                };
                if self.record.kind == StepKind::Call {
                    return Ok(Some(Ok(item)));
                }
                items.push(if items.is_empty() { '[' } else { ',' });
                items.push_str(item.as_str());
            }
        }
        items.push(']');
        if items.len() > limits::PAYLOAD_BYTES {
            return Ok(Some(Err(self.too_large())));
        }
        Ok(Some(Ok(Json::trusted(items))))
    }

    fn too_large(&self) -> StageError {
        let what = format!("the sum of the outputs of {}", self.record.name);
        let too_large = limits::too_large(&what, limits::PAYLOAD_BYTES);
        StageError::permanent(format_args!("{too_large}; its children keep theirs, so have them give less, such as where it is stored"))
            .code(Failure::INVALID_OUTPUT)
    }
}

/// How a step runs its children.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct MapOptions {
    pub max_concurrent: Option<u32>,
    pub continue_on_failure: bool,
}

impl Execution {
    /// A child's output or its failure. `None` if it is open.
    async fn end_of(&self, child: ChildOutcome) -> StageResult<Option<Result<Json, Failure>>> {
        let run_id = child.run_id;
        let Some(definition_id) = child.definition_id else {
            let message = format!("{OF_CHILD}{run_id} was deleted before its parent had read it");
            return Ok(Some(Err(Failure::new(Failure::CANCELLED, message))));
        };
        let definition = self
            .persist(|| self.store().definition(definition_id))
            .await?;
        if let Some(failure) = child.error {
            // A failure that has come up through several parents names the run where it began.
            if failure.message.starts_with(OF_CHILD) {
                return Ok(Some(Err(failure)));
            }
            let how = if child.state == ChildState::Cancelled {
                "was cancelled"
            } else {
                "failed"
            };
            let workflow = &definition.pair.workflow;
            let message = format!(
                "{OF_CHILD}{run_id} of {workflow} {how}: {}",
                failure.message
            );
            return Ok(Some(Err(Failure::new(&failure.code, message))));
        } else if child.state != ChildState::Completed {
            return Ok(None);
        }
        let structure = &definition.structure;
        let group = structure.output_group();
        if child.outputs.len() != group.stages.len() {
            return Ok(None);
        }
        let mut outputs = vec![];
        for column in &child.outputs {
            outputs.push(match Payload::from_column(column) {
                Payload::Inline(output) => output,
                large => self.persist(|| self.services.blobs.resolve(&large)).await?,
            });
        }
        Ok(Some(Ok(structure.join(group, &outputs))))
    }
}
