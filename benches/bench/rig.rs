//! What the benchmarks run on: a private PostgreSQL with default durability, and worker processes.

use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use hostpool::{Client, Json, NewRun, RunId, testing::Postgres};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection, Row};
use tokio::process::{Child, Command};

use crate::Result;

pub struct Rig {
    pub server: Postgres,
    _folder: tempfile::TempDir,
}

impl Rig {
    pub async fn start() -> Result<Self> {
        let folder = tempfile::tempdir_in("/var/tmp")?;
        let binaries = Postgres::find_binaries().ok_or("PostgreSQL is not installed")?;
        let server = Postgres::start_with(
            binaries,
            &folder,
            &["shared_preload_libraries=pg_stat_statements"],
        )
        .await?;
        Ok(Self {
            server,
            _folder: folder,
        })
    }

    /// A new database. Only one is kept at a time.
    pub async fn database(&self) -> Result<Database> {
        let mut admin = PgConnection::connect(self.server.url()).await?;
        for statement in [
            "DROP DATABASE IF EXISTS bench WITH (FORCE)",
            "CREATE DATABASE bench",
            "CHECKPOINT",
        ] {
            admin.execute(statement).await?;
        }
        let url = format!("{}/bench", self.server.url().trim_end_matches("/postgres"));
        let mut database = Database {
            client: Client::connect(&url).await?,
            sql: PgConnection::connect(&url).await?,
            url,
        };
        database.client.migrate().await?;
        database
            .execute("CREATE EXTENSION pg_stat_statements; SELECT pg_stat_statements_reset(); SET search_path = hostpool, public")
            .await?;
        Ok(database)
    }
}

pub struct Database {
    pub url: String,
    pub client: Client,
    pub sql: PgConnection,
}

pub fn payload(i: usize) -> Json {
    Json::parse(&format!(r#"{{"i":{i},"data":"hello world"}}"#)).expect("valid")
}

/// A release build, beside this program.
pub fn program(name: &str) -> Result<PathBuf> {
    Ok(std::env::current_exe()?
        .ancestors()
        .nth(2)
        .ok_or("no target folder")?
        .join(name))
}

impl Database {
    pub async fn execute(&mut self, statements: &str) -> Result {
        self.sql
            .execute(AssertSqlSafe(statements.to_owned()))
            .await?;
        Ok(())
    }

    pub async fn number(&mut self, expression: &str) -> Result<f64> {
        Ok(self
            .sql
            .fetch_one(AssertSqlSafe(format!("SELECT ({expression})::float8")))
            .await?
            .get(0))
    }

    pub async fn until(&mut self, condition: &str) -> Result {
        for _ in 0..60_000 {
            if self.number(&format!("({condition})::int")).await? == 1.0 {
                return Ok(());
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        Err(format!("never: {condition}").into())
    }

    /// Waits until the run `last` and all others that are due have ended, and their events are
    /// delivered.
    pub async fn drained(&mut self, last: RunId) -> Result {
        self.until(&format!(
            "SELECT EXISTS (SELECT FROM result WHERE run_id = '{last}')"
        ))
        .await?;
        let queues = "queue = (SELECT definition_id FROM run WHERE id = $LAST) AND state IN ('ready', 'running', 'joining')";
        let none = format!(
            "(SELECT run_id FROM job WHERE {queues} ORDER BY queue, state, priority DESC LIMIT 1) IS NULL AND NOT EXISTS (SELECT FROM outbox)"
        );
        self.until(&none.replace("$LAST", &format!("'{last}'")))
            .await
    }

    pub async fn create(&self, workflow: &str, runs: usize) -> Result<Vec<RunId>> {
        let created = self
            .client
            .create_batch(NewRun::batch(workflow, (0..runs).map(payload)), |_| ())
            .await?;
        Ok(created.into_iter().map(|run| run.run_id).collect())
    }

    /// Starts the example `bench_worker`.
    pub fn spawn_worker(&self, flags: &[&str]) -> Result<Worker> {
        let mut command = Command::new(program("examples/bench_worker")?);
        command
            .args(flags)
            .stderr(Stdio::null())
            .env("DATABASE_URL", &self.url);
        Ok(Worker(
            command.stdout(Stdio::piped()).kill_on_drop(true).spawn()?,
        ))
    }

    /// Starts workers, and waits until they are all there.
    pub async fn workers(&mut self, count: usize, flags: &[&str]) -> Result<Vec<Worker>> {
        let workers = (0..count)
            .map(|_| self.spawn_worker(flags))
            .collect::<Result<_>>()?;
        self.until(&format!("(SELECT count(*) FROM live_host) = {count}"))
            .await?;
        Ok(workers)
    }

    /// Makes `noop3` and its sink known, and leaves no worker running.
    pub async fn register(&mut self) -> Result {
        self.workers(1, &[]).await?.remove(0).stop().await.map(drop)
    }

    /// With `BENCH_STATEMENTS` set, prints where the database spent its time.
    pub async fn print_statements(&mut self) -> Result {
        if std::env::var_os("BENCH_STATEMENTS").is_some() {
            let top = "SELECT format('%s ms in %s calls: %s', round(total_exec_time), calls, left(regexp_replace(query, '--[^\n]*|\\s+', ' ', 'g'), 110))
                       FROM pg_stat_statements ORDER BY total_exec_time DESC LIMIT 8";
            self.sql
                .fetch_all(top)
                .await?
                .iter()
                .for_each(|row| eprintln!("  {}", row.get::<&str, _>(0)));
        }
        Ok(())
    }
}

pub struct Worker(pub Child);

impl Worker {
    /// A line of its `/proc` status, such as `VmRSS`.
    pub fn megabytes(&self, key: &str) -> Result<f64> {
        let status = std::fs::read_to_string(format!(
            "/proc/{}/status",
            self.0.id().ok_or("it has ended")?
        ))?;
        let line = status
            .lines()
            .find(|line| line.starts_with(key))
            .ok_or("no such line")?;
        Ok(line
            .split_whitespace()
            .nth(1)
            .ok_or("no figure")?
            .parse::<f64>()?
            / 1024.0)
    }

    /// Stops it, and says how many events its sink got.
    pub async fn stop(self) -> Result<usize> {
        kill(
            Pid::from_raw(self.0.id().ok_or("it has ended")? as i32),
            Signal::SIGTERM,
        )?;
        Ok(String::from_utf8(self.0.wait_with_output().await?.stdout)?
            .trim()
            .parse()?)
    }
}

pub fn percentile(samples: &mut [f64], share: f64) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[(share * samples.len() as f64).ceil() as usize - 1]
}
