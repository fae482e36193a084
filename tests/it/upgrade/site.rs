//! One database and one folder, with the programs of both releases.

use hostpool::RunId;
use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection, Row};
use tokio::process::Command;

use crate::common::old_release;
use crate::common::patience::until;
use crate::common::programs::{Daemon, Finish};
use crate::local::{BINARY, Local};

#[derive(Clone, Copy, Debug)]
pub enum Release {
    Old,
    New,
}

pub struct Site(pub Local);

impl Site {
    /// A database whose schema 0.1 has made.
    pub async fn new() -> Self {
        let site = Self(Local::new().await);
        site.sql("DROP SCHEMA hostpool CASCADE").await;
        site.hostpool(Release::Old, "migrate").ok().await;
        site
    }

    /// That release's `hostpool`, with these words as its arguments.
    pub fn hostpool(&self, release: Release, words: &str) -> Command {
        let program = match release {
            Release::Old => old_release::binary("hostpool"),
            Release::New => BINARY.into(),
        };
        self.0
            .command(&program, &words.split_whitespace().collect::<Vec<_>>())
    }

    /// The worker in 0.1's `examples/expenses.rs`, built with that release of the crate.
    pub fn expenses(&self, release: Release) -> Command {
        match release {
            Release::Old => self.0.command(&old_release::binary("expenses"), &[]),
            Release::New => self.manual_program("expenses"),
        }
    }

    /// A program from 0.1's manual, built with today's crate.
    pub fn manual_program(&self, name: &str) -> Command {
        let program = old_release::path(&format!("manual/target/debug/{name}"));
        self.0.command(program.to_str().unwrap(), &[])
    }

    /// Creates a run with these words after `run create`.
    pub async fn create(&self, release: Release, words: &str) -> RunId {
        let run = self
            .hostpool(release, &format!("run create {words}"))
            .json()
            .await;
        run["runId"].as_str().unwrap().parse().unwrap()
    }

    /// Runs statements on a new connection, which it returns.
    pub async fn sql(&self, statements: &str) -> PgConnection {
        let mut connection = PgConnection::connect(self.0.database.url()).await.unwrap();
        connection
            .execute("SET search_path = hostpool")
            .await
            .unwrap();
        connection
            .execute(AssertSqlSafe(statements.to_owned()))
            .await
            .unwrap();
        connection
    }

    /// Counts the rows of `from`, which is what follows that word in a query.
    pub async fn count(&self, from: &str) -> i64 {
        let count = AssertSqlSafe(format!("SELECT count(*) FROM {from}"));
        self.sql("").await.fetch_one(count).await.unwrap().get(0)
    }

    pub async fn wait_for(&self, from: &str) {
        until(&format!("there is a row in {from}"), async || {
            self.count(from).await > 0
        })
        .await;
    }
}

/// Starts a worker that comes round often, and does not wait for it.
pub fn spawn_worker(command: &mut Command, id: &str) -> Daemon {
    let brisk = [
        "--job-poll-interval",
        "100ms",
        "--orchestration-interval",
        "200ms",
    ];
    Daemon::spawn(command.args(brisk).args(["--worker-id", id]))
}

/// The same, and waits until it has registered its workflows.
pub async fn start_worker(command: &mut Command, id: &str) -> Daemon {
    let mut worker = spawn_worker(command, id);
    worker.prints("started").await;
    worker
}
