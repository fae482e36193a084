//! How often the planner is wrong about a deploy, over seeded histories with traffic.
//!
//! Runs follow the routes and the claims that the planner writes, and it reads what became of them
//! as it would from the database.

use std::collections::BTreeMap;
use std::ops::Range;

use chrono::TimeDelta;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::json;

use super::world::{POOL, World};
use crate::model::DefinitionId;
use crate::model::executions::{EndedExecutions, StageName};
use crate::model::fleet::{StageComparison, StageQuery, StageResults};
use crate::operator::plan::stage_query;

const STAGES: usize = 3;
/// The database counts executions by periods of this length.
const PERIOD_SECONDS: i64 = 5;
/// How long the old revision has had traffic before the deploy.
const EARLIER_SECONDS: f64 = 300.0;
const OLD: &str = "a:1";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Deploy {
    Harmless,
    /// Harmless, but a service that one stage calls fails, from some time in the rollout or the
    /// watch.
    DuringOutage,
    BreaksAStage,
}

type Counts = [EndedExecutions; STAGES];

/// A revision's executions: all of them, and those before the start of each period.
#[derive(Default)]
struct Tally {
    all: Counts,
    before: BTreeMap<i64, Counts>,
}

impl Tally {
    fn add(&mut self, second: i64, stage: usize, has_failed: bool) {
        let period = second - second.rem_euclid(PERIOD_SECONDS);
        self.before.entry(period).or_insert(self.all);
        let counts = &mut self.all[stage];
        counts.succeeded += u64::from(!has_failed);
        counts.failed += u64::from(has_failed);
        counts.failed_at_first = counts.failed;
    }

    /// Those of the periods that began before `second`, and the rest.
    fn split(&self, stage: usize, second: i64) -> (EndedExecutions, EndedExecutions) {
        let all = self.all[stage];
        let first = self.before.range(second..).next();
        let before = first.map_or(all, |(_, counts)| counts[stage]);
        let since = EndedExecutions {
            succeeded: all.succeeded - before.succeeded,
            failed: all.failed - before.failed,
            failed_at_first: all.failed - before.failed,
            ..all
        };
        (before, since)
    }
}

struct History {
    random: SmallRng,
    world: World,
    deploy: Deploy,
    runs_per_second: f64,
    usual_rates: [f64; STAGES],
    outage: Range<i64>,
    outage_rate: f64,
    old: Tally,
    new: Tally,
    /// For the versions 1 and 2.
    takers: [Vec<bool>; 2],
}

impl History {
    fn new(seed: u64, deploy: Deploy) -> Self {
        let mut random = SmallRng::seed_from_u64(seed);
        let steps = match random.random_bool(0.25) {
            true => json!([{"percent": 25, "pause": "1m"}]),
            false => json!([]),
        };
        let replicas = [1, 1, 2, 3, 4, 8].choose(&mut random);
        let mut world = World::new(json!({"replicas": replicas, "rollout": {"steps": steps}}));
        world.workers = Some(Default::default());
        world.start_seconds = random.random_range(2..=12);
        world.wanted = if random.random() { "b:1" } else { "b:2" }.into();
        let outage_begins = world.now.timestamp() + random.random_range(0..240);
        let mut history = Self {
            world,
            deploy,
            runs_per_second: 10_f64.powf(random.random_range(-1.0..1.0)),
            usual_rates: std::array::from_fn(|_| random.random_range(0.0..0.5)),
            outage: outage_begins..outage_begins + random.random_range(20..600),
            outage_rate: random.random_range(0.6..1.4_f64).min(1.0),
            old: Tally::default(),
            new: Tally::default(),
            takers: Default::default(),
            random,
        };
        for _ in 0..(history.runs_per_second * EARLIER_SECONDS) as u32 {
            history.execute_run(false, -1);
        }
        history
    }

    fn execute_run(&mut self, is_new: bool, second: i64) {
        for (stage, usual_rate) in self.usual_rates.into_iter().enumerate() {
            let rate = match self.deploy {
                Deploy::BreaksAStage if stage == 0 && is_new => 1.0,
                Deploy::DuringOutage if stage == 0 && self.outage.contains(&second) => {
                    self.outage_rate
                }
                _ => usual_rate,
            };
            let tally = if is_new { &mut self.new } else { &mut self.old };
            tally.add(second, stage, self.random.random_bool(rate));
        }
    }

