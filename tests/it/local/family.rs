//! Workflows with children, clean-ups and messages, for the tests of the CLI, the API and the
//! console.

use std::path::PathBuf;

use hostpool::client::RunFilter;
use hostpool::{Context, Host, Run, RunEnd, RunId, Stage, StageError, StageResult, Workflow};
use serde_json::Value;

use super::{Local, until};
use crate::engine::support::{brisk, pass, registry, stage, start};

/// A clean-up that does as `how` says: `slow` waits for the signal `go`, and `broken` fails until
/// the file `mended` exists.
async fn clean_up(how: Value, mended: PathBuf, context: Context) -> StageResult<Value> {
    match how.as_str() {
        Some("slow") => context.signal("go", None).await,
        Some("broken") if !mended.exists() => Err(StageError::permanent("the bank said no")),
        _ => Ok(Value::Null),
    }
}

/// A list has a child for each item, a number has that many steps with a child each, `bad` fails,
/// and `listen` gives the first two messages on `notes`.
async fn item(input: Value, context: Context) -> StageResult<Value> {
    match input {
        Value::Array(parts) => {
            let outputs: Vec<Value> = context.map("parts", "item", parts, None).await?;
            Ok(outputs.into())
        }
        Value::Number(turns) => {
            for turn in 0..turns.as_u64().unwrap() {
                let name = format!("turn-{turn}");
                context.call::<Value>(&name, "item", "fine").await?;
            }
            Ok(Value::Null)
        }
        _ if input == "bad" => Err(StageError::permanent("out of stock")),
        _ if input == "listen" => {
            let first: Value = context.receive("first", "notes", None).await?;
            let second: Value = context.receive("second", "notes", None).await?;
            Ok(vec![first, second].into())
        }
        _ => Ok(input),
    }
}

/// It charges, and packs its `items` as children. Its `refund` and `notify` say how those
/// clean-ups behave.
fn order(mended: PathBuf) -> Workflow {
    let also_mended = mended.clone();
    let refund = stage("refund", move |order, context| {
        clean_up(order["refund"].clone(), mended.clone(), context)
    });
    let notify = Stage::new("notify", move |end: RunEnd, context| {
        let order: Value = serde_json::from_str(end.input.as_str()).unwrap();
        clean_up(order["notify"].clone(), also_mended.clone(), context)
    });
    let pack = stage("pack", async |order, context| {
        let items = order["items"].as_array().cloned().unwrap_or_default();
        let outputs: Vec<Value> = context.map("items", "item", items, None).await?;
        Ok(outputs.into())
    });
    Workflow::builder("order")
        .pipe(pass("charge").undo(refund))
        .pipe(pack)
        .finally(notify)
        .build()
}

impl Local {
    /// A database, and a host of the workflows `order` and `item`.
    pub async fn with_family() -> (Self, Host) {
        let local = Self::new().await;
        let item = Workflow::builder("item").pipe(stage("work", item)).build();
        let workflows = registry(&[&order(local.path("mended")), &item]);
        let host = start(Host::builder(local.database.url(), workflows).options(brisk())).await;
        (local, host)
    }

    pub async fn ended_order(&self, input: Value) -> Run {
        let id = self.create("order", input).await;
        self.client.wait(id).await.unwrap()
    }

    /// An order that waits for its children.
    pub async fn packing_order(&self, input: Value) -> RunId {
        let id = self.create("order", input).await;
        until("the order awaits its children", async || {
            let run = self.client.get(id).await.unwrap();
            !run.stages[1].awaits_children.is_empty()
        })
        .await;
        id
    }

    /// In the order of their items.
    pub async fn children_of(&self, parent: RunId) -> Vec<RunId> {
        let filter = RunFilter::new().parent(parent).limit(1000);
        let mut ids = self.client.list_ids(&filter).await.unwrap();
        ids.reverse();
        ids
    }
}
