//! Makes a [`Workflow`] of what a file declares.

use super::file::{Action, StageFile, WorkflowFile};
use crate::action::Callee;
use crate::model::{Json, StageKind};
use crate::{Context, Parallel, Stage, StageError, Workflow};

pub(super) fn workflow(file: &WorkflowFile) -> Workflow {
    let mut builder = Workflow::builder::<Json>(&file.id);
    if let Some(version) = &file.version {
        builder = builder.version(version);
    }
    if let Some(schema) = &file.input {
        builder = builder.input_schema(schema.clone());
    }
    if let Some(limit) = file.max_concurrent_runs {
        builder = builder.max_concurrent_runs(limit);
    }
    for group in &file.groups {
        let stages: Vec<_> = group.stages.iter().map(stage).collect();
        builder = builder.group(stages.into_branches(), group.is_parallel);
    }
    builder.build()
}

fn stage(file: &StageFile) -> Stage<Json, Json> {
    let mut stage = act(&file.id, file.action.clone()).retry(file.retry);
    if let Some(name) = &file.name {
        stage = stage.name(name);
    }
    if let Some(timeout) = file.timeout {
        stage = stage.timeout(timeout);
    }
    if let Some(config) = &file.config {
        stage = stage.config(config.clone());
    }
    stage
}

fn act(id: &str, action: Action) -> Stage<Json, Json> {
    match action {
        Action::Call(target) => {
            let kind = match *target {
                Callee::Exec(_) => StageKind::Exec,
                Callee::Http(_) => StageKind::Http,
            };
            let body = move |input: Json, context: Context| {
                let target = target.clone();
                async move {
                    let output = target.call(&input, &context, false).await?;
                    output.ok_or_else(|| StageError::new("not ready"))
                }
            };
            Stage::untyped(id, body).kind(kind)
        }
        Action::Poll(target, poll) => {
            let body = move |input: Json, context: Context| {
                let target = target.clone();
                async move {
                    let check = || target.call(&input, &context, true);
                    context.wait_for_json("poll", poll, check).await
                }
            };
            Stage::untyped(id, body).kind(StageKind::Poll)
        }
        Action::Sleep(duration) => {
            let body = move |input: Json, context: Context| async move {
                context.sleep("sleep", duration).await.map(|()| input)
            };
            Stage::untyped(id, body).kind(StageKind::Sleep)
        }
        Action::Signal { timeout } => {
            let body = move |_: Json, context: Context| async move {
                context.signal(context.stage_id(), timeout).await
            };
            Stage::untyped(id, body).kind(StageKind::Signal)
        }
    }
}
