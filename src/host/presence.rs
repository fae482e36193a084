//! The host's row: how it tells the operator and its peers that it is there, and learns of them.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::RwLock;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};

use super::executions::ExecutionCounts;
use super::state::HostState;
use crate::model::DefinitionId;
use crate::store::hosts::{Fleet, ServedVersion};
use crate::store::{Notice, jobs::Scope};
use crate::{Result, Workflow};

/// The row is written this often, and at once when the sink's health or the fleet changes.
const INTERVAL: Duration = Duration::from_secs(10);
/// While runs end, it is written this often, which adds them to the tallies.
const TALLY_INTERVAL: Duration = Duration::from_secs(1);
/// A fleet that starts all at once wakes every host once for each.
const SHORTEST_PAUSE: Duration = Duration::from_millis(20);

pub(super) struct Handle {
    /// Only a pool's host counts.
    pub executions: ExecutionCounts,
    wake: Notify,
    have_runs_ended: AtomicBool,
    learned: RwLock<Learned>,
}

/// What the host last learned from the database.
struct Learned {
    scope: Arc<Scope>,
    /// For each definition that it registered, the index of its workflow in `Setup::served`.
    registered: HashMap<DefinitionId, usize>,
    fleet: Fleet,
}

impl Handle {
    pub fn new(host_id: uuid::Uuid) -> Self {
        let scope = Arc::new(Scope {
            host_id,
            queues: vec![],
            revision_id: None,
        });
        Self {
            executions: ExecutionCounts::default(),
            wake: Notify::new(),
            have_runs_ended: false.into(),
            learned: RwLock::new(Learned {
                scope,
                registered: HashMap::new(),
                fleet: Fleet::default(),
            }),
        }
    }

    /// Has the row written at once.
    pub fn wake(&self) {
        self.wake.notify_one();
    }

    pub fn runs_ended(&self) {
        self.have_runs_ended.store(true, Relaxed);
    }

    pub fn scope(&self) -> Arc<Scope> {
        self.learned.read().scope.clone()
    }

    /// The index in `Setup::served` of the workflow that was registered as `definition`.
    pub fn served_index(&self, definition: DefinitionId) -> Option<usize> {
        self.learned.read().registered.get(&definition).copied()
    }

    pub fn has_peers(&self) -> bool {
        !self.learned.read().fleet.shared.is_empty()
    }

    /// Whether another live host may claim the jobs of `definition`.
    pub fn has_peer_for(&self, definition: DefinitionId) -> bool {
        self.learned.read().fleet.shared.contains(&definition)
    }

    /// The definitions whose finished runs this host may purge.
    pub fn purgeable(&self) -> Vec<DefinitionId> {
        self.learned.read().fleet.purgeable.clone()
    }
}

pub(super) async fn register(state: &HostState) -> Result<()> {
    let served: Vec<_> = state.setup.served.iter().map(served_version).collect();
    let registration = state
        .store()
        .register(&state.identity, &served, &state.stats())
        .await?;
    {
        let mut learned = state.presence.learned.write();
        learned.registered = registration.definitions.into_iter().zip(0..).collect();
        learned.scope = Arc::new(Scope {
            revision_id: registration.revision_id,
            ..(*learned.scope).clone()
        });
    }
    report(state).await?;
    Ok(())
}

fn served_version(workflow: &Workflow) -> ServedVersion<'_> {
    ServedVersion {
        pair: workflow.pair(),
        structure: workflow.structure(),
        structure_hash: workflow.structure_hash(),
        max_concurrent_runs: workflow.max_concurrent_runs(),
        label_pointers: workflow.label_pointers(),
    }
}

pub(super) async fn run(state: Arc<HostState>) {
    let handle = &state.presence;
    let mut reported_at = Instant::now();
    let mut has_announced_stop = false;
    loop {
        let was_woken = timeout(TALLY_INTERVAL, handle.wake.notified())
            .await
            .is_ok();
        let have_runs_ended = handle.have_runs_ended.swap(false, Relaxed);
        let has_news = have_runs_ended || handle.executions.have_any_ended();
        if !was_woken && !has_news && reported_at.elapsed() < INTERVAL {
            continue;
        }
        let is_stopping = state.stopping.is_cancelled();
        let reported = match report(&state).await {
            Ok(false) if !is_stopping => register(&state).await,
            reported => reported.map(drop),
        };
        match reported {
            Ok(()) => reported_at = Instant::now(),
            Err(error) => state.log_failure("report itself", &error),
        }
        if let Some(stages) = handle.executions.take_report()
            && let Err(error) = state
                .store()
                .report_stages(state.identity.id, &stages)
                .await
        {
            state.log_failure("report its stages", &error);
        }
        if is_stopping && !has_announced_stop {
            has_announced_stop = true;
            state.store().notify_others(Notice::Fleet);
        }
        sleep(SHORTEST_PAUSE).await;
    }
}

/// Writes the row, and says whether it was still there.
pub(super) async fn report(state: &HostState) -> Result<bool> {
    let served: Vec<_> = state.setup.served.iter().map(served_version).collect();
    let is_stopping = state.stopping.is_cancelled();
    let Some(fleet) = state
        .store()
        .report(state.identity.id, &state.stats(), is_stopping, &served)
        .await?
    else {
        return Ok(false);
    };
    let mut learned = state.presence.learned.write();
    let mut queues = if state.setup.serves_all {
        fleet.related_queues.clone()
    } else {
        fleet.own_queues.clone()
    };
    // A pool may have taken a workflow over since this host was let in.
    if !state.identity.may_serve_owned() {
        queues.retain(|queue| !fleet.owned_queues.contains(queue));
        if fleet.owned_queues.len() > learned.fleet.owned_queues.len() {
            tracing::warn!(
                "a pool now owns one of this worker's workflows; pass --join to go on taking its jobs"
            );
        }
    }
    if fleet.is_draining {
        queues.clear();
        if !learned.fleet.is_draining {
            tracing::info!("taking no more jobs, because the operator is about to remove this pod");
        }
    }
    if fleet.is_stray {
        queues.clear();
        if !learned.fleet.is_stray {
            tracing::warn!(
                "taking no jobs, because this pod has other workflow versions than its revision: \
                 has its image's tag moved?"
            );
        }
    }
    queues.sort_unstable();
    if learned.scope.queues != queues {
        learned.scope = Arc::new(Scope {
            queues,
            ..(*learned.scope).clone()
        });
        state.dispatch.peek_in(Duration::ZERO);
    }
    learned.fleet = fleet;
    Ok(true)
}
