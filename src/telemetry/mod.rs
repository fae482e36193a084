//! Logs, traces, and the form of metrics.

#[cfg(feature = "otlp")]
mod exporter;
mod lines;
#[cfg(feature = "otlp")]
mod traces;

use tracing::{Level, Span};
use tracing_subscriber::{filter::Targets, layer::SubscriberExt, util::SubscriberInitExt};

use self::lines::LogFormat;
use crate::Result;
use crate::model::{Failure, Pair, RunId};

/// How a process logs.
#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Logs", about = None, long_about = None)]
pub(crate) struct LogArgs {
    /// The form of log lines, which go to stderr.
    #[arg(
        long,
        env = "HOSTPOOL_LOG_FORMAT",
        default_value = "text",
        value_name = "FORMAT"
    )]
    log_format: LogFormat,
    /// The least that is logged: error, warn, info, debug or trace.
    #[arg(
        long,
        env = "HOSTPOOL_LOG_LEVEL",
        default_value = "info",
        value_name = "LEVEL"
    )]
    log_level: Level,
}

/// Sends the last traces when it is dropped.
pub(crate) struct Guard {
    #[cfg(feature = "otlp")]
    _exporter: Option<exporter::Exporter>,
}

/// Starts logs and traces, unless the program has already set up its own.
pub(crate) fn init(args: &LogArgs) -> Result<Guard> {
    // These libraries' own logs may quote URLs, with their credentials.
    let quiet = ["sqlx", "async_nats", "reqwest", "hyper_util", "kube_client"]
        .map(|library| (library, Level::ERROR));
    #[cfg(feature = "otlp")]
    let exporter = exporter::Exporter::from_env()?;
    let least = cfg_select! {
        feature = "otlp" => exporter.as_ref().map_or(args.log_level, |_| args.log_level.max(Level::INFO)),
        _ => args.log_level,
    };
    // Not a filter on the layer of lines: that drops the next line after a library has asked whether
    // a level is on and been told no, as sqlx does for each notice from the server.
    let subscriber = tracing_subscriber::registry()
        .with(args.log_format.layer(args.log_level))
        .with(Targets::new().with_default(least).with_targets(quiet));
    #[cfg(feature = "otlp")]
    let subscriber = subscriber.with(exporter.as_ref().map(|exporter| {
        tracing_subscriber::Layer::with_filter(
            exporter.layer(),
            tracing::level_filters::LevelFilter::INFO,
        )
    }));
    let _ = subscriber.try_init();
    #[cfg(feature = "otlp")]
    exporter::warn_of_ignored_settings();
    Ok(Guard {
        #[cfg(feature = "otlp")]
        _exporter: exporter,
    })
}

/// The answer to `/metrics`.
pub(crate) fn scrape(
    registry: &prometheus_client::registry::Registry,
) -> impl axum::response::IntoResponse + use<> {
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, registry)
        .expect("a string takes any write");
    (
        [(
            "content-type",
            "application/openmetrics-text; version=1.0.0; charset=utf-8",
        )],
        text,
    )
}

/// The span of one execution of a stage, in the trace of the run's creator.
#[cfg_attr(not(feature = "otlp"), allow(unused_variables))]
pub(crate) fn stage_span(
    run_id: RunId,
    pair: &Pair,
    stage: &str,
    attempt: i32,
    worker: &str,
    traceparent: Option<&str>,
) -> Span {
    // At this level, so that a line of any level carries its fields.
    let span = tracing::error_span!(
        "stage",
        run = %run_id,
        workflow = pair.workflow,
        version = pair.version,
        stage,
        attempt,
        worker
    );
    #[cfg(feature = "otlp")]
    traces::join(
        &span,
        run_id,
        traceparent,
        format_args!("{}/{stage}", pair.workflow),
    );
    span
}

/// Logs the failure of the current stage, and marks its span.
pub(crate) fn stage_failed(failure: &Failure, will_retry: bool) {
    tracing::warn!(
        code = failure.code,
        error = failure.message,
        will_retry,
        "the stage failed"
    );
    #[cfg(feature = "otlp")]
    traces::fail(failure);
}

/// The W3C trace context of the current stage, for what it calls. `None` while traces are off.
pub(crate) fn traceparent() -> Option<String> {
    cfg_select! {
        feature = "otlp" => traces::traceparent(),
        _ => None,
    }
}
