//! Tells from two revisions' executions whether the newer one has broken a stage.
//!
//! Stages fail in the normal course of things, and the question is asked every second. So a higher
//! failure rate counts only if chance could hardly explain it.

use crate::model::executions::{EndedExecutions, SlowExecution, StageName};
use crate::model::fleet::{StageComparison, StageResults};
use crate::operator::crd::{ConditionReason, Explanation, RolloutPolicy};

/// The evidence that a stage is worse. Chance gives this much once in 30,000 looks.
const EVIDENCE_OF_HARM: f64 = 16.0;
/// The evidence that the previous revision has begun to fail too.
const EVIDENCE_OF_OUTAGE: f64 = 11.0;
/// With too little to compare with, only a stage that nearly always fails is taken for broken.
const PERCENT_WITHOUT_COMPARISON: f64 = 90.0;
/// One or two runs that are retried again and again, or that hang, may just have bad input.
const FEWEST_RUNS: u32 = 3;
/// An execution hangs if it lasts this long, and so many times the previous revision's longest.
const HANGS_AFTER_SECONDS: f64 = 60.0;
const HANGS_AFTER_TIMES_LONGEST: f64 = 5.0;

pub(crate) struct BrokenStage {
    pub name: StageName,
    /// Its failure rate, unless it hangs.
    pub percent: Option<u32>,
    pub why: Explanation,
}

/// `slots` is how many stages the revision can execute at once.
pub(crate) fn broken_stage(
    results: &StageResults,
    policy: &RolloutPolicy,
    slots: u32,
) -> Option<BrokenStage> {
    if policy.max_failure_percent >= 100 {
        return None;
    }
    results
        .stages
        .iter()
        .find_map(|stage| fails(stage, policy).or_else(|| hangs(stage, results, policy, slots)))
}

pub(super) fn count(executions: &EndedExecutions) -> u64 {
    executions.succeeded + executions.failed
}

pub(super) fn percent_failed(executions: &EndedExecutions) -> f64 {
    100.0 * executions.failed as f64 / count(executions).max(1) as f64
}

fn sum(parts: &[EndedExecutions]) -> EndedExecutions {
    let mut sum = EndedExecutions::default();
    for part in parts {
        sum.add(part);
    }
    sum
}

fn fails(stage: &StageComparison, policy: &RolloutPolicy) -> Option<BrokenStage> {
    let judged = &stage.judged;
    let sample = u64::from(policy.min_sample_size);
    if count(judged) < sample || judged.failed_at_first < sample.min(FEWEST_RUNS.into()) {
        return None;
    }
    let baseline = baseline(&stage.previous);
    let percent = percent_failed(judged);
    let percent_before = percent_failed(&baseline);
    let is_beyond_chance = evidence(judged, &baseline) >= EVIDENCE_OF_HARM
        || (count(&sum(&stage.previous)) < sample && percent >= PERCENT_WITHOUT_COMPARISON);
    if percent <= percent_before + f64::from(policy.max_failure_percent) || !is_beyond_chance {
        return None;
    }
    let before = match count(&baseline) {
        0 => "the revision before has none to compare".to_owned(),
        ended => format!("on the revision before, {percent_before:.0}% of {ended} did"),
    };
    let message = format!(
        "{percent:.0}% of {} executions of stage {} of {} failed, and {before}: \
         see `hostpool run get {}`",
        count(judged),
        stage.name.stage,
        stage.name.workflow,
        judged.failed_run?
    );
    Some(BrokenStage {
        name: stage.name.clone(),
        percent: Some(percent.round() as u32),
        why: ConditionReason::FailureRateExceeded.because(message),
    })
}

/// All of the previous revision's executions, or only the latest if those fail clearly more often.
/// Then there is an outage, which hits the new revision too.
fn baseline(newest_first: &[EndedExecutions]) -> EndedExecutions {
    let all = sum(newest_first);
    let mut baseline = all;
    let mut strongest = EVIDENCE_OF_OUTAGE;
    let mut latest = EndedExecutions::default();
    for part in newest_first {
        latest.add(part);
        let earlier = EndedExecutions {
            succeeded: all.succeeded - latest.succeeded,
            failed: all.failed - latest.failed,
            ..all
        };
        let evidence = evidence(&latest, &earlier);
        if evidence >= strongest {
            strongest = evidence;
            baseline = latest;
        }
    }
    baseline
}

/// How strongly the counts say that `these` fail more often than `those`: the statistic of the
/// G-test, or 0 if they fail less often.
fn evidence(these: &EndedExecutions, those: &EndedExecutions) -> f64 {
    if percent_failed(these) <= percent_failed(those) {
        return 0.0;
    }
    2.0 * (log_likelihood(these) + log_likelihood(those) - log_likelihood(&sum(&[*these, *those])))
}

/// Of these outcomes, if their own failure rate is the true one.
fn log_likelihood(executions: &EndedExecutions) -> f64 {
    let all = count(executions) as f64;
    let term = |some: u64| match some {
        0 => 0.0,
        some => some as f64 * (some as f64 / all).ln(),
    };
    term(executions.failed) + term(executions.succeeded)
}

fn hangs(
    stage: &StageComparison,
    results: &StageResults,
    policy: &RolloutPolicy,
    slots: u32,
) -> Option<BrokenStage> {
    let previous = sum(&stage.previous);
    if previous.succeeded < u64::from(policy.min_sample_size) {
        return None;
    }
    let longest = previous.longest_seconds;
    let limit = HANGS_AFTER_SECONDS.max(HANGS_AFTER_TIMES_LONGEST * longest);
    let of_stage = |execution: &&SlowExecution| execution.name == stage.name;
    // The previous revision's may have begun later, and so need not be past the limit.
    if results
        .previous_slow
        .iter()
        .filter(of_stage)
        .any(|it| it.seconds > longest)
    {
        return None;
    }
    let hanging: Vec<_> = results
        .slow
        .iter()
        .filter(of_stage)
        .filter(|it| it.seconds >= limit)
        .collect();
    let stuck = hanging.len() as u64;
    let is_common = 100 * stuck
        > u64::from(policy.max_failure_percent) * (stuck + count(&stage.judged))
        || stuck >= u64::from(slots);
    if stuck < u64::from(FEWEST_RUNS.min(slots)) || !is_common {
        return None;
    }
    let message = format!(
        "stage {} of {} has lasted over {limit:.0} s in {stuck} runs, and at most {longest:.1} s \
         on the revision before: see `hostpool run get {}`",
        stage.name.stage,
        stage.name.workflow,
        hanging.first()?.run
    );
    Some(BrokenStage {
        name: stage.name.clone(),
        percent: None,
        why: ConditionReason::StageHangs.because(message),
    })
}
