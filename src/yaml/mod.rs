//! Workflows from YAML, built with the same builder and steps as those from Rust.

mod file;
mod load;

use std::path::Path;

use serde::Deserialize;

use self::file::{Action, Item, Located, StageFile, WorkflowFile};
use crate::action::{Call, Target};
use crate::model::{Json, StageKind};
use crate::{Context, Parallel, Poll, Stage, StageError, Workflow};

/// The workflows of a file, one to a YAML document.
fn parse(text: &str, folder: &Path) -> Result<Vec<Workflow>, String> {
    let mut workflows = vec![];
    for document in serde_yaml::Deserializer::from_str(text) {
        if let Some(Located(file)) = Option::<Located<WorkflowFile>>::deserialize(document)
            .map_err(|error| describe(&error, text))?
        {
            let workflow = build(file, folder)?;
            workflow.check()?;
            workflows.push(workflow);
        }
    }
    Ok(workflows)
}

/// The parser leaves out the position of an error at the very start.
fn describe(error: &serde_yaml::Error, text: &str) -> String {
    let (said, line) = (
        error.to_string(),
        error.location().map_or(1, |at| at.line()),
    );
    let place = if said.contains(" at line ") {
        String::new()
    } else {
        format!(" at line {line}")
    };
    let has_tab = text
        .lines()
        .nth(line - 1)
        .is_some_and(|line| line.trim_start_matches(' ').starts_with('\t'));
    format!(
        "{said}{place}{}",
        if has_tab {
            "; indent with spaces, not tabs"
        } else {
            ""
        }
    )
}

fn build(file: WorkflowFile, folder: &Path) -> Result<Workflow, String> {
    let mut builder = Workflow::builder::<Json>(file.id);
    if let Some(version) = file.version {
        builder = builder.version(version);
    }
    if let Some(schema) = file.input {
        builder = builder.input_schema(schema);
    }
    if let Some(limit) = file.max_concurrent_runs {
        builder = builder.max_concurrent_runs(limit);
    }
    for Located(item) in file.stages {
        builder = match item {
            Item::Stage(single) => builder.pipe(stage(*single, folder)?),
            Item::Parallel(group) => {
                let stages = group
                    .into_iter()
                    .map(|member| stage(member, folder))
                    .collect::<Result<Vec<_>, _>>()?;
                builder.group(stages.into_branches(), true)
            }
        };
    }
    Ok(builder.build())
}

fn stage(file: StageFile, folder: &Path) -> Result<Stage<Json, Json>, String> {
    let mut stage = match file.action {
        Action::Call(call) => {
            let kind = if matches!(call, Call::Exec(_)) {
                StageKind::Exec
            } else {
                StageKind::Http
            };
            let target = Target::new(call, file.needs, folder)?;
            let body = move |input: Json, context: Context| {
                let target = target.clone();
                async move {
                    target
                        .call(&input, &context, false)
                        .await?
                        .ok_or_else(|| StageError::new("not ready"))
                }
            };
            Stage::new(file.id, body).kind(kind)
        }
        Action::Poll {
            call,
            every,
            timeout,
        } => {
            let (target, poll) = (
                Target::new(call, file.needs, folder)?,
                Poll { every, timeout },
            );
            let body = move |input: Json, context: Context| {
                let target = target.clone();
                async move {
                    context
                        .wait_for("poll", poll, || target.call(&input, &context, true))
                        .await
                }
            };
            Stage::new(file.id, body).kind(StageKind::Poll)
        }
        Action::Sleep(duration) => {
            let body = move |input: Json, context: Context| async move {
                context.sleep("sleep", duration).await.map(|()| input)
            };
            Stage::new(file.id, body).kind(StageKind::Sleep)
        }
        Action::Signal { timeout } => {
            let body = move |_: Json, context: Context| async move {
                context.signal(context.stage_id(), timeout).await
            };
            Stage::new(file.id, body).kind(StageKind::Signal)
        }
    };
    if let Some(name) = file.name {
        stage = stage.name(name);
    }
    if let Some(timeout) = file.timeout {
        stage = stage.timeout(timeout);
    }
    if let Some(config) = file.config {
        stage = stage.config(config);
    }
    Ok(stage.retry(file.retry))
}
