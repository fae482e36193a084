//! A steady stream of runs, as a service in production would create them.

use std::time::Duration;

use serde_json::Value;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::Database;

pub struct Stream {
    stop: CancellationToken,
    task: JoinHandle<Vec<Uuid>>,
}

impl Stream {
    /// Creates a run at each `period`. The workflow must have a route, and each creation must
    /// succeed.
    pub fn start(database: &Database, workflow: &str, input: Value, period: Duration) -> Self {
        let stop = CancellationToken::new();
        let (database, workflow, stopped) = (database.clone(), workflow.to_owned(), stop.clone());
        let task = tokio::spawn(async move {
            let mut runs = Vec::new();
            while !stopped.is_cancelled() {
                runs.push(database.create_run(&workflow, &input).await);
                tokio::time::sleep(period).await;
            }
            runs
        });
        Self { stop, task }
    }

    /// Stops, and returns the runs that were created.
    pub async fn stop(self) -> Vec<Uuid> {
        self.stop.cancel();
        self.task.await.unwrap()
    }
}
