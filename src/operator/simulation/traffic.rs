//! How often the rules for stages are wrong, over seeded histories of a deploy under traffic.

use std::ops::Range;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use uuid::Uuid;

use crate::model::executions::{EndedExecutions, StageName};
use crate::model::fleet::{StageComparison, StageResults};
use crate::operator::crd::RolloutPolicy;
use crate::operator::plan::stage_rules::broken_stage;

const HISTORIES: u64 = 1000;
const STAGES: usize = 3;
const PERIOD_SECONDS: u32 = 5;
/// The new revision's share of the work rises from nothing to all in this time.
const ROLLOUT_SECONDS: u32 = 60;
const WATCH_SECONDS: u32 = 300;

#[derive(Clone, Copy, PartialEq)]
enum Deploy {
    Harmless,
    /// Harmless, but a service that one stage calls goes down in the rollout's first half.
    DuringOutage,
    BreaksAStage,
}

fn execute(
    random: &mut StdRng,
    per_second: f64,
    seconds: u32,
    failure_rate: f64,
) -> EndedExecutions {
    let expected = per_second * f64::from(seconds);
    let count = expected as u64 + u64::from(random.random_bool(expected.fract()));
    let failed = (0..count)
        .filter(|_| random.random_bool(failure_rate))
        .count() as u64;
    EndedExecutions {
        succeeded: count - failed,
        failed,
        failed_at_first: failed,
        longest_seconds: 1.0,
        failed_run: Some(Uuid::nil()),
    }
}

/// If it is rolled back, how many seconds that is after a stage's twentieth failure.
fn rolled_back_after(seed: u64, deploy: Deploy, runs_per_second: &Range<f64>) -> Option<u32> {
    let random = &mut StdRng::seed_from_u64(seed);
    let exponents = runs_per_second.start.ln()..runs_per_second.end.ln();
    let per_second = random.random_range(exponents).exp();
    let usual_rates: [f64; STAGES] = std::array::from_fn(|_| random.random_range(0.0..0.5));
    let outage_begins = random.random_range(0..ROLLOUT_SECONDS / 2);
    let mut results = StageResults::default();
    for (index, rate) in usual_rates.iter().enumerate() {
        results.stages.push(StageComparison {
            name: StageName {
                workflow: "w".into(),
                stage: index.to_string(),
            },
            judged: EndedExecutions::default(),
            previous: vec![execute(random, per_second, 300, *rate)],
        });
    }

    let mut twentieth_failure = None;
    for now in (0..ROLLOUT_SECONDS + WATCH_SECONDS).step_by(PERIOD_SECONDS as usize) {
        let share = (f64::from(now) / f64::from(ROLLOUT_SECONDS)).min(1.0);
        for (index, stage) in results.stages.iter_mut().enumerate() {
            let is_down = index == 0 && deploy == Deploy::DuringOutage && now >= outage_begins;
            let old_rate = if is_down { 1.0 } else { usual_rates[index] };
            let is_broken = index == 0 && deploy == Deploy::BreaksAStage;
            let new_rate = if is_broken { 1.0 } else { old_rate };
            stage.judged.add(&execute(
                random,
                per_second * share,
                PERIOD_SECONDS,
                new_rate,
            ));
            if share < 1.0 {
                stage.previous.insert(
                    0,
                    execute(random, per_second * (1.0 - share), PERIOD_SECONDS, old_rate),
                );
            }
        }
        if results.stages[0].judged.failed >= 20 {
            twentieth_failure.get_or_insert(now);
        }
        if broken_stage(&results, &RolloutPolicy::default(), 16).is_some() {
            return Some(now - twentieth_failure.unwrap_or(now));
        }
    }
    None
}

#[test]
fn few_harmless_deploys_are_rolled_back_and_nearly_all_that_break_a_stage() {
    let rollbacks = |deploy, runs_per_second| -> Vec<u32> {
        (0..HISTORIES)
            .filter_map(|seed| rolled_back_after(seed, deploy, &runs_per_second))
            .collect()
    };
    let harmless = rollbacks(Deploy::Harmless, 0.1..10.0).len();
    let broken = rollbacks(Deploy::BreaksAStage, 0.1..10.0);
    let in_time = broken.iter().filter(|seconds| **seconds <= 30).count();
    // The old pods of a quiet pool execute too little to show an outage.
    let in_quiet_outage = rollbacks(Deploy::DuringOutage, 0.1..1.0).len();
    let in_busy_outage = rollbacks(Deploy::DuringOutage, 1.0..10.0).len();
    println!("rolled back, of {HISTORIES}: {harmless} harmless");
    println!("{} broken, {in_time} of them within 30 s", broken.len());
    println!("{in_quiet_outage} quiet and {in_busy_outage} busy pools in an outage");
    assert!(harmless <= 10 && in_busy_outage <= 10);
    assert!(in_time >= 990);
}
