//! Makes [`Workflow`]s of what a file declares.

use std::sync::Arc;

use super::action::{Action, Map};
use super::file::WorkflowFile;
use super::perform;
use super::stage::StageFile;
use crate::model::Json;
use crate::{Parallel, Stage, Workflow};

/// The file's workflow, and then one for each `map` that has an `exec` or `http` of its own.
pub(super) fn workflows(file: &WorkflowFile) -> Vec<Workflow> {
    let parent = workflow(file);
    let children = file
        .stages()
        .filter_map(|parent_stage| match &parent_stage.action {
            Action::Map(map) => own_workflow(map, parent.version()),
            _ => None,
        });
    [parent.clone()].into_iter().chain(children).collect()
}

fn workflow(file: &WorkflowFile) -> Workflow {
    let mut builder = Workflow::builder::<Json>(&file.id);
    if let Some(version) = &file.version {
        builder = builder.version(version);
    }
    if let Some(schema) = &file.input {
        builder = builder.input_schema(schema.clone());
    }
    for (label, pointer) in &file.labels {
        builder = builder.label(label, pointer);
    }
    if let Some(limit) = file.max_concurrent_runs {
        builder = builder.max_concurrent_runs(limit);
    }
    for group in &file.groups {
        let stages: Vec<_> = group.stages.iter().map(stage).collect();
        builder = builder.group(stages.into_branches(), group.is_parallel);
    }
    for clean_up in &file.finally {
        builder = builder.finally_untyped(stage(clean_up));
    }
    builder.build()
}

fn own_workflow(map: &Map, parents_version: &str) -> Option<Workflow> {
    let builder = Workflow::builder::<Json>(&map.workflow)
        .version(map.own_version(parents_version)?)
        .pipe(stage(map.own_stage.as_ref()?));
    Some(builder.build())
}

fn stage(file: &Arc<StageFile>) -> Stage<Json, Json> {
    let declared = file.clone();
    let body = move |input, context| perform::stage(declared.clone(), input, context);
    let mut built = Stage::untyped(&file.id, body)
        .kind(file.action.kind())
        .retry(file.attempts.retry);
    if let Some(name) = &file.name {
        built = built.name(name);
    }
    if let Some(timeout) = file.attempts.timeout {
        built = built.timeout(timeout);
    }
    if let Some(config) = &file.config {
        built = built.config(config.clone());
    }
    if let Some(undo) = &file.undo {
        built = built.undo(stage(undo));
    }
    built
}
