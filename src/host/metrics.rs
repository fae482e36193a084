//! A worker's Prometheus metrics. The only open-ended label is the workflow, which its registry bounds.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::metrics::{counter::Counter, family::Family, gauge::Gauge};
use prometheus_client::registry::Registry;

use crate::model::job::Outcome;
use crate::model::{HostStats, RunStatus, SinkStatus};

type ByWorkflow = [(&'static str, String); 1];
type ByWorkflowAnd = [(&'static str, std::borrow::Cow<'static, str>); 2];

pub(super) struct Metrics {
    stages: Family<ByWorkflowAnd, Counter>,
    stage_seconds: Family<ByWorkflow, Histogram>,
    runs: Family<ByWorkflowAnd, Counter>,
    run_seconds: Family<ByWorkflow, Histogram>,
    events_delivered: Counter,
    database_errors: Counter,
}

impl Default for Metrics {
    fn default() -> Self {
        Self {
            stages: Family::default(),
            stage_seconds: Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.001, 4.0, 12))),
            runs: Family::default(),
            run_seconds: Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.004, 4.0, 15))),
            events_delivered: Counter::default(),
            database_errors: Counter::default(),
        }
    }
}

impl Metrics {
    pub fn stage_ended(&self, workflow: &str, outcome: &Outcome, took: Duration) {
        let outcome = match outcome {
            Outcome::Completed(_) => "completed",
            Outcome::Failed { retry_in: None, .. } => "failed",
            Outcome::Failed { .. } => "retrying",
            Outcome::Suspended { .. } => "suspended",
            Outcome::HandedBack => "aborted",
            Outcome::Deferred(_) => "deferred",
        };
        self.stages.get_or_create(&[("workflow", workflow.to_owned().into()), ("outcome", outcome.into())]).inc();
        self.stage_seconds.get_or_create(&[("workflow", workflow.into())]).observe(took.as_secs_f64());
    }

    pub fn run_ended(&self, workflow: &str, status: RunStatus, took: Duration) {
        let status = if status == RunStatus::Completed { "completed" } else { "failed" };
        self.runs.get_or_create(&[("workflow", workflow.to_owned().into()), ("status", status.into())]).inc();
        self.run_seconds.get_or_create(&[("workflow", workflow.into())]).observe(took.as_secs_f64());
    }

    pub fn events_delivered(&self, count: usize) {
        self.events_delivered.inc_by(count as u64);
    }

    pub fn database_error(&self) {
        self.database_errors.inc();
    }

    pub fn render(&self, stats: &HostStats) -> String {
        let mut registry = Registry::with_prefix("hostpool");
        registry.register("stages", "Executions of a stage, by how they ended", self.stages.clone());
        registry.register("stage_duration_seconds", "How long executions took", self.stage_seconds.clone());
        registry.register("runs", "Runs that this worker ended", self.runs.clone());
        registry.register("run_duration_seconds", "How long those took from their creation", self.run_seconds.clone());
        registry.register("events_delivered", "Events that the sink took", self.events_delivered.clone());
        registry.register("database_errors", "Calls to the database that failed", self.database_errors.clone());
        let dead_lettered = Counter::<u64>::default();
        dead_lettered.inner().store(stats.event_sink.dead_lettered, Relaxed);
        registry.register("events_dead_lettered", "Events that this worker gave up on", dead_lettered);
        let gauges = [
            ("slots", "Stages that this worker can execute at once", stats.slots),
            ("running_jobs", "Stages that it is executing", stats.running_jobs),
            ("listening", "Whether notifications reach it", stats.listening.into()),
            (
                "event_sink_degraded",
                "Whether its event sink is degraded",
                (stats.event_sink.status == SinkStatus::Degraded).into(),
            ),
        ];
        for (name, help, value) in gauges {
            let gauge = Gauge::<i64>::default();
            gauge.set(value.into());
            registry.register(name, help, gauge);
        }
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &registry).expect("a string takes any write");
        text
    }
}
