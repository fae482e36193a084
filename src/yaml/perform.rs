//! Executes a file's stage, with the same steps that a stage in Rust has.

use std::sync::Arc;

use futures::FutureExt;
use serde::de::IgnoredAny;
use serde_json::json;

use super::action::{Action, Branch, Map, Patience, RACE_STEP};
use super::evaluate;
use super::stage::StageFile;
use crate::model::{Failure, Json};
use crate::workflow::check_width;
use crate::{Context, StageError, StageResult};

pub(super) async fn stage(
    stage: Arc<StageFile>,
    mut input: Json,
    context: Context,
) -> StageResult<Json> {
    // A deploy may have changed the condition since it let the stage begin.
    if let Some(condition) = &stage.condition
        && !context.has_begun()
        && !evaluate::condition(condition, &input, &context)
            .boxed()
            .await?
    {
        context.skip();
        return Ok(input);
    }
    if let Some(with) = &stage.with {
        let value = evaluate::value(with, input, &context).boxed().await?;
        input = context.replace_input(value).await?;
    }
    let step = match &stage.action {
        Action::Race(branches) => return race(branches, input, &context).boxed().await,
        Action::Signal(_) => context.stage_id(),
        Action::Poll(..) => "poll",
        Action::Sleep(_) => "sleep",
        Action::Receive(..) => "receive",
        Action::Call(_) => "call",
        Action::Start(_) => "start",
        Action::Map(_) => "map",
        Action::Pass | Action::Invoke(_) => "",
    };
    act(&stage.action, step, input, &context).await
}

/// `step` is the name of its step, if it has one.
async fn act(action: &Action, step: &str, input: Json, context: &Context) -> StageResult<Json> {
    match action {
        Action::Pass => Ok(input),
        Action::Invoke(callee) => {
            let output = callee.call(&input, context, false).await?;
            output.ok_or_else(|| StageError::new("not ready"))
        }
        Action::Poll(callee, poll) => {
            let check = || callee.call(&input, context, true);
            context.wait_for_json(step, *poll, check).await
        }
        Action::Sleep(duration) => context.sleep(step, *duration).await.map(|()| input),
        Action::Signal(patience) => {
            or_default(context.signal(step, patience.timeout).await, patience)
        }
        Action::Receive(channel, patience) => {
            let message = context.receive(step, channel, patience.timeout).await;
            or_default(message, patience)
        }
        Action::Call(workflow) => context.call(step, workflow, input).await,
        Action::Start(workflow) => {
            let run_id = context.start(step, workflow, input).await?;
            Ok(Json::encode(&json!({"runId": run_id}))?)
        }
        Action::Map(settings) => map(settings, step, input, context).await,
        Action::Race(_) => unreachable!("no race is a branch"),
    }
}

fn or_default(awaited: StageResult<Json>, patience: &Patience) -> StageResult<Json> {
    match (awaited, &patience.default) {
        (Err(error), Some(default)) if error.is_timeout() => Ok(default.clone()),
        (awaited, _) => awaited,
    }
}

async fn map(map: &Map, step: &str, input: Json, context: &Context) -> StageResult<Json> {
    let unfit = |cause| StageError::permanent(cause).code(Failure::INVALID_INPUT);
    // Counting them takes no memory, and there may be millions.
    let Ok(count) = input.decode::<Vec<IgnoredAny>>().map(|items| items.len()) else {
        let kind = super::expression::describe(&input);
        return Err(unfit(format!(
            "`map` needs a list, and got {kind}; `with` chooses what it gets"
        )));
    };
    check_width(count)?;
    let items = input.decode()?;
    drop(input);
    let version = map.own_version(context.version());
    context
        .map_json(
            step,
            &map.workflow,
            version.as_deref(),
            items,
            map.max_concurrent,
            map.continue_on_failure,
        )
        .await
}

/// An object with one key, the winner's id.
async fn race(branches: &[Branch], input: Json, context: &Context) -> StageResult<Json> {
    let mut race = context.race(RACE_STEP);
    for Branch { id, action } in branches {
        let input = input.clone();
        race = race.or(id, async move {
            let output = act(action, id, input, context).await?;
            Ok(Json::object([(id.as_str(), &output)]))
        });
    }
    race.await
}
