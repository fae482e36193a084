//! Putting stages in order, with the compiler checking that each fits the one before.

use std::collections::{BTreeMap, HashSet};
use std::{fmt, marker::PhantomData, sync::Arc};

use schemars::{JsonSchema, schema_for};

use super::{Stage, StageCode};
use crate::model::schema::Schema;
use crate::model::{Group, Json, Pair, Span, StageSpec, Structure, check_name, limits};
use crate::{Error, Result};

/// One version of a workflow, ready for a [`Registry`](super::Registry).
#[derive(Clone)]
pub struct Workflow(Arc<Built>);

struct Built {
    pair: Pair,
    structure: Structure,
    structure_hash: String,
    code: Vec<StageCode>,
    max_concurrent_runs: Option<u32>,
}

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
    max_concurrent_runs: Option<u32>,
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
        };
        let draft = Draft {
            id: id.into(),
            label: None,
            structure,
            code: vec![],
            max_concurrent_runs: None,
            tuple: None,
        };
        WorkflowBuilder {
            draft,
            output: PhantomData,
        }
    }

    /// Its id.
    pub fn id(&self) -> &str {
        &self.0.pair.workflow
    }

    /// Its label, or else the hash of its structure.
    pub fn version(&self) -> &str {
        &self.0.pair.version
    }

    pub(crate) fn stage_count(&self) -> usize {
        self.0.code.len()
    }

    pub(crate) fn pair(&self) -> &Pair {
        &self.0.pair
    }

    pub(crate) fn structure(&self) -> &Structure {
        &self.0.structure
    }

    pub(crate) fn structure_hash(&self) -> &str {
        &self.0.structure_hash
    }

    pub(crate) fn max_concurrent_runs(&self) -> Option<i32> {
        self.0
            .max_concurrent_runs
            .map(|limit| limit.try_into().unwrap_or(i32::MAX))
    }

    pub(crate) fn code(&self, position: usize) -> &StageCode {
        &self.0.code[position]
    }

    /// Says what is wrong with it, if anything.
    pub(crate) fn check(&self) -> Result<(), String> {
        let Built {
            pair,
            structure,
            code,
            max_concurrent_runs,
            ..
        } = &*self.0;
        check_name("the workflow id", &pair.workflow)?;
        let in_workflow = |wrong: String| format!("workflow {}: {wrong}", pair.workflow);
        check_name("the version", &pair.version).map_err(in_workflow)?;
        Schema::compile(&structure.input)
            .map_err(|wrong| in_workflow(format!("its input schema is wrong: {wrong}")))?;
        if !(1..=limits::STAGES).contains(&code.len()) {
            return Err(in_workflow(format!(
                "it has {} stages, and must have 1 to {}",
                code.len(),
                limits::STAGES
            )));
        } else if structure.groups.iter().any(|group| group.stages.is_empty()) {
            return Err(in_workflow("a parallel group has no stages".into()));
        } else if *max_concurrent_runs == Some(0) {
            return Err(in_workflow("maxConcurrentRuns must be at least 1".into()));
        }
        let mut ids = HashSet::new();
        for (StageSpec { id, .. }, code) in structure.stages.iter().zip(code) {
            check_name("a stage id", id).map_err(in_workflow)?;
            code.retry
                .check()
                .map_err(|wrong| in_workflow(format!("stage {id}: {wrong}")))?;
            if code
                .default_config
                .as_ref()
                .is_some_and(|config| config.to_string().len() > limits::CONFIG_BYTES)
            {
                return Err(in_workflow(limits::too_large(
                    &format!("the config of stage {id}"),
                    limits::CONFIG_BYTES,
                )));
            } else if !ids.insert(id) {
                return Err(in_workflow(format!("two stages have the id {id}")));
            }
        }
        Ok(())
    }

    /// Refuses a stage's timeout that the host's cap would always cut short.
    pub(crate) fn check_timeouts(&self, cap: std::time::Duration) -> Result<()> {
        let timeouts = self
            .structure()
            .stages
            .iter()
            .zip(&self.0.code)
            .filter_map(|(spec, code)| Some((spec, code.timeout?)));
        match timeouts.into_iter().find(|(_, timeout)| *timeout > cap) {
            Some((spec, timeout)) => Err(Error::invalid_config(format!(
                "stage {} of workflow {} has a timeout of {}, longer than jobAbsoluteTimeout ({}); raise that, or set it to 0",
                spec.id,
                self.id(),
                Span(timeout),
                Span(cap)
            ))),
            None => Ok(()),
        }
    }
}

impl fmt::Debug for Workflow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Workflow({})", self.0.pair)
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

    /// Replaces the JSON Schema that the type gave for a run's input.
    pub fn input_schema(mut self, schema: serde_json::Value) -> Self {
        self.draft.structure.input = schema;
        self
    }

    /// Adds a stage that gets the previous group's output.
    pub fn pipe<N>(self, stage: Stage<O, N>) -> WorkflowBuilder<N> {
        self.group(
            Branches {
                stages: vec![(stage.spec, stage.code)],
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

    /// Finishes the workflow. A host checks it when it starts.
    pub fn build(self) -> Workflow {
        let Draft {
            id,
            label,
            structure,
            code,
            max_concurrent_runs,
            ..
        } = self.draft;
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
            max_concurrent_runs,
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
            as_tuple.then(|| stages.iter().map(|(spec, _)| spec.id.clone()).collect()),
        );
        for (spec, mut code) in stages {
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

/// The stages of a group, without their types.
pub struct Branches {
    stages: Vec<(StageSpec, StageCode)>,
    as_tuple: bool,
}

/// Stages that can run side by side on an `I`: a tuple of two to eight, or a `Vec`.
pub trait Parallel<I> {
    /// What the next stage gets.
    type Output;

    #[doc(hidden)]
    fn into_branches(self) -> Branches;
}

impl<I, O> Parallel<I> for Vec<Stage<I, O>> {
    type Output = BTreeMap<String, O>;

    fn into_branches(self) -> Branches {
        Branches {
            stages: self
                .into_iter()
                .map(|stage| (stage.spec, stage.code))
                .collect(),
            as_tuple: false,
        }
    }
}

macro_rules! parallel_tuples {
    ($(($($output:ident $index:tt),+))*) => {$(
        impl<I, $($output),+> Parallel<I> for ($(Stage<I, $output>,)+) {
            type Output = ($($output,)+);

            fn into_branches(self) -> Branches {
                Branches { stages: vec![$((self.$index.spec, self.$index.code)),+], as_tuple: true }
            }
        }
    )*};
}

parallel_tuples! {
    (A 0, B 1)
    (A 0, B 1, C 2)
    (A 0, B 1, C 2, D 3)
    (A 0, B 1, C 2, D 3, E 4)
    (A 0, B 1, C 2, D 3, E 4, F 5)
    (A 0, B 1, C 2, D 3, E 4, F 5, G 6)
    (A 0, B 1, C 2, D 3, E 4, F 5, G 6, H 7)
}

impl<O> std::fmt::Debug for WorkflowBuilder<O> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("WorkflowBuilder")
            .field("id", &self.draft.id)
            .field("stages", &self.draft.code.len())
            .finish_non_exhaustive()
    }
}

impl std::fmt::Debug for Branches {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Branches")
            .field("stages", &self.stages.len())
            .finish_non_exhaustive()
    }
}
