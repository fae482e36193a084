//! Parking a step, and telling when a stage has nothing left to do but wait.

use std::collections::HashMap;
use std::future::poll_fn;
use std::pin::pin;
use std::task::Waker;
use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use super::{Execution, ExecutionState, StepPlace};
use crate::model::report::Suspension;
use crate::model::{Failure, Timestamp};

/// While other steps keep the stage running, a parked step looks again this often.
const LOOK_AGAIN: Duration = Duration::from_secs(1);
/// The open steps are woken as often. One that is not polled after so many wakes is abandoned.
const ROLL_CALLS: u32 = 3;

#[derive(Default)]
pub(super) struct Parking {
    /// The steps that have begun and not ended, parked ones too.
    open_steps: HashMap<String, Polling>,
    parked: HashMap<String, ParkedStep>,
}

/// Whether the stage still polls an open step. One in a stream whose consumer waits for another
/// step is not polled, so it could never end.
#[derive(Default)]
struct Polling {
    waker: Option<Waker>,
    /// How often it has been woken since it was last polled.
    unanswered: u32,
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
    pub fn open(&mut self, name: &str) {
        self.open_steps.insert(name.into(), Polling::default());
    }

    pub fn close(&mut self, name: &str) {
        self.open_steps.remove(name);
    }

    fn wake_open_steps(&mut self) {
        for step in self.open_steps.values_mut() {
            if let Some(waker) = &step.waker {
                step.unanswered += 1;
                waker.wake_by_ref();
            }
        }
    }

    fn suspension(&self, has_calls: bool) -> Option<Suspension> {
        let waits = || self.parked.values();
        let is_abandoned = |step: &Polling| step.unanswered >= ROLL_CALLS;
        let is_blocked = |(name, step): (&String, &Polling)| {
            self.parked.contains_key(name)
                || is_abandoned(step)
                || waits().any(|wait| wait.place.is_inside(name))
        };
        if self.parked.is_empty() || !self.open_steps.iter().all(is_blocked) {
            return None;
        }
        // A call that an abandoned step has begun would never end either.
        if has_calls && !self.open_steps.values().any(is_abandoned) {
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
        let mut next_roll_call = Instant::now() + LOOK_AGAIN;

        loop {
            if self.state.lock().waits.parked.is_empty() {
                self.idle.notified().await;
            } else if timeout_at(next_roll_call, self.idle.notified())
                .await
                .is_err()
            {
                self.state.lock().waits.wake_open_steps();
                next_roll_call = Instant::now() + LOOK_AGAIN;
            }
            // Concurrent steps that are ready to start get to do so first.
            tokio::task::yield_now().await;
            let state = self.state.lock();
            if let Some(suspension) = state.waits.suspension(state.calls.are_under_way()) {
                return suspension;
            }
        }
    }

    /// Awaits all of the step `name`, and notes each time that the stage polls it.
    pub async fn attend<T>(&self, name: &str, step: impl Future<Output = T>) -> T {
        let mut step = pin!(step);
        poll_fn(|context| {
            let progress = step.as_mut().poll(context);
            if let Some(polling) = self.state.lock().waits.open_steps.get_mut(name) {
                polling.unanswered = 0;
                polling.waker = Some(context.waker().clone());
            }
            progress
        })
        .await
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
        self.stay_within_execution().await;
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
