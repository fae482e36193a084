//! hostpool on one machine, as its users meet it: the binary, a database, and a folder with
//! workflows.

mod family;
mod webhook;

use std::path::PathBuf;

use hostpool::testing::TestDatabase;
use hostpool::{Client, NewRun};
use hostpool::{RunId, RunStatus};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::Command;

pub use self::webhook::Webhook;
pub use crate::common::loopback::{free_port, serve};
pub use crate::common::patience::{eventually, until};
pub use crate::common::programs::{Daemon, Ended, Finish, command};

pub const BINARY: &str = env!("CARGO_BIN_EXE_hostpool");

/// Text that does harm wherever it is taken for markup, SQL, a shell command or a terminal's
/// controls.
pub const HOSTILE: &str = "<script>document.title='owned'</script><img src=x onerror=alert(1)>\"'; DROP TABLE run; -- $(touch owned) \
                           \x1b[2J\x1b]0;owned\x07\u{9b}31m\u{202e}";

/// Checks that `printed` shows [`HOSTILE`], with nothing that a terminal would obey.
pub fn assert_shown_as_text(printed: &str) {
    assert!(
        printed.contains("<script>document.title='owned'</script>"),
        "{printed:?}"
    );
    assert!(
        !printed.contains(['\x1b', '\x07', '\u{9b}', '\u{202e}']),
        "{printed:?}"
    );
}

pub struct Local {
    pub database: TestDatabase,
    pub client: Client,
    folder: TempDir,
}

impl Local {
    /// A migrated database, and a folder that holds `workflows.yaml`.
    pub async fn new() -> Self {
        let database = TestDatabase::new().await;
        let local = Self {
            client: database.client().clone(),
            database,
            folder: TempDir::new().unwrap(),
        };
        local.write("workflows.yaml", include_str!("workflows.yaml"));
        local
    }

    /// The same, with a worker.
    pub async fn with_worker() -> (Self, Daemon) {
        let local = Self::new().await;
        let worker = local.worker(&[]).await;
        (local, worker)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), content).unwrap();
    }

    /// Any program, in the folder and with the database.
    pub fn command(&self, program: &str, args: &[&str]) -> Command {
        let mut command = command(program, args);
        command
            .current_dir(&self.folder)
            .env("DATABASE_URL", self.database.url());
        command
    }

    /// `hostpool`, with these words as its arguments.
    pub fn hostpool(&self, words: &str) -> Command {
        self.command(BINARY, &words.split_whitespace().collect::<Vec<_>>())
    }

    /// `psql`, running these statements in one session.
    pub fn psql(&self, statements: &[&str]) -> Command {
        let mut psql = self.command(
            "psql",
            &[
                "-XqAt",
                "-v",
                "ON_ERROR_STOP=1",
                "-v",
                "VERBOSITY=verbose",
                self.database.url(),
            ],
        );
        psql.args(statements.iter().flat_map(|statement| ["-c", statement]));
        psql
    }

    /// Starts a worker of `workflows.yaml`, and waits until it is ready.
    pub async fn worker(&self, args: &[&str]) -> Daemon {
        let worker = Daemon::start(
            self.hostpool("worker -w workflows.yaml --listen 127.0.0.1:0")
                .args(args),
        )
        .await;
        until("the worker is ready", async || {
            http()
                .get(format!("{}/readyz", worker.url))
                .send()
                .await
                .unwrap()
                .status()
                == 200
        })
        .await;
        worker
    }

    /// Starts the API and the console.
    pub async fn server(&self, args: &[&str]) -> Daemon {
        Daemon::start(self.hostpool("serve --listen 127.0.0.1:0").args(args)).await
    }

    pub async fn create(&self, workflow: &str, input: Value) -> RunId {
        self.client
            .create(NewRun::new(workflow, input))
            .await
            .unwrap()
            .run_id
    }

    /// A run of `fragile` that has failed, with `text` in its input, log and error.
    pub async fn failed_run(&self, text: &str) -> RunId {
        let id = self.create("fragile", json!({"text": text})).await;
        assert_eq!(
            self.client.wait(id).await.unwrap().status,
            RunStatus::Failed
        );
        id
    }

    /// A run of `approval` that waits for its signal.
    pub async fn waiting_run(&self) -> RunId {
        let id = self.create("approval", json!({"amount": 5})).await;
        until("the run awaits its signal", async || {
            !self.client.get(id).await.unwrap().stages[1]
                .awaits
                .is_empty()
        })
        .await;
        id
    }

    /// Starts a worker, and makes a run of `invoice.yaml` that has reached its wait.
    pub async fn with_invoice() -> (Self, Daemon, RunId) {
        let local = Self::new().await;
        let (worker, id) = local.start_invoice().await;
        (local, worker, id)
    }

    /// The same, on this database.
    pub async fn start_invoice(&self) -> (Daemon, RunId) {
        self.write("invoice.yaml", include_str!("invoice.yaml"));
        let worker = self
            .worker(&["-w", "invoice.yaml", "--worker-id", "billing-0"])
            .await;
        let run = NewRun::new("invoice", json!({"order": 1041, "currency": "EUR"}))
            .idempotency_key("order-1041");
        let id = self.client.create(run).await.unwrap().run_id;
        until("the run awaits its signal", async || {
            !self.client.get(id).await.unwrap().stages[4]
                .awaits
                .is_empty()
        })
        .await;
        (worker, id)
    }

    /// Starts a worker whose webhook refuses everything, and makes `count` runs that each have a
    /// dead letter.
    pub async fn with_dead_letters(count: usize) -> (Self, Daemon, Webhook, Vec<RunId>) {
        let (local, webhook) = (Self::new().await, Webhook::refusing().await);
        let hasty = [
            "--event-sink",
            &webhook.url,
            "--event-retry-budget",
            "1ms",
            "--orchestration-interval",
            "200ms",
        ];
        let worker = local.worker(&hasty).await;
        let mut runs = vec![];
        for _ in 0..count {
            runs.push(
                local
                    .client
                    .wait(local.create("echo", json!({})).await)
                    .await
                    .unwrap()
                    .run_id,
            );
        }
        until("the events are dead", async || {
            local
                .client
                .dead_letters(&Default::default(), 99)
                .await
                .unwrap()
                .len()
                == count
        })
        .await;
        (local, worker, webhook, runs)
    }
}

/// A client that takes no proxy from the environment and follows no redirect.
pub fn http() -> reqwest::Client {
    let builder = reqwest::Client::builder()
        .no_proxy()
        .redirect(reqwest::redirect::Policy::none());
    builder.tls_certs_only([]).build().unwrap()
}
