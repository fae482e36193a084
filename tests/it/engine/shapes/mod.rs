//! Workflows of any shape: children, clean-ups, messages, races and long loops.

mod children;
mod cleanups;
mod loops;
mod messages;
mod races;
mod redrives;

use std::sync::{Arc, Mutex};

use hostpool::client::RunFilter;
use hostpool::{Context, Host, HostOptions, RunId, RunStatus, RunSummary, StageResult, Workflow};
use serde_json::Value;

use super::support::*;

/// A workflow of one stage.
fn single<F>(id: &str, body: impl Fn(Value, Context) -> F + Send + Sync + 'static) -> Workflow
where
    F: Future<Output = StageResult<Value>> + Send + 'static,
{
    of_stage(id, stage("a", body))
}

fn of_stage(id: &str, stage: AnyStage) -> Workflow {
    Workflow::builder(id).pipe(stage).build()
}

/// The workflow `w`, which calls `child` with its input.
fn caller() -> Workflow {
    single("w", async |input, context| {
        context.call("call", "child", input).await
    })
}

/// The workflow `w`, which maps `child` over its input.
fn mapper(max_concurrent: Option<u32>) -> Workflow {
    single("w", move |items, context| async move {
        let items: Vec<Value> = serde_json::from_value(items)?;
        let outputs: Vec<Value> = context.map("map", "child", items, max_concurrent).await?;
        Ok(outputs.into())
    })
}

/// The workflow `child`, which gives the payload of the signal `go`, and fails if that is `fail`.
fn signalled_child() -> Workflow {
    single("child", async |_, context| {
        match context.signal::<Value>("go", None).await? {
            payload if payload == "fail" => Err(hostpool::StageError::permanent("told to")),
            payload => Ok(payload),
        }
    })
}

impl World {
    async fn serve(&self, workflows: &[&Workflow], options: HostOptions) -> Host {
        start(self.builder(workflows, options)).await
    }

    /// Waits until `parent` has `count` children, and returns them in the order of their items.
    async fn children(&self, parent: RunId, count: usize) -> Vec<RunSummary> {
        let mut filter = RunFilter::default();
        filter.parent = Some(parent);
        filter.limit = 1000;
        let list = async || self.client().list(&filter).await.unwrap();
        until("children", async || list().await.len() == count).await;
        let mut children = list().await;
        children.sort_by_key(|child| child.run_id);
        children
    }

    async fn only_child(&self, parent: RunId) -> RunId {
        self.children(parent, 1).await[0].run_id
    }

    async fn status(&self, id: RunId) -> RunStatus {
        self.wait(id).await.status
    }

    async fn signal(&self, id: RunId, payload: &str) {
        self.client().signal(id, "go", payload).await.unwrap();
    }
}

/// What stages have done, in order.
#[derive(Clone, Default)]
struct Trail(Arc<Mutex<Vec<String>>>);

impl Trail {
    fn add(&self, what: impl Into<String>) {
        self.0.lock().unwrap().push(what.into());
    }

    fn take(&self) -> Vec<String> {
        std::mem::take(&mut self.0.lock().unwrap())
    }

    /// A stage that passes its input on, and adds its id.
    fn stage(&self, id: &str) -> AnyStage {
        let trail = self.clone();
        stage(id, move |input, context| {
            trail.add(context.stage_id());
            std::future::ready(Ok(input))
        })
    }
}
