//! `exec` and `http` stages, and the files that declare them.

mod files;
mod http;
mod memory;
mod output;
mod supervision;

use hostpool::client::Entry;
use hostpool::testing::TestKit;
use hostpool::{Client, NewRun, Registry, Run, RunId};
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
        let folder = TempDir::new().unwrap();
        let registry = Registry::new().load_text("w.yaml", &workflow_file(stage), &folder);
        let kit = TestKit::start(registry.unwrap()).await.unwrap();
        Self { kit, folder }
    }

    async fn create(&self) -> RunId {
        let created = self.kit.client().create(NewRun::new("w", 0)).await;
        created.unwrap().run_id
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
