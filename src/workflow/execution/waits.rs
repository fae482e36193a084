//! Parking a step, and telling when a stage has nothing left to do but wait.

use std::collections::HashMap;
use std::future::poll_fn;
use std::pin::pin;
use std::task::Waker;
use std::time::Duration;

use tokio::time::{Instant, timeout, timeout_at};

use super::nudges::Listening;
use super::{Execution, ExecutionState, StepPlace};
use crate::model::report::Suspension;
use crate::model::{Awaited, Failure, Timestamp};

/// While other steps keep the stage running, a parked step looks again this often.
const LOOK_AGAIN: Duration = Duration::from_secs(1);
/// The open steps are woken as often. One that is not polled after so many wakes is abandoned.
const ROLL_CALLS: u32 = 3;
/// The step that awaits a spawned task cannot be told from one that is at work. So if a step in such
/// a task has been due for a retry this long, the stage is suspended whatever else it is doing. Not
/// for a poll, which may go on without end, and would keep a long step from ever finishing.
const SPAWNED_PATIENCE: Duration = Duration::from_secs(10);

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
    pub awaited: Option<Awaited>,
    /// Only a replay goes on with it.
    pub needs_replay: bool,
    /// It is in a task that the stage has spawned.
    pub is_spawned: bool,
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

    fn suspension(&self, has_calls: bool, now: Timestamp) -> Option<Suspension> {
        let waits = || self.parked.values();
        let is_abandoned = |step: &Polling| step.unanswered >= ROLL_CALLS;
        let is_blocked = |(name, step): (&String, &Polling)| {
            self.parked.contains_key(name)
                || is_abandoned(step)
                || waits().any(|wait| wait.place.is_inside(name))
        };
        let is_stalled = |wait: &ParkedStep| {
            wait.is_spawned
                && wait.retrying.is_some()
                && wait.wake_at.is_some_and(|at| at + SPAWNED_PATIENCE <= now)
        };
        let can_go_on = !self.open_steps.iter().all(is_blocked) && !waits().any(is_stalled);
        if self.parked.is_empty() || can_go_on {
            return None;
        }
        // A call that an abandoned step has begun would never end either.
        if has_calls && !self.open_steps.values().any(is_abandoned) {
            return None;
        }

        Some(Suspension {
            wake_at: waits().filter_map(|wait| wait.wake_at).min(),
            awaits: waits().filter_map(|wait| wait.awaited.clone()).collect(),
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
            if let Some(suspension) = self.suspension() {
                return suspension;
            }
        }
    }

    /// What the stage waits for, if that is all that it does.
    pub fn suspension(&self) -> Option<Suspension> {
        let now = self.store().now();
        let state = self.state.lock();
        state.waits.suspension(state.calls.are_under_way(), now)
    }

    /// Whether it could stay in memory while it waits, and go on from where it is.
    pub fn can_wait_in_place(&self) -> bool {
        let state = self.state.lock();
        state.input_room.is_none() && !state.waits.parked.values().any(|wait| wait.needs_replay)
    }

    /// Resolves once something that it waits for has come, and has its steps look again.
    pub async fn woken(&self, suspension: &Suspension) {
        let mut nudges = self.listen();
        let expected: Vec<_> = suspension
            .awaits
            .iter()
            .map(|awaited| self.expected(awaited))
            .collect();
        while suspension.wake_at.is_none_or(|at| at > self.store().now()) {
            // After an error the steps look for themselves, and they get through an outage.
            let arrivals = self.store().arrivals(&expected).await;
            if !arrivals.is_ok_and(|times| times.iter().all(Option::is_none)) {
                break;
            }
            let _ = timeout(self.pause_before_looking(suspension.wake_at), nudges.next()).await;
        }
        self.services.nudges.nudge(self.claim.run_id);
    }

    pub(super) fn listen(&self) -> Listening<'_> {
        self.services.nudges.listen(self.claim.run_id)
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
        let wait = ParkedStep {
            needs_replay: true,
            is_spawned: tokio::task::try_id() != self.task,
            ..wait
        };
        self.parked(name, wait, std::future::pending()).await
    }

    /// Resolves when the wait may be over, unless the host has suspended the stage by then.
    pub(super) async fn park(&self, name: &str, wait: ParkedStep, nudge: impl Future<Output = ()>) {
        let pause = self.pause_before_looking(wait.wake_at);
        let _ = self.parked(name, wait, timeout(pause, nudge)).await;
        self.stay_within_execution().await;
    }

    pub(super) async fn park_until(&self, name: &str, at: Timestamp) {
        let wait = ParkedStep {
            wake_at: Some(at),
            ..ParkedStep::default()
        };
        self.park(name, wait, std::future::pending()).await;
    }

    fn pause_before_looking(&self, wake_at: Option<Timestamp>) -> Duration {
        wake_at.map_or(LOOK_AGAIN, |at| {
            at.since(self.store().now()).min(LOOK_AGAIN)
        })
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn of_a_spawned_tasks_waits_only_a_retry_interrupts_a_step_that_is_at_work() {
        let due_at = Timestamp::default();
        let retry = Some(Failure::new("X", ""));
        for (is_spawned, retrying, overdue, suspends) in [
            (true, retry.clone(), SPAWNED_PATIENCE, true),
            (true, retry.clone(), Duration::ZERO, false),
            (true, None, SPAWNED_PATIENCE, false),
            (false, retry, SPAWNED_PATIENCE, false),
        ] {
            let mut parking = Parking::default();
            parking.open("at work");
            parking.open("parked");
            let wait = ParkedStep {
                wake_at: Some(due_at),
                is_spawned,
                retrying,
                ..ParkedStep::default()
            };
            parking.parked.insert("parked".into(), wait);
            assert_eq!(
                parking.suspension(false, due_at + overdue).is_some(),
                suspends
            );
        }
    }
}
