//! Putting stages in order, with the compiler checking that each fits the one before.

use std::collections::BTreeMap;
use std::{marker::PhantomData, sync::Arc};

use schemars::{JsonSchema, schema_for};

use super::built::{Built, Workflow};
use super::parallel::{Branches, Parallel};
use super::stage::Untyped;
use super::{Stage, StageCode};
use crate::model::{CleanupSpec, Group, Json, LabelPointers, Pair, RunEnd, Structure};

/// A workflow so far, whose last group gives an `O`.
///
/// A stage that wants anything else does not compile:
///
/// ```compile_fail,E0308
/// # use hostpool::{Context, Stage, Workflow};
/// let count = Stage::new("count", |text: String, _: Context| async move { Ok(text.len()) });
/// let shout = Stage::new("shout", |text: String, _: Context| async move { Ok(text.to_uppercase()) });
/// Workflow::builder("mismatched").pipe(count).pipe(shout);
/// ```
pub struct WorkflowBuilder<O> {
    draft: Draft,
    output: PhantomData<fn() -> O>,
}

struct Draft {
    id: String,
    label: Option<String>,
    structure: Structure,
    code: Vec<StageCode>,
    /// In the order in which they run.
    cleanups: Vec<(CleanupSpec, Untyped)>,
    max_concurrent_runs: Option<u32>,
    label_pointers: LabelPointers,
    /// The ids of the last group's stages, if the next stage takes their outputs as a tuple.
    tuple: Option<Arc<[String]>>,
}

impl Workflow {
    /// Begins a workflow whose runs take an `I`.
    pub fn builder<I: JsonSchema>(id: impl Into<String>) -> WorkflowBuilder<I> {
        let structure = Structure {
            input: schema_for!(I).to_value(),
            stages: vec![],
            groups: vec![],
            cleanups: vec![],
        };
        let draft = Draft {
            id: id.into(),
            label: None,
            structure,
            code: vec![],
            cleanups: vec![],
            max_concurrent_runs: None,
            label_pointers: LabelPointers::new(),
            tuple: None,
        };
        WorkflowBuilder {
            draft,
            output: PhantomData,
        }
    }
}

impl<O> WorkflowBuilder<O> {
    /// Labels this version, in place of the hash of its structure. A label must always stand for
    /// one structure.
    pub fn version(mut self, label: impl Into<String>) -> Self {
        self.draft.label = Some(label.into());
        self
    }

    /// Lets at most this many of its runs be under way at once, across all hosts. The others wait
    /// their turn.
    pub fn max_concurrent_runs(mut self, limit: u32) -> Self {
        self.draft.max_concurrent_runs = Some(limit);
        self
    }

    /// Gives each run the label `name`, with what its input has at a JSON Pointer such as
    /// `/customer/id`. A run whose input has nothing there gets no such label.
    pub fn label(mut self, name: impl Into<String>, pointer: impl Into<String>) -> Self {
        self.draft
            .label_pointers
            .insert(name.into(), pointer.into());
        self
    }

    /// Replaces the JSON Schema that the type gave for a run's input.
    pub fn input_schema(mut self, schema: serde_json::Value) -> Self {
        self.draft.structure.input = schema;
        self
    }

    /// Adds a stage that gets the previous group's output.
    pub fn pipe<N>(self, stage: Stage<O, N>) -> WorkflowBuilder<N> {
        self.group(
            Branches {
                stages: vec![stage.untyped],
                as_tuple: false,
            },
            false,
        )
    }

    /// Adds stages that all get the previous group's output and run at once.
    /// A tuple of stages gives a tuple of their outputs, and a `Vec` gives a map by stage id.
    pub fn parallel<P: Parallel<O>>(self, stages: P) -> WorkflowBuilder<P::Output> {
        self.group(stages.into_branches(), true)
    }

    /// Adds a stage that runs when the run has completed, failed or been cancelled, after any
    /// [undoing](Stage::undo). It changes neither the run's output nor its status.
    pub fn finally<N>(self, stage: Stage<RunEnd, N>) -> Self {
        self.finally_untyped(stage)
    }

    /// The stage's type must be able to read a [`RunEnd`].
    pub(crate) fn finally_untyped<I, N>(mut self, stage: Stage<I, N>) -> Self {
        self.draft
            .cleanups
            .push((CleanupSpec { undoes: None }, stage.untyped));
        self
    }

    /// Finishes the workflow. A host checks it when it starts.
    pub fn build(self) -> Workflow {
        let Draft {
            id,
            label,
            mut structure,
            mut code,
            cleanups,
            max_concurrent_runs,
            label_pointers,
            ..
        } = self.draft;
        let has_undone_cleanup = cleanups.iter().any(|(_, stage)| stage.undo.is_some());
        for (cleanup, stage) in cleanups {
            structure.cleanups.push(cleanup);
            structure.stages.push(stage.spec);
            code.push(stage.code.without_output());
        }
        let structure_hash = structure.hash();
        let pair = Pair {
            workflow: id,
            version: label.unwrap_or_else(|| structure_hash[..12].into()),
        };
        Workflow(Arc::new(Built {
            pair,
            structure,
            structure_hash,
            code,
            has_undone_cleanup,
            max_concurrent_runs,
            label_pointers,
        }))
    }

    pub(crate) fn group<N>(
        self,
        Branches { stages, as_tuple }: Branches,
        parallel: bool,
    ) -> WorkflowBuilder<N> {
        let mut draft = self.draft;
        let start = draft.code.len();
        let previous = std::mem::replace(
            &mut draft.tuple,
            as_tuple.then(|| stages.iter().map(|stage| stage.spec.id.clone()).collect()),
        );
        for Untyped {
            spec,
            mut code,
            undo,
        } in stages
        {
            if let Some(undo) = undo {
                let undoes = Some(draft.code.len());
                draft.cleanups.insert(0, (CleanupSpec { undoes }, *undo));
            }
            if let Some(ids) = previous.clone() {
                let body = code.body;
                code.body =
                    Arc::new(move |input, context| body(object_to_tuple(&input, &ids), context));
            }
            draft.structure.stages.push(spec);
            draft.code.push(code);
        }
        draft.structure.groups.push(Group {
            stages: start..draft.code.len(),
            parallel,
        });
        WorkflowBuilder {
            draft,
            output: PhantomData,
        }
    }
}

/// A parallel group's output is stored as an object keyed by stage id, whatever type the next stage
/// reads it as.
fn object_to_tuple(outputs: &Json, ids: &[String]) -> Json {
    let by_id: BTreeMap<String, &serde_json::value::RawValue> =
        serde_json::from_str(outputs.as_str()).unwrap_or_default();
    let values: Vec<_> = ids
        .iter()
        .filter_map(|id| Some(by_id.get(id)?.get()))
        .collect();
    Json::trusted(format!("[{}]", values.join(",")))
}

impl<O> std::fmt::Debug for WorkflowBuilder<O> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("WorkflowBuilder")
            .field("id", &self.draft.id)
            .field("stages", &self.draft.code.len())
            .finish_non_exhaustive()
    }
}
