//! Deciding a race.
//!
//! A step in a lane of a race may end only once that lane has won. It wins if nothing that another
//! lane waits for came before, by the database's times, so it does not matter how late a host
//! looks. The winner and the end of the other lanes' steps are committed together.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;

use super::{Execution, OpenStep};
use crate::StageResult;
use crate::model::{Awaited, Failure, Json, Payload, StepRecord, Timestamp};
use crate::store::arrivals::Expected;

/// How long a step gives one that came before it to win, or to find that it cannot.
const RIGHT_OF_WAY: Duration = Duration::from_millis(10);

/// A race that no earlier execution has decided.
#[derive(Debug)]
pub(crate) struct OpenRace {
    record: StepRecord,
    labels: Vec<String>,
    /// The lane of another race that it stands in.
    outer: Option<Lane>,
    /// The open steps of its lanes, by name.
    entrants: Mutex<HashMap<String, Entrant>>,
    /// Held while one step finds out whether it has won.
    judging: tokio::sync::Mutex<()>,
    winner: OnceLock<usize>,
}

#[derive(Clone, Debug)]
pub(crate) struct Lane {
    race: Arc<OpenRace>,
    index: usize,
}

#[derive(Clone, Debug)]
struct Entrant {
    lane: usize,
    record: StepRecord,
    awaited: Option<Awaited>,
}

impl OpenRace {
    pub fn lane(self: &Arc<Self>, index: usize) -> Lane {
        Lane {
            race: self.clone(),
            index,
        }
    }

    /// From now on the other lanes must not be polled.
    pub fn winner(&self) -> Option<usize> {
        self.winner.get().copied()
    }
}

impl Lane {
    /// This one, and those of the races around it.
    fn outwards(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |lane| lane.race.outer.as_ref())
    }
}

impl OpenStep {
    /// Makes a race of it, with a lane for each label.
    pub fn race(self, labels: Vec<String>) -> Arc<OpenRace> {
        self.note_if_new();
        Arc::new(OpenRace {
            record: self.record.clone(),
            labels,
            outer: self.place.lane.clone(),
            entrants: Mutex::default(),
            judging: tokio::sync::Mutex::default(),
            winner: OnceLock::new(),
        })
    }

    fn lanes(&self) -> impl Iterator<Item = &Lane> {
        self.place.lane.iter().flat_map(Lane::outwards)
    }

    pub(super) fn enter_races(&self) {
        for lane in self.lanes() {
            let entrant = Entrant {
                lane: lane.index,
                record: self.record.clone(),
                awaited: self.awaited.clone(),
            };
            lane.race
                .entrants
                .lock()
                .insert(self.record.name.clone(), entrant);
        }
    }

    pub(super) fn leave_races(&self) {
        for lane in self.lanes() {
            lane.race.entrants.lock().remove(&self.record.name);
        }
    }

    /// Resolves once it may end. If it loses instead, it is dropped.
    pub(super) async fn win_races(&self) {
        if let Some(lane) = &self.place.lane {
            Box::pin(self.execution.win(lane, Some(&self.record.name))).await;
        }
    }
}

impl Execution {
    /// Resolves once `lane`, and each around it, has won. `step` is what is about to end in it.
    pub async fn win(&self, lane: &Lane, step: Option<&str>) {
        for lane in lane.outwards() {
            while !self.contend(lane, step).await {
                self.services.nudges.nudge(self.claim.run_id);
                let name = step.unwrap_or(&lane.race.record.name);
                self.park_until(name, self.store().now() + RIGHT_OF_WAY)
                    .await;
            }
        }
    }

    /// Says whether the lane has won.
    async fn contend(&self, lane: &Lane, step: Option<&str>) -> bool {
        let race = &lane.race;
        if race.winner().is_none() {
            // Lets the other lanes come to their steps.
            self.engine_call(tokio::task::yield_now()).await;
        }
        let _turn = race.judging.lock().await;
        if let Some(winner) = race.winner() {
            return winner == lane.index;
        }
        let entrants: Vec<_> = race.entrants.lock().values().cloned().collect();
        let now = if entrants.iter().any(|entrant| entrant.awaited.is_some()) {
            self.outwait_senders().await
        } else {
            self.store().now()
        };
        let times = self.or_halt(self.end_times(&entrants, now)).await;
        let ends = || entrants.iter().zip(&times);
        let own = ends().find(|(entrant, _)| Some(entrant.record.name.as_str()) == step);
        let own = (own.and_then(|(_, time)| *time).unwrap_or(now), lane.index);
        let is_ahead = |(entrant, time): (&Entrant, &Option<Timestamp>)| {
            entrant.lane != lane.index && time.is_some_and(|time| (time, entrant.lane) < own)
        };
        if ends().any(is_ahead) {
            return false;
        }
        self.declare_winner(lane).await;
        true
    }

    /// When each could have ended, if that is by `now`.
    async fn end_times(
        &self,
        entrants: &[Entrant],
        now: Timestamp,
    ) -> StageResult<Vec<Option<Timestamp>>> {
        let expected: Vec<_> = entrants
            .iter()
            .filter_map(|entrant| Some(self.expected(entrant.awaited.as_ref()?)))
            .collect();
        let read = || self.store().arrivals_in_fact(&expected);
        let mut arrivals = self.persist(read).await?.into_iter();
        let times = entrants.iter().map(|entrant| {
            let arrival = entrant.awaited.as_ref().and_then(|_| arrivals.next()?);
            let deadline = entrant.record.deadline.filter(|deadline| *deadline <= now);
            arrival.into_iter().chain(deadline).min()
        });
        Ok(times.collect())
    }

    async fn declare_winner(&self, lane: &Lane) {
        let race = &lane.race;
        let label = &race.labels[lane.index];
        let message = format!("{label} came first in {}", race.record.name);
        let lost = Failure::new(Failure::LOST_RACE, message);
        let entrants: Vec<_> = race.entrants.lock().values().cloned().collect();
        let losers = entrants.iter().filter(|entrant| entrant.lane != lane.index);
        let mut records: Vec<_> = losers
            .map(|loser| self.ended(&loser.record, None, Some(lost.clone())))
            .collect();
        let result = Json::trusted(serde_json::Value::from(label.as_str()).to_string());
        records.push(self.ended(&race.record, Some(Payload::Inline(result)), None));
        let _ = race.winner.set(lane.index);
        self.commit_steps(records).await;
    }

    pub(super) fn expected<'a>(&self, awaited: &'a Awaited) -> Expected<'a> {
        Expected {
            run_id: self.claim.run_id,
            position: self.position as i32,
            awaited,
        }
    }

    /// The time by which every sender who is not yet seen came later.
    pub(super) async fn outwait_senders(&self) -> Timestamp {
        let lock = || self.store().outwait_senders(self.claim.run_id);
        self.or_halt(self.persist(lock)).await
    }
}
