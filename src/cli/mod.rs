//! The `hostpool` command: a file for each subcommand, beside what they share for input and output.

mod dev;
mod events;
mod hosts;
mod input;
mod invocation;
mod migrate;
mod output;
#[cfg(feature = "operator")]
mod pool;
mod progress;
mod run;
mod serve;
mod unserved;
mod workflow;

use std::ffi::OsString;
use std::io::ErrorKind;
use std::path::Path;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use self::invocation::Invocation;
use self::output::Output;
use crate::telemetry::{self, LogArgs};
use crate::worker::WorkerArgs;
use crate::{DatabaseConfig, Error, Registry, Result};

/// Durable workflows on PostgreSQL.
#[derive(Parser)]
#[command(name = "hostpool", version, max_term_width = 120)]
#[command(after_help = "Examples:
  hostpool dev
  hostpool run create analyse --input '{\"text\": \"to be or not to be\"}' --wait
  hostpool run list --status failed

Exit status: 0, 1 for a failure, 2 for a wrong call.")]
struct Cli {
    #[command(subcommand)]
    command: HostpoolCommand,
    /// How to print the result.
    #[arg(
        short,
        long,
        global = true,
        value_enum,
        default_value_t,
        value_name = "FORMAT",
        help_heading = "Output"
    )]
    output: Output,
    #[command(flatten)]
    database: DatabaseConfig,
}

#[derive(Subcommand)]
enum HostpoolCommand {
    /// Try workflows on this machine: a private PostgreSQL, one worker, the API and the console.
    #[command(after_help = "Examples:
  hostpool dev
  hostpool dev -w workflows/ --event-sink log:")]
    Dev(dev::Dev),
    /// Run one worker, exactly as a pod does.
    #[command(after_help = "Examples:
  hostpool worker -w workflows/ --concurrency 32 --listen 127.0.0.1:9090")]
    Worker {
        #[command(flatten)]
        worker: WorkerArgs,
        #[command(flatten)]
        log: LogArgs,
    },
    /// Serve the HTTP API and the console.
    #[command(after_help = "Examples:
  hostpool serve
  HOSTPOOL_API_TOKEN=... hostpool serve --listen 0.0.0.0:8080")]
    Serve(serve::Serve),
    /// Create or update hostpool's schema. Workers do this when they start.
    Migrate,
    /// Create, watch and steer runs.
    #[command(subcommand)]
    Run(run::RunCommand),
    /// Check workflow files, and see and set where new runs go.
    #[command(subcommand)]
    Workflow(workflow::WorkflowCommand),
    /// See undelivered events, and replay or discard dead letters.
    #[command(subcommand)]
    Events(events::EventsCommand),
    /// List the workers, with what they serve and the health of their sinks.
    Hosts(hosts::Hosts),
    /// See and steer a pool's rollout. These need the cluster, and no database.
    #[cfg(feature = "operator")]
    #[command(subcommand)]
    Pool(pool::PoolCommand),
    /// Print a shell's completion script.
    #[command(after_help = "Examples:
  source <(hostpool completions bash)
  hostpool completions fish | source")]
    Completions {
        /// The shell.
        shell: clap_complete::Shell,
    },
}

/// Runs the command that the process was started with.
pub fn main() -> ExitCode {
    let cli = Cli::parse_from(arguments());
    let invocation = Invocation::new(cli.output, cli.database);
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    if matches!(cli.command, HostpoolCommand::Serve(_)) {
        runtime.worker_threads(serve::THREADS);
    }
    crate::program::run(runtime, async move {
        let result = cli.command.run(&invocation).await;
        invocation.flush().await;
        match result {
            // The reader has what it wanted, as with `| head`.
            Err(Error::Io { cause, .. }) if cause.kind() == ErrorKind::BrokenPipe => Ok(()),
            result => result,
        }
    })
}

/// Under the name of a kubectl plugin, the program is `hostpool pool`.
fn arguments() -> Vec<OsString> {
    let mut arguments: Vec<_> = std::env::args_os().collect();
    if arguments
        .first()
        .is_some_and(|program| Path::new(program).ends_with("kubectl-hostpool"))
    {
        arguments.splice(..1, ["hostpool".into(), "pool".into()]);
    }
    arguments
}

impl HostpoolCommand {
    async fn run(self, invocation: &Invocation) -> Result<()> {
        match self {
            Self::Dev(dev) => dev.run(invocation).await,
            Self::Worker { worker, log } => {
                let _telemetry = telemetry::init(&log)?;
                crate::worker::run(&invocation.database()?, worker, Registry::new()).await
            }
            Self::Serve(serve) => serve.run(invocation).await,
            Self::Migrate => migrate::run(invocation).await,
            Self::Run(command) => command.run(invocation).await,
            Self::Workflow(command) => command.run(invocation).await,
            Self::Events(command) => command.run(invocation).await,
            Self::Hosts(hosts) => hosts.run(invocation).await,
            #[cfg(feature = "operator")]
            Self::Pool(command) => command.run(invocation.output).await,
            Self::Completions { shell } => {
                let mut script = vec![];
                clap_complete::generate(shell, &mut Cli::command(), "hostpool", &mut script);
                output::write(&script)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_flags_clash() {
        Cli::command().debug_assert();
    }
}