    /// For each pod that would claim a run of this version, whether it is of the new revision.
    fn takers_of(&self, version: DefinitionId) -> Vec<bool> {
        let workers = self.world.workers.as_ref().unwrap();
        let mut takers = Vec::new();
        for revision in &self.world.revisions {
            if let Some(row) = self.world.tables.revision(POOL, &revision.name)
                && row.registration.serves.contains(&version)
                && row.claims.as_ref().is_none_or(|it| it.contains(&version))
            {
                let hosts = revision.pods.iter().filter_map(|pod| workers.get(&pod.uid));
                let claiming = hosts.filter(|host| host.draining_since.is_none());
                takers.extend(claiming.map(|_| revision.name != OLD));
            }
        }
        takers
    }

    fn execute_a_second_of_runs(&mut self) {
        let extra = self.random.random_bool(self.runs_per_second.fract());
        for _ in 0..self.runs_per_second as u32 + u32::from(extra) {
            let version = match self.world.routes() {
                (_, Some((ramp, percent))) if self.random.random_ratio(percent, 100) => ramp,
                (route, _) => route,
            };
            if let Some(is_new) = self.takers[version as usize - 1].choose(&mut self.random) {
                self.execute_run(*is_new, self.world.now.timestamp());
            }
        }
    }

    fn answer(&self, query: &StageQuery) -> StageResults {
        let alongside = query.alongside_since.map_or(i64::MAX, |at| at.timestamp());
        let compare = |stage: usize| {
            let (previous, previous_alongside) = self.old.split(stage, alongside);
            StageComparison {
                name: StageName {
                    workflow: "w".into(),
                    stage: stage.to_string(),
                },
                judged: self.new.split(stage, query.since.timestamp()).1,
                judged_alongside: self.new.split(stage, alongside).1,
                previous,
                previous_alongside,
            }
        };
        StageResults {
            stages: (0..STAGES).map(compare).collect(),
            has_traffic: true,
            ..Default::default()
        }
    }

    /// Whether a stage fails much more than it did, if only by chance.
    fn could_be_suspect(&self) -> bool {
        let mut stages = self.new.all.iter().zip(&self.old.all);
        stages.any(|(new, old)| new.percent_failed() > old.percent_failed() + 15.0)
    }

    /// If it is rolled back, how many seconds that is after the stage's twentieth failure.
    fn rolled_back_after(mut self) -> Option<i64> {
        let mut twentieth_failure = None;
        loop {
            let second = self.world.now.timestamp();
            let state = self.world.revisions.get(1).map(|new| &new.state);
            let is_watched = state.is_some_and(|state| state.probation.is_some());
            let is_compared = state.is_some_and(|state| state.comparison.is_some());
            if state.is_some_and(|state| state.failure.is_some()) {
                return Some(second - twentieth_failure.unwrap_or(second));
            }
            if !is_watched && state.is_some_and(|state| state.has_been_current()) {
                return None;
            }
            // Most seconds of the watch are skipped, which makes the test several times quicker.
            if is_watched && !is_compared && second % 30 != 0 && !self.could_be_suspect() {
                self.world.now += TimeDelta::seconds(1);
            } else {
                if let Some(query) = stage_query(&self.world.revisions) {
                    self.world.stage_results = self.answer(&query);
                }
                self.world.run(1);
                self.takers = [self.takers_of(1), self.takers_of(2)];
            }
            self.execute_a_second_of_runs();
            if self.new.all[0].failed >= 20 {
                twentieth_failure.get_or_insert(self.world.now.timestamp());
            }
        }
    }
}

fn rollbacks(deploy: Deploy) -> Vec<i64> {
    let delays: Vec<_> = (0..1000)
        .filter_map(|seed| History::new(seed, deploy).rolled_back_after())
        .collect();
    println!("{deploy:?}: {} of 1,000 rolled back", delays.len());
    delays
}

#[test]
fn few_harmless_deploys_are_rolled_back() {
    assert!(rollbacks(Deploy::Harmless).len() <= 10);
}

#[test]
fn few_are_rolled_back_for_an_outage() {
    assert!(rollbacks(Deploy::DuringOutage).len() <= 10);
}

#[test]
fn nearly_all_that_break_a_stage_are_rolled_back_within_30_s_of_its_twentieth_failure() {
    let delays = rollbacks(Deploy::BreaksAStage);
    let in_time = delays.iter().filter(|seconds| **seconds <= 30).count();
    println!("{in_time} of them within 30 s");
    assert!(in_time >= 990);
}
