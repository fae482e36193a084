//! The operator's Prometheus metrics. The only labels are the pool and the phase.

use std::sync::atomic::AtomicU64;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use super::crd::{ConditionReason, ConditionType, Phase, PoolStatus};
use super::resources::Owner;
use super::status::Gauges;

type Labelled<const N: usize> = Family<[(&'static str, String); N], Gauge<f64, AtomicU64>>;

struct PoolGauge {
    name: &'static str,
    help: &'static str,
    measure: fn(&PoolStatus, &Gauges) -> f64,
}

const POOL_GAUGES: [PoolGauge; 14] = [
    PoolGauge {
        name: "ready",
        help: "Whether the wanted revision is current and available",
        measure: |status, _| status.is(ConditionType::Ready).into(),
    },
    PoolGauge {
        name: "stalled",
        help: "Whether the pool cannot reach its spec without help",
        measure: |status, _| status.is(ConditionType::Stalled).into(),
    },
    PoolGauge {
        name: "database_reachable",
        help: "Whether the operator can read the pool's database",
        measure: |status, _| status.is(ConditionType::DatabaseReachable).into(),
    },
    PoolGauge {
        name: "revision_broken",
        help: "Whether a revision that is needed cannot start, or has pods with other versions",
        measure: |status, _| {
            let reason = status
                .condition(ConditionType::VersionsServed)
                .map(|it| it.reason);
            matches!(
                reason,
                Some(ConditionReason::RevisionCannotStart | ConditionReason::ImageChanged)
            )
            .into()
        },
    },
    PoolGauge {
        name: "replicas",
        help: "Pods that all revisions should have",
        measure: |status, _| status.revisions.iter().map(|r| f64::from(r.replicas)).sum(),
    },
    PoolGauge {
        name: "ready_replicas",
        help: "Ready pods of all revisions",
        measure: |status, _| status.ready_pods.into(),
    },
    PoolGauge {
        name: "disconnected_pods",
        help: "Ready pods whose worker does not reach the database",
        measure: |_, gauges| gauges.disconnected_pods.into(),
    },
    PoolGauge {
        name: "open_runs",
        help: "Open runs of the versions that the pool serves",
        measure: |_, gauges| gauges.open_runs as f64,
    },
    PoolGauge {
        name: "unserved_runs",
        help: "Open runs that nothing can execute",
        measure: |status, _| status.unserved_runs as f64,
    },
    PoolGauge {
        name: "backlog_jobs",
        help: "Jobs that are due and wait for a slot",
        measure: |_, gauges| gauges.backlog as f64,
    },
    PoolGauge {
        name: "backlog_age_seconds",
        help: "How long the oldest of them has waited",
        measure: |_, gauges| gauges.backlog_age_seconds,
    },
    PoolGauge {
        name: "dead_letters",
        help: "Events that were given up on",
        measure: |status, _| {
            status
                .event_sink
                .as_ref()
                .map_or(0.0, |sink| sink.dead_lettered as f64)
        },
    },
    PoolGauge {
        name: "undelivered_event_age_seconds",
        help: "The age of the oldest undelivered event",
        measure: |_, gauges| gauges.undelivered_age_seconds,
    },
    PoolGauge {
        name: "sink_degraded_pods",
        help: "Pods whose deliveries fail",
        measure: |status, _| {
            status
                .event_sink
                .as_ref()
                .map_or(0.0, |sink| sink.degraded_pods.into())
        },
    },
];

pub(crate) struct OperatorMetrics {
    pub leader: Gauge,
    pub errors: Counter,
    pub api_writes: Counter,
    pub released_hosts: Counter,
    pools: [Labelled<1>; POOL_GAUGES.len()],
    revisions: Labelled<2>,
    pub registry: Registry,
}

impl OperatorMetrics {
    pub fn new() -> Self {
        let mut metrics = Self {
            leader: Gauge::default(),
            errors: Counter::default(),
            api_writes: Counter::default(),
            released_hosts: Counter::default(),
            pools: Default::default(),
            revisions: Family::default(),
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
        for (gauge, family) in POOL_GAUGES.iter().zip(&metrics.pools) {
            pool.register(gauge.name, gauge.help, family.clone());
        }
        metrics
    }

    pub fn record(&self, owner: &Owner, status: &PoolStatus, gauges: &Gauges) {
        let labels = [("pool", owner.key())];
        for (gauge, family) in POOL_GAUGES.iter().zip(&self.pools) {
            // An empty sum is -0.
            family
                .get_or_create(&labels)
                .set((gauge.measure)(status, gauges) + 0.0);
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
