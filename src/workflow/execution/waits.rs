//! Parking a step, and telling when a stage has nothing left to do but wait.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use super::{Execution, ExecutionState, StepPlace};
use crate::model::report::Suspension;
use crate::model::{Failure, Timestamp};

/// While other steps keep the stage running, a parked step looks again this often.
const LOOK_AGAIN: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Parking {
    /// The steps that have begun and not ended, parked ones too.
    pub open_steps: HashSet<String>,
    parked: HashMap<String, ParkedStep>,
}

/// What a parked step waits for.
#[derive(Clone, Default)]
pub(super) struct ParkedStep {
    pub wake_at: Option<Timestamp>,
    pub is_signal: bool,
    /// No earlier execution has waited for it.
    pub is_new: bool,
    /// The step has just failed so.
    pub retrying: Option<Failure>,
    /// The steps around it, which cannot go on either.
    pub place: StepPlace,
}

impl Parking {
    fn suspension(&self) -> Option<Suspension> {
        let waits = || self.parked.values();
        let is_blocked = |name: &String| {
            self.parked.contains_key(name) || waits().any(|wait| wait.place.is_inside(name))
        };
        if self.parked.is_empty() || !self.open_steps.iter().all(is_blocked) {
            return None;
        }
        let signals = self.parked.iter().filter(|(_, wait)| wait.is_signal);
        Some(Suspension {
            wake_at: waits().filter_map(|wait| wait.wake_at).min(),
            awaits: signals.map(|(name, _)| name.clone()).collect(),
            is_new: waits().any(|wait| wait.is_new),
            retrying: waits().find_map(|wait| wait.retrying.clone()),
        })
    }
}

impl Execution {
    /// Resolves once all that is left of the stage is waiting.
    pub async fn suspended(&self) -> Suspension {
        loop {
            self.idle.notified().await;
            // Concurrent steps that are ready to start get to do so first.
            tokio::task::yield_now().await;
            let state = self.state.lock();
            if !state.calls.are_under_way()
                && let Some(suspension) = state.waits.suspension()
            {
                return suspension;
            }
        }
    }

    /// Never resolves: the host drops the stage, and runs it again from the top.
    pub(super) async fn park_until_replay<T>(&self, name: &str, wait: ParkedStep) -> T {
        self.parked(name, wait, std::future::pending()).await
    }

    /// Resolves when the wait may be over, unless the host has suspended the stage by then.
    pub(super) async fn park(&self, name: &str, wait: ParkedStep) {
        let left = wait.wake_at.map(|at| at.since(self.store().now()));
        let pause = left.map_or(LOOK_AGAIN, |left| left.min(LOOK_AGAIN));
        self.parked(name, wait, tokio::time::sleep(pause)).await;
    }

    async fn parked<T>(&self, name: &str, wait: ParkedStep, until: impl Future<Output = T>) -> T {
        self.state.lock().waits.parked.insert(name.into(), wait);
        let _unpark = self.on_drop(|state: &mut ExecutionState| {
            state.waits.parked.remove(name);
        });
        self.idle.notify_one();
        until.await
    }
}
