//! The operator's Prometheus metrics. The only labels are the pool and the phase.

use std::sync::atomic::AtomicU64;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use super::crd::{ConditionType, Phase, PoolStatus};
use super::resources::Owner;
use super::status::Gauges;

type Labelled<const N: usize> = Family<[(&'static str, String); N], Gauge<f64, AtomicU64>>;
type Measure = fn(&PoolStatus, &Gauges) -> f64;

const POOL_GAUGES: [(&str, &str, Measure); 12] = [
    (
        "ready",
        "Whether the wanted revision is current and available",
        |status, _| status.is(ConditionType::Ready).into(),
    ),
    (
        "stalled",
        "Whether the pool cannot reach its spec without help",
        |status, _| status.is(ConditionType::Stalled).into(),
    ),
    (
        "database_reachable",
        "Whether the operator can read the pool's database",
        |status, _| status.is(ConditionType::DatabaseReachable).into(),
    ),
    (
        "replicas",
        "Pods that all revisions should have",
        |status, _| status.revisions.iter().map(|r| f64::from(r.replicas)).sum(),
    ),
    (
        "ready_replicas",
        "Ready pods of all revisions",
        |status, _| {
            status
                .revisions
                .iter()
                .map(|r| f64::from(r.ready_replicas))
                .sum()
        },
    ),
    (
        "open_runs",
        "Open runs of the versions that the pool serves",
        |_, gauges| gauges.open_runs as f64,
    ),
    (
        "unserved_runs",
        "Open runs that nothing can execute",
        |status, _| {
            status
                .unserved
                .iter()
                .map(|runs| runs.open_runs as f64)
                .sum()
        },
    ),
    (
        "backlog_jobs",
        "Jobs that are due and wait for a slot",
        |_, gauges| gauges.backlog as f64,
    ),
    (
        "backlog_age_seconds",
        "How long the oldest of them has waited",
        |_, gauges| gauges.backlog_age_seconds,
    ),
    (
        "dead_letters",
        "Events that were given up on",
        |status, _| {
            status
                .event_sink
                .as_ref()
                .map_or(0.0, |sink| sink.dead_lettered as f64)
        },
    ),
    (
        "undelivered_event_age_seconds",
        "The age of the oldest undelivered event",
        |_, gauges| gauges.undelivered_age_seconds,
    ),
    (
        "sink_degraded_pods",
        "Pods whose deliveries fail",
        |status, _| {
            status
                .event_sink
                .as_ref()
                .map_or(0.0, |sink| sink.degraded_pods.into())
        },
    ),
];

pub(crate) struct Metrics {
    pub leader: Gauge,
    pub errors: Counter,
    pub api_writes: Counter,
    pub released_hosts: Counter,
    pools: [Labelled<1>; POOL_GAUGES.len()],
    revisions: Labelled<2>,
    pub registry: Registry,
}

impl Metrics {
    pub fn new() -> Self {
        let (leader, errors, api_writes, released_hosts, pools, revisions) = Default::default();
        let mut metrics = Self {
            leader,
            errors,
            api_writes,
            released_hosts,
            pools,
            revisions,
            registry: Registry::with_prefix("hostpool"),
        };
        let operator = metrics.registry.sub_registry_with_prefix("operator");
        operator.register(
            "leader",
            "Whether this process holds the Lease",
            metrics.leader.clone(),
        );
        operator.register(
            "reconcile_errors",
            "Passes over a pool that failed",
            metrics.errors.clone(),
        );
        operator.register(
            "api_writes",
            "Writes to the API server, but for the Lease",
            metrics.api_writes.clone(),
        );
        operator.register(
            "released_hosts",
            "Ended workers whose leases were released early",
            metrics.released_hosts.clone(),
        );
        let pool = metrics.registry.sub_registry_with_prefix("pool");
        pool.register(
            "revisions",
            "Revisions whose template is kept",
            metrics.revisions.clone(),
        );
        for ((name, help, _), family) in POOL_GAUGES.iter().zip(&metrics.pools) {
            pool.register(*name, *help, family.clone());
        }
        metrics
    }

    pub fn record(&self, owner: &Owner, status: &PoolStatus, gauges: &Gauges) {
        let labels = [("pool", owner.key())];
        for ((.., measure), family) in POOL_GAUGES.iter().zip(&self.pools) {
            // An empty sum is -0.
            family
                .get_or_create(&labels)
                .set(measure(status, gauges) + 0.0);
        }
        for phase in Phase::ALL {
            let count = status
                .revisions
                .iter()
                .filter(|revision| revision.phase == phase)
                .count();
            self.revisions
                .get_or_create(&phase_labels(owner, phase))
                .set(count as f64);
        }
    }

    pub fn forget(&self, owner: &Owner) {
        for family in &self.pools {
            family.remove(&[("pool", owner.key())]);
        }
        for phase in Phase::ALL {
            self.revisions.remove(&phase_labels(owner, phase));
        }
    }
}

fn phase_labels(owner: &Owner, phase: Phase) -> [(&'static str, String); 2] {
    [("pool", owner.key()), ("phase", format!("{phase:?}"))]
}
