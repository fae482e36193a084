//! Evaluates a stage's `if` or `with` on its run's data, within the host's memory.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::Semaphore;

use super::expression::{Budget, Expression, Fault, Variables};
use crate::model::{Failure, Json};
use crate::{Context, StageError, StageResult};

/// Evaluations that need more than a small budget take turns, so their memory does not add up.
static TURN: Semaphore = Semaphore::const_new(1);

type Method<T> = fn(&Expression, &Variables, Budget) -> Result<T, Fault>;

pub(super) async fn condition(
    expression: &Arc<Expression>,
    previous: &Json,
    context: &Context,
) -> StageResult<bool> {
    let outcome = evaluate(expression, Expression::to_bool, previous.clone(), context).await?;
    outcome.map_err(|fault| failure("if", expression, &fault))
}

pub(super) async fn value(
    expression: &Arc<Expression>,
    previous: Json,
    context: &Context,
) -> StageResult<Json> {
    let outcome = evaluate(expression, Expression::to_json, previous, context).await?;
    outcome.map_err(|fault| failure("with", expression, &fault))
}

fn failure(key: &str, expression: &Expression, fault: &Fault) -> StageError {
    let quoted = expression.quoted();
    StageError::permanent(format_args!("its `{key}`, {quoted}: {fault}"))
        .code(Failure::INVALID_INPUT)
}

async fn evaluate<T: Send + 'static>(
    expression: &Arc<Expression>,
    method: Method<T>,
    previous: Json,
    context: &Context,
) -> StageResult<Result<T, Fault>> {
    let small = read(expression, &previous, context, Budget::SMALL).await?;
    let outcome = small.and_then(|(variables, left)| method(expression, &variables, left));
    if !outcome.as_ref().is_err_and(Fault::is_past_budget) {
        return Ok(outcome);
    }
    let in_its_turn = async {
        let turn = TURN.acquire().await?;
        let full = read(expression, &previous, context, Budget::FULL).await?;
        let expression = expression.clone();
        let evaluation = tokio::task::spawn_blocking(move || {
            // It goes on if the stage is aborted, and so must its turn.
            let _turn = turn;
            full.and_then(|(variables, left)| method(&expression, &variables, left))
        });
        Ok(evaluation.await?)
    };
    context.outside_timeout(in_its_turn).await
}

/// The variables that `expression` uses, and what they leave of `budget`. The host has already made
/// room for `previous`.
async fn read(
    expression: &Expression,
    previous: &Json,
    context: &Context,
    mut budget: Budget,
) -> StageResult<Result<(Variables, Budget), Fault>> {
    let uses = expression.uses();
    let mut variables = Variables {
        input: Json::null(),
        previous: previous.clone(),
        run: Json::null(),
        outputs: vec![],
    };
    if uses.run && expression.is_in_finally() {
        variables.run = Json::encode(&previous.decode::<EndedRun>()?)?;
    } else if uses.run {
        let labels = context.labels().await?;
        variables.run = Json::encode(&json!({"id": context.run_id(), "labels": labels}))?;
    }
    if uses.input {
        variables.input = context.run_input_json().await?;
    }
    let mut paid = budget.keep(variables.input.as_str().len());
    let stages = match uses.all_outputs {
        true => context.earlier_stages(),
        false => uses.outputs.iter().map(String::as_str).collect(),
    };
    for id in stages {
        if paid.is_err() {
            break;
        }
        if let Some(output) = context.output_if_any(id).await? {
            paid = budget.keep(output.as_str().len());
            variables.outputs.push((id.into(), output));
        }
    }
    Ok(paid.map(|()| (variables, budget)))
}

/// What a stage of `finally` gets, less the run's input.
#[derive(Serialize, Deserialize)]
struct EndedRun {
    id: Json,
    labels: Json,
    status: Json,
    error: Json,
}
