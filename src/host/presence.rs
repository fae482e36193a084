//! The host's row: how it tells the operator and its peers that it is there, and learns of them.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use super::state::HostState;
use crate::store::hosts::Served;
use crate::store::{Notice, jobs::Scope};
use crate::{Result, Workflow};

/// The row is written this often; sooner when its sink's health or the fleet changes, or runs have ended.
const INTERVAL: Duration = Duration::from_secs(10);
const TALLY_INTERVAL: Duration = Duration::from_secs(1);

pub(super) async fn register(state: &HostState) -> Result<()> {
    let served = state.setup.served.iter().map(|workflow| Served {
        pair: workflow.pair().clone(),
        structure: workflow.structure(),
        structure_hash: workflow.structure_hash(),
        max_concurrent_runs: workflow.max_concurrent_runs(),
    });
    let registration = state
        .store()
        .register(&state.identity, &served.collect::<Vec<_>>(), &state.stats())
        .await?;
    {
        let mut view = state.view.write();
        view.code = registration.definitions.iter().copied().zip(0..).collect();
        view.scope = Arc::new(Scope {
            host_id: state.identity.id,
            definitions: registration.definitions,
            revision_id: registration.revision_id,
        });
    }
    report(state).await.map(drop)
}

pub(super) async fn run(state: Arc<HostState>) {
    let (mut reported_at, mut said_stopping) = (Instant::now(), false);
    loop {
        let was_rung = timeout(TALLY_INTERVAL, state.bells.presence.notified())
            .await
            .is_ok();
        if !was_rung && reported_at.elapsed() < INTERVAL && state.tallies.lock().is_empty() {
            continue;
        }
        let is_stopping = state.stopping.is_cancelled();
        let reported = match report(&state).await {
            Ok(false) if !is_stopping => register(&state).await,
            reported => reported.map(drop),
        };
        match reported {
            Ok(()) => reported_at = Instant::now(),
            Err(error) => state.complain("report itself", &error),
        }
        if is_stopping && !std::mem::replace(&mut said_stopping, true) {
            state.store().notify_others(Notice::Fleet);
        }
        // A fleet that starts all at once rings every host once for each.
        sleep(Duration::from_millis(20)).await;
    }
}

/// Writes the row, and says whether it was still there.
pub(super) async fn report(state: &HostState) -> Result<bool> {
    let tallies = std::mem::take(&mut *state.tallies.lock());
    let limits: Vec<_> = state
        .setup
        .served
        .iter()
        .map(Workflow::max_concurrent_runs)
        .collect();
    let Some(fleet) = state
        .store()
        .report(
            state.identity.id,
            &state.stats(),
            state.stopping.is_cancelled(),
            &tallies,
            &limits,
        )
        .await?
    else {
        return Ok(false);
    };
    let mut view = state.view.write();
    let mut definitions = if state.setup.serves_all {
        fleet.related.clone()
    } else {
        view.code.keys().copied().collect()
    };
    // A pool may have taken a workflow over since this host was let in.
    if state.identity.revision.is_none() && !state.identity.join {
        definitions.retain(|id| !fleet.owned.contains(id));
        if fleet.owned.len() > view.fleet.owned.len() {
            tracing::warn!(
                "a pool now owns one of this worker's workflows; pass --join to go on taking its jobs"
            );
        }
    }
    definitions.sort_unstable();
    if view.scope.definitions != definitions {
        view.scope = Arc::new(Scope {
            definitions,
            ..(*view.scope).clone()
        });
        state.peek_in(Duration::ZERO);
    }
    view.fleet = fleet;
    Ok(true)
}
