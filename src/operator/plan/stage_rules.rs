//! What two revisions' executions of a stage say about the newer one.
//!
//! Stages fail in the normal course of things, and the question is asked every second. So a higher
//! failure rate counts only if chance could hardly explain it.

use crate::model::executions::{EndedExecutions, SlowExecution};
use crate::model::fleet::{StageComparison, StageResults};
use crate::operator::crd::{ConditionReason, Explanation, RolloutPolicy};

/// The evidence that a stage fails more than it did. Chance gives this much once in 30,000 looks.
const EVIDENCE_OF_HARM: f64 = 16.0;
/// This much is enough to have the revision before execute the stage too.
const EVIDENCE_FOR_SUSPICION: f64 = 11.0;
/// By this much a stage that has never worked must be better explained by its revision than by an
/// outage, at first and when a verdict is overdue.
const EVIDENCE_IF_IT_NEVER_WORKED: f64 = 8.0;
const EVIDENCE_WHEN_OVERDUE: f64 = 2.0;
const NEARLY_ALWAYS_PERCENT: f64 = 90.0;
/// One or two runs that are retried again and again, or that hang, may just have bad input.
const FEWEST_RUNS: u32 = 3;
/// An execution hangs if it lasts this long, and so many times the previous revision's longest.
const HANGS_AFTER_SECONDS: f64 = 60.0;
const HANGS_AFTER_TIMES_LONGEST: f64 = 5.0;

/// One stage's executions, with what they are measured by.
pub(super) struct StageEvidence<'a> {
    pub stage: &'a StageComparison,
    pub results: &'a StageResults,
    pub policy: &'a RolloutPolicy,
    /// How many stages the judged revision can execute at once.
    pub slots: u32,
}

