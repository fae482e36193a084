//! Workflow files, and each kind of stage that they declare.

mod children;
mod clean_up;
mod examples;
mod expressions;
mod files;
mod http;
mod memory;
mod messages;
mod mistakes;
mod output;
mod supervision;

use hostpool::client::{Entry, RedriveFrom, RunFilter};
use hostpool::testing::TestKit;
use hostpool::{Client, NewRun, Registry, Run, RunId, RunSummary};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::engine::support::{end_of, within};
use crate::local::{Local, until};

/// The workflow `w` with one stage, `a`, which has these keys. JSON is YAML too.
fn workflow_file(mut stage: Value) -> String {
    stage["id"] = json!("a");
    json!({"id": "w", "stages": [stage]}).to_string()
}

/// A stage that runs `script` once.
fn bash(script: &str) -> Value {
    json!({"exec": ["bash", "-c", script], "retry": {"maxAttempts": 1}})
}

/// A host within the test's own process, whose commands run in `folder`.
struct Embedded {
    kit: TestKit,
    folder: TempDir,
}

impl Embedded {
    async fn with(stage: Value) -> Self {
        Self::of(&workflow_file(stage)).await
    }

    /// `text` must have the workflow `w`.
    async fn of(text: &str) -> Self {
        let folder = TempDir::new().unwrap();
        let registry = Registry::new().load_text("w.yaml", text, &folder);
        let kit = TestKit::start(registry.unwrap()).await.unwrap();
        Self { kit, folder }
    }

    async fn create(&self) -> RunId {
        self.create_with(0).await
    }

    async fn create_with(&self, input: impl serde::Serialize) -> RunId {
        let created = self.kit.client().create(NewRun::new("w", input)).await;
        created.unwrap().run_id
    }

    async fn wait(&self, id: RunId) -> Run {
        within("the run", self.kit.client().wait(id)).await.unwrap()
    }

    /// Runs the workflow to its end, and leaves the clock alone.
    async fn finish(&self, input: impl serde::Serialize) -> Run {
        self.wait(self.create_with(input).await).await
    }

    /// Redrives the run, and waits for its new end.
    async fn redrive(&self, id: RunId) -> Run {
        let redriven = self.kit.client().redrive(id, RedriveFrom::Failure);
        redriven.await.unwrap();
        self.wait(id).await
    }

    /// A file that its commands have written.
    fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.folder.path().join(name)).unwrap()
    }

    async fn runs_of(&self, workflow: &str) -> Vec<RunSummary> {
        let filter = RunFilter::new().workflow(workflow);
        self.kit.client().list(&filter).await.unwrap()
    }

    /// Runs the workflow to its end, skipping its waits.
    async fn run(&self, input: impl serde::Serialize) -> Run {
        let run = self.kit.run(NewRun::new("w", input));
        within("the run", run).await.unwrap()
    }

    async fn log(&self, id: RunId) -> Vec<String> {
        log_of(self.kit.client(), id).await
    }
}

/// Waits until a worker has registered its workflows.
async fn registered(local: &Local) {
    until("the worker is there", async || {
        !local.client.workflows().await.unwrap().is_empty()
    })
    .await;
}

async fn awaits_something(client: &Client, id: RunId) {
    until("the run awaits a signal", async || {
        let stages = client.get(id).await.unwrap().stages;
        stages.iter().any(|stage| !stage.awaits.is_empty())
    })
    .await;
}

async fn log_of(client: &Client, id: RunId) -> Vec<String> {
    let (mut lines, mut last) = (vec![], 0);
    loop {
        let page = client.logs(id, last, 1000).await.unwrap();
        if page.is_empty() {
            return lines;
        }
        for line in page {
            last = line.id;
            if let Entry::Log { message, .. } = line.entry {
                lines.push(message);
            }
        }
    }
}
