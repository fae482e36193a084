//! The ways to make a program of your own a worker.

use std::process::ExitCode;

use clap::Parser;
use tokio::runtime::Builder;

use super::WorkerArgs;
use crate::telemetry::{self, LogArgs};
use crate::{DatabaseConfig, HostBuilder, Registry, Result, program};

/// Runs a hostpool worker until SIGTERM or SIGINT.
#[derive(Parser)]
struct WorkerFlags {
    /// A pool passes `worker`, as it does to the stock binary.
    #[arg(value_parser = ["worker"], hide = true)]
    _worker: Option<String>,
    #[command(flatten)]
    args: WorkerArgs,
    #[command(flatten)]
    database: DatabaseConfig,
    #[command(flatten)]
    logs: LogArgs,
}

/// A complete worker inside your own Tokio runtime, for a program that has to await its set-up.
///
/// It has every flag and variable of `hostpool worker`, and serves the same probes.
///
/// ```no_run
/// use hostpool::{BoxError, Context, Registry, Stage, Worker, Workflow};
///
/// struct Greeting(String);
///
/// #[tokio::main]
/// async fn main() -> Result<(), BoxError> {
///     let worker = Worker::from_args()?;
///     let greeting = Greeting(tokio::fs::read_to_string("greeting.txt").await?);
///     let greet = Stage::new("greet", async |name: String, context: Context| {
///         Ok(format!("{} {name}", context.state::<Greeting>()?.0))
///     });
///     let workflow = Workflow::builder("greet").pipe(greet).build();
///     Ok(worker.run(Registry::new().with(workflow).with_state(greeting)).await?)
/// }
/// ```
pub struct Worker {
    flags: WorkerFlags,
    _telemetry: telemetry::Guard,
}

impl Worker {
    /// Reads the process's flags and variables, and starts logs and traces unless the program has
    /// its own. Call it first: it exits after `--help` or a wrong flag.
    pub fn from_args() -> Result<Self> {
        let flags = WorkerFlags::parse();
        Ok(Self {
            _telemetry: telemetry::init(&flags.logs)?,
            flags,
        })
    }

    /// The database that the flags name, as for a [`Client`](crate::Client) that stages share.
    pub fn database(&self) -> &DatabaseConfig {
        &self.flags.database
    }

    /// Serves `registry` until SIGTERM or SIGINT, and stops gracefully.
    pub async fn run(self, registry: Registry) -> Result<()> {
        self.run_with(registry, |host| host).await
    }

    /// Like [`run`](Self::run), and lets `equip` give the host a sink, a blob store or options.
    /// A flag or a variable replaces only the setting that it names.
    pub async fn run_with(
        self,
        registry: Registry,
        equip: impl FnOnce(HostBuilder) -> HostBuilder,
    ) -> Result<()> {
        crate::memory::return_large_blocks();
        let WorkerFlags { args, database, .. } = &self.flags;
        Box::pin(args.serve(args.host_with(database, registry, equip)?)).await
    }
}

impl std::fmt::Debug for Worker {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Worker")
            .field("database", self.database())
            .finish_non_exhaustive()
    }
}

/// Makes the calling program a complete worker for `registry`, with every flag and variable of
/// `hostpool worker`. Return its result from `main`.
///
/// It starts a runtime of its own. Inside yours, use [`Worker`].
pub fn worker(registry: Registry) -> ExitCode {
    worker_with(registry, |host| host)
}

/// Like [`worker`], and lets `equip` give the host a sink, a blob store or options.
/// A flag or a variable replaces only the setting that it names.
pub fn worker_with(registry: Registry, equip: impl FnOnce(HostBuilder) -> HostBuilder) -> ExitCode {
    program::run(Builder::new_multi_thread(), async {
        Worker::from_args()?.run_with(registry, equip).await
    })
}