impl StageEvidence<'_> {
    pub fn sample(&self) -> u64 {
        self.policy.min_sample_size.into()
    }

    /// Whether `these` fail more often than `those`, by more than the policy allows.
    pub fn exceeds(&self, these: &EndedExecutions, those: &EndedExecutions) -> bool {
        these.percent_failed() > those.percent_failed() + f64::from(self.policy.max_failure_percent)
    }

    /// Whether it begins to look as if the stage fails more than it used to.
    pub fn is_suspect(&self) -> bool {
        self.fails_more_than_before(EVIDENCE_FOR_SUSPICION, self.sample().div_ceil(2))
    }

    /// Whether the stage surely fails more than it used to, whatever the cause.
    pub fn fails(&self) -> bool {
        self.stage.judged.count() >= self.sample()
            && self.fails_more_than_before(EVIDENCE_OF_HARM, self.sample())
    }

    fn fails_more_than_before(&self, least_evidence: f64, fewest_without_comparison: u64) -> bool {
        let StageComparison {
            judged, previous, ..
        } = self.stage;
        let needs_no_comparison = previous.count() < self.sample()
            && judged.count() >= fewest_without_comparison
            && nearly_always_fail(judged);
        judged.failed_at_first >= self.sample().min(FEWEST_RUNS.into())
            && self.exceeds(judged, previous)
            && (evidence(judged, previous) >= least_evidence || needs_no_comparison)
    }

    /// Whether it fails on the judged revision while it goes on as usual on the one before.
    ///
    /// A stage that has hardly ever worked on the judged revision gets less benefit of the doubt,
    /// and still less once a verdict `is_overdue`. That is not so if it `has_fared_alike`: an outage
    /// may have lasted all of the revision's life, and its end may show on the other one first.
    pub fn fails_on_judged_only(&self, has_fared_alike: bool, is_overdue: bool) -> bool {
        let StageComparison {
            judged,
            judged_alongside,
            previous,
            previous_alongside,
            ..
        } = self.stage;
        let has_never_worked =
            !has_fared_alike && nearly_always_fail(judged) && nearly_always_fail(judged_alongside);
        let (suspicious, needed) = match (has_never_worked, is_overdue) {
            (false, _) => (judged_alongside, EVIDENCE_OF_HARM),
            (true, false) => (judged_alongside, EVIDENCE_IF_IT_NEVER_WORKED),
            (true, true) => (judged, EVIDENCE_WHEN_OVERDUE),
        };
        let for_revision = evidence(suspicious, previous_alongside);
        let for_outage = evidence(previous_alongside, previous);
        self.exceeds(suspicious, previous_alongside) && for_revision - for_outage >= needed
    }

    /// Whether both revisions have had a sample at the same time, and the newer did no worse.
    pub fn fares_alike(&self) -> bool {
        let judged = &self.stage.judged_alongside;
        let previous = &self.stage.previous_alongside;
        judged.count().min(previous.count()) >= self.sample() && !self.exceeds(judged, previous)
    }

    pub fn describe_failures(&self) -> Explanation {
        let StageComparison { name, judged, .. } = self.stage;
        let previous = self.all_previous();
        let before = match previous.count() {
            0 => "the revision before has none to compare".to_owned(),
            ended => format!(
                "on the revision before, {:.0}% of {ended} did",
                previous.percent_failed()
            ),
        };
        ConditionReason::FailureRateExceeded.because(format!(
            "{:.0}% of {} executions of {name} failed, and {before}: see `hostpool run get {}`",
            judged.percent_failed(),
            judged.count(),
            judged.failed_run.unwrap_or_default()
        ))
    }

    /// Says so if the stage lasts far longer than it used to, whatever the cause.
    pub fn hangs(&self) -> Option<Explanation> {
        let previous = self.all_previous();
        if previous.succeeded < self.sample() {
            return None;
        }
        let longest = previous.longest_seconds;
        let limit = HANGS_AFTER_SECONDS.max(HANGS_AFTER_TIMES_LONGEST * longest);
        let hanging = self.lasting(&self.results.slow, limit);
        let stuck = hanging.len() as u64;
        let begun = stuck + self.stage.judged.count();
        let is_common = 100 * stuck > u64::from(self.policy.max_failure_percent) * begun
            || stuck >= u64::from(self.slots);
        if stuck < u64::from(FEWEST_RUNS.min(self.slots)) || !is_common {
            return None;
        }
        Some(ConditionReason::StageHangs.because(format!(
            "{} has lasted over {limit:.0} s in {stuck} runs, and at most {longest:.1} s \
             on the revision before: see `hostpool run get {}`",
            self.stage.name,
            hanging.first()?.run
        )))
    }

    /// Its executions on the revision before may have begun later, and so need not hang yet.
    pub fn is_slow_on_previous(&self) -> bool {
        let longest = self.all_previous().longest_seconds;
        !self
            .lasting(&self.results.previous_slow, longest)
            .is_empty()
    }

    fn lasting<'a>(&self, slow: &'a [SlowExecution], seconds: f64) -> Vec<&'a SlowExecution> {
        slow.iter()
            .filter(|it| it.name == self.stage.name && it.seconds >= seconds)
            .collect()
    }

    fn all_previous(&self) -> EndedExecutions {
        self.stage.previous.plus(&self.stage.previous_alongside)
    }
}

fn nearly_always_fail(executions: &EndedExecutions) -> bool {
    executions.percent_failed() >= NEARLY_ALWAYS_PERCENT
}

/// How strongly the counts say that `these` fail more often than `those`: the statistic of the
/// G-test, or 0 if they fail less often.
fn evidence(these: &EndedExecutions, those: &EndedExecutions) -> f64 {
    if these.percent_failed() <= those.percent_failed() {
        return 0.0;
    }
    2.0 * (log_likelihood(these) + log_likelihood(those) - log_likelihood(&these.plus(those)))
}

/// Of these outcomes, if their own failure rate is the true one.
fn log_likelihood(executions: &EndedExecutions) -> f64 {
    let all = executions.count() as f64;
    let term = |some: u64| match some {
        0 => 0.0,
        some => some as f64 * (some as f64 / all).ln(),
    };
    term(executions.failed) + term(executions.succeeded)
}
