//! A worker's Prometheus metrics. Their labels come from its registry alone, never from a run.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::metrics::{counter::Counter, family::Family, gauge::Gauge};
use prometheus_client::registry::Registry;

use crate::Workflow;
use crate::model::report::Outcome;
use crate::model::{HostStats, RunStatus, SinkStatus};
use crate::store::upkeep::QueueHealth;

/// Each has a histogram of its own. A workflow's later stages share one.
const NAMED_STAGES: usize = 50;
const OUTCOMES: [&str; 6] = [
    "completed",
    "failed",
    "retrying",
    "suspended",
    "aborted",
    "deferred",
];

type ByWorkflow = [(&'static str, String); 1];
type ByWorkflowAnd = [(&'static str, String); 2];

/// The series of one version, so that a stage need not look them up by their labels.
struct Series {
    by_outcome: [Counter; OUTCOMES.len()],
    by_stage: Vec<Histogram>,
}

fn labels(workflow: &str, name: &'static str, value: &str) -> ByWorkflowAnd {
    [("workflow", workflow.into()), (name, value.into())]
}

pub(super) struct Metrics {
    pool: Option<String>,
    /// In the order of the host's workflows.
    series: Vec<Series>,
    stages: Family<ByWorkflowAnd, Counter>,
    stage_seconds: Family<ByWorkflowAnd, Histogram>,
    runs: Family<ByWorkflowAnd, Counter>,
    run_seconds: Family<ByWorkflow, Histogram>,
    events_delivered: Counter,
    database_errors: Counter,
    dead_job_rows: Gauge,
    oldest_transaction: Gauge,
}

impl Metrics {
    /// Every series starts at zero, because `rate` misses the count with which a series appears.
    pub fn new(served: &[Workflow], pool: Option<String>) -> Self {
        let mut metrics = Self {
            pool,
            series: vec![],
            stages: Family::default(),
            stage_seconds: Family::new_with_constructor(|| {
                Histogram::new(exponential_buckets(0.001, 4.0, 12))
            }),
            runs: Family::default(),
            run_seconds: Family::new_with_constructor(|| {
                Histogram::new(exponential_buckets(0.004, 4.0, 15))
            }),
            events_delivered: Counter::default(),
            database_errors: Counter::default(),
            dead_job_rows: Gauge::default(),
            oldest_transaction: Gauge::default(),
        };
        for workflow in served {
            let id = workflow.id();
            drop(
                metrics
                    .run_seconds
                    .get_or_create(&[("workflow", id.into())]),
            );
            for status in ["completed", "failed"] {
                drop(metrics.runs.get_or_create(&labels(id, "status", status)));
            }
            let names = workflow
                .structure()
                .stages
                .iter()
                .take(NAMED_STAGES)
                .map(|stage| stage.id.as_str());
            let names = names.chain((workflow.stage_count() > NAMED_STAGES).then_some("@later"));
            metrics.series.push(Series {
                by_outcome: OUTCOMES.map(|outcome| {
                    metrics
                        .stages
                        .get_or_create_owned(&labels(id, "outcome", outcome))
                }),
                by_stage: names
                    .map(|stage| {
                        metrics
                            .stage_seconds
                            .get_or_create_owned(&labels(id, "stage", stage))
                    })
                    .collect(),
            });
        }
        metrics
    }

    pub fn stage_ended(
        &self,
        served_index: usize,
        position: usize,
        outcome: &Outcome,
        took: Duration,
    ) {
        let [completed, failed, retrying, suspended, aborted, deferred] =
            &self.series[served_index].by_outcome;
        let counter = match outcome {
            Outcome::Completed(_) => completed,
            Outcome::Failed { retry_in: None, .. } => failed,
            Outcome::Failed { .. } => retrying,
            Outcome::Suspended(wait) if wait.retrying.is_some() => retrying,
            Outcome::Suspended(_) => suspended,
            Outcome::HandedBack => aborted,
            Outcome::Deferred(_) => deferred,
        };
        counter.inc();
        self.series[served_index].by_stage[position.min(NAMED_STAGES)].observe(took.as_secs_f64());
    }

    pub fn run_ended(&self, workflow: &str, status: RunStatus, took: Duration) {
        let status = if status == RunStatus::Completed {
            "completed"
        } else {
            "failed"
        };
        self.runs
            .get_or_create(&labels(workflow, "status", status))
            .inc();
        self.run_seconds
            .get_or_create(&[("workflow", workflow.into())])
            .observe(took.as_secs_f64());
    }

    pub fn events_delivered(&self, count: usize) {
        self.events_delivered.inc_by(count as u64);
    }

    pub fn database_error(&self) {
        self.database_errors.inc();
    }

    pub fn set_queue_health(&self, health: &QueueHealth) {
        self.dead_job_rows.set(health.dead_rows);
        self.oldest_transaction
            .set(health.oldest_transaction_seconds);
    }

    pub fn registry(&self, stats: &HostStats) -> Registry {
        let mut registry = Registry::with_prefix_and_labels(
            "hostpool",
            self.pool
                .iter()
                .map(|pool| ("pool".into(), pool.clone().into())),
        );
        registry.register(
            "stages",
            "Executions of a stage, by how they ended",
            self.stages.clone(),
        );
        registry.register(
            "stage_duration_seconds",
            "How long executions took",
            self.stage_seconds.clone(),
        );
        registry.register("runs", "Runs that this worker ended", self.runs.clone());
        registry.register(
            "run_duration_seconds",
            "How long those took from their creation",
            self.run_seconds.clone(),
        );
        registry.register(
            "events_delivered",
            "Events that the sink took",
            self.events_delivered.clone(),
        );
        registry.register(
            "database_errors",
            "Calls to the database that failed",
            self.database_errors.clone(),
        );
        registry.register(
            "dead_job_rows",
            "Dead rows that claims walk past",
            self.dead_job_rows.clone(),
        );
        registry.register(
            "oldest_transaction_seconds",
            "Age of the oldest transaction in sight",
            self.oldest_transaction.clone(),
        );
        let dead_lettered = Counter::<u64>::default();
        dead_lettered
            .inner()
            .store(stats.event_sink.dead_lettered, Relaxed);
        registry.register(
            "events_dead_lettered",
            "Events that this worker gave up on",
            dead_lettered,
        );
        let gauges = [
            (
                "slots",
                "Stages that this worker can execute at once",
                stats.slots,
            ),
            (
                "running_jobs",
                "Stages that it is executing",
                stats.running_jobs,
            ),
            (
                "listening",
                "Whether notifications reach it",
                stats.listening.into(),
            ),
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
        registry
    }
}
