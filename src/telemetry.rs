//! Logs and traces.

use std::io::IsTerminal;

use tracing::{Level, Span};
use tracing_subscriber::{Layer, filter::Targets, layer::SubscriberExt, util::SubscriberInitExt};

use crate::model::RunId;

/// How a process logs.
#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Logs", about = None, long_about = None)]
pub struct LogArgs {
    /// The form of log lines, which go to stderr.
    #[arg(long, env = "HOSTPOOL_LOG_FORMAT", default_value = "text", global = true)]
    log_format: LogFormat,
    /// The least that is logged: error, warn, info, debug or trace.
    #[arg(long, env = "HOSTPOOL_LOG_LEVEL", default_value = "info", global = true, value_name = "LEVEL")]
    log_level: Level,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

/// Keeps telemetry going until it is dropped.
pub struct Guard;

/// Starts logging, unless the program has already set that up.
pub fn init(args: &LogArgs) -> Guard {
    // These libraries' own logs may quote URLs, with their credentials.
    let filter =
        Targets::new().with_default(args.log_level).with_target("sqlx", Level::ERROR).with_target("async_nats", Level::ERROR);
    let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
    let lines = match args.log_format {
        LogFormat::Text => lines.with_ansi(std::io::stderr().is_terminal()).boxed(),
        LogFormat::Json => lines.json().flatten_event(true).with_span_list(false).boxed(),
    };
    let _ = tracing_subscriber::registry().with(lines.with_filter(filter)).try_init();
    Guard
}

/// The span of one execution of a stage.
pub(crate) fn stage_span(
    run_id: RunId,
    workflow: &str,
    stage: &str,
    attempt: i32,
    worker: &str,
    _traceparent: Option<&str>,
) -> Span {
    tracing::info_span!("stage", run = %run_id, workflow, stage, attempt, worker)
}
