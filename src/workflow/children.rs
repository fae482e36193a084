//! Child runs, as Rust stages create them.

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::execution::{Begun, MapOptions, invalid};
use super::steps::decode;
use super::{Context, StageError, StageResult};
use crate::model::{Failure, Json, RunId, StepKind, check_name, limits};

/// An item of a map that continues on failure.
#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Item<T> {
    Output(T),
    Error(Failure),
}

impl Context {
    /// Creates a child run of `workflow`, exactly once, and returns its output. The stage holds no
    /// slot while it waits.
    ///
    /// If the child fails or is cancelled, the error has the child's code. Cancelling this run
    /// cancels the child.
    ///
    /// ```
    /// # use hostpool::{Context, StageResult};
    /// async fn summarise(files: Vec<String>, context: Context) -> StageResult<String> {
    ///     let pages: Vec<String> = context.map("pages", "ocr", files, 10).await?;
    ///     context.call("summary", "summarise-text", pages.join("\n")).await
    /// }
    /// ```
    pub async fn call<T: DeserializeOwned>(
        &self,
        name: &str,
        workflow: &str,
        input: impl Serialize,
    ) -> StageResult<T> {
        let inputs = vec![encode(name, input)?];
        let output = self.run_children(
            name,
            StepKind::Call,
            workflow,
            None,
            inputs,
            MapOptions::default(),
        );
        decode(name, &output.await?)
    }

    /// Creates a child run that goes its own way, exactly once, and returns its id. This run
    /// neither waits for it nor cancels it.
    pub async fn start(
        &self,
        name: &str,
        workflow: &str,
        input: impl Serialize,
    ) -> StageResult<RunId> {
        let input = encode(name, input)?;
        check_name("a child's workflow", workflow).map_err(invalid)?;
        let step = async {
            match self.begin(name, StepKind::Start, None).await? {
                Begun::Ended(run_id) => run_id,
                Begun::Open(step) => step.start(workflow, input).await,
            }
        };
        decode(name, &self.0.attend(name, Box::pin(step)).await?)
    }

    /// Like [`call`](Self::call) for each of `items`, with at most `max_concurrent` children under
    /// way. Returns their outputs in the order of the items.
    ///
    /// The first child that fails cancels the others, and its error is the step's.
    pub async fn map<T: DeserializeOwned>(
        &self,
        name: &str,
        workflow: &str,
        items: impl IntoIterator<Item: Serialize>,
        max_concurrent: impl Into<Option<u32>>,
    ) -> StageResult<Vec<T>> {
        let (items, max_concurrent) = (encode_all(name, items)?, max_concurrent.into());
        let outputs = self.map_json(name, workflow, None, items, max_concurrent, false);
        decode(name, &outputs.await?)
    }

    /// Like [`map`](Self::map), but every child runs to its end, and each has its own result.
    pub async fn map_results<T: DeserializeOwned>(
        &self,
        name: &str,
        workflow: &str,
        items: impl IntoIterator<Item: Serialize>,
        max_concurrent: impl Into<Option<u32>>,
    ) -> StageResult<Vec<StageResult<T>>> {
        let (items, max_concurrent) = (encode_all(name, items)?, max_concurrent.into());
        let ends = self.map_json(name, workflow, None, items, max_concurrent, true);
        let ends: Vec<Item<T>> = decode(name, &ends.await?)?;
        let results = ends.into_iter().map(|end| match end {
            Item::Output(output) => Ok(output),
            Item::Error(failure) => Err(StageError::final_failure(failure)),
        });
        Ok(results.collect())
    }

    /// With no `version` the children get the one that this host offers, or else the route's.
    pub(crate) async fn map_json(
        &self,
        name: &str,
        workflow: &str,
        version: Option<&str>,
        items: Vec<Json>,
        max_concurrent: Option<u32>,
        continue_on_failure: bool,
    ) -> StageResult<Json> {
        if max_concurrent == Some(0) {
            return Err(invalid(format!(
                "map {name}: at least 1 child must be allowed at once"
            )));
        }
        let options = MapOptions {
            max_concurrent,
            continue_on_failure,
        };
        self.run_children(name, StepKind::Map, workflow, version, items, options)
            .await
    }

    async fn run_children(
        &self,
        name: &str,
        kind: StepKind,
        workflow: &str,
        version: Option<&str>,
        inputs: Vec<Json>,
        options: MapOptions,
    ) -> StageResult<Json> {
        check_name("a child's workflow", workflow).map_err(invalid)?;
        let step = async {
            match self.begin(name, kind, None).await? {
                Begun::Ended(outputs) => outputs,
                Begun::Open(step) => step.run_children(workflow, version, inputs, options).await,
            }
        };
        self.0.attend(name, Box::pin(step)).await
    }
}

/// Refuses a map of `count` items if that is too many.
pub(crate) fn check_width(count: usize) -> StageResult<()> {
    if count > limits::CHILDREN {
        let most = limits::CHILDREN;
        let message = format!("a map may have at most {most} items; give each child several");
        return Err(StageError::permanent(message).code(Failure::INVALID_INPUT));
    }
    Ok(())
}

fn encode(name: &str, input: impl Serialize) -> StageResult<Json> {
    Json::encode(&input).map_err(|error| invalid(format!("the input for {name}: {error}")))
}

fn encode_all(name: &str, items: impl IntoIterator<Item: Serialize>) -> StageResult<Vec<Json>> {
    let mut inputs = vec![];
    let mut bytes = 0;
    for item in items {
        check_width(inputs.len() + 1)?;
        let input = encode(name, item)?;
        bytes += input.as_str().len();
        if bytes > limits::PAYLOAD_BYTES {
            let what = format!("the sum of the items of {name}");
            return Err(invalid(limits::too_large(&what, limits::PAYLOAD_BYTES)));
        }
        inputs.push(input);
    }
    Ok(inputs)
}
