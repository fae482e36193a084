//! Counts how the stages fare on a pool's host, between two of its reports.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::model::executions::{EndedExecutions, SlowExecution, StageName};
use crate::model::job::ClaimKey;
use crate::model::report::Outcome;
use crate::model::{Definition, DefinitionId};
use crate::store::hosts::StageReport;

/// The operator takes no shorter execution for one that hangs.
const SLOW_AFTER: Duration = Duration::from_secs(30);
const MOST_SLOW_REPORTED: usize = 100;

#[derive(Default)]
pub(super) struct ExecutionCounts(Mutex<Counts>);

#[derive(Default)]
struct Counts {
    /// By the tokens of their claims.
    running: HashMap<i64, RunningStage>,
    /// By definition and position.
    ended: HashMap<(DefinitionId, usize), (StageName, EndedExecutions)>,
    has_reported_slow: bool,
}

struct RunningStage {
    definition: Arc<Definition>,
    position: usize,
    key: ClaimKey,
    began: Instant,
}

impl RunningStage {
    fn name(&self) -> StageName {
        StageName {
            workflow: self.definition.pair.workflow.clone(),
            stage: self.definition.structure.stages[self.position].id.clone(),
        }
    }
}

/// An execution that is counted as running until this is dropped.
pub(super) struct CountedExecution<'a> {
    counts: &'a ExecutionCounts,
    token: i64,
}

impl ExecutionCounts {
    pub fn begin(
        &self,
        key: ClaimKey,
        definition: &Arc<Definition>,
        position: usize,
    ) -> CountedExecution<'_> {
        let stage = RunningStage {
            definition: definition.clone(),
            position,
            key,
            began: Instant::now(),
        };
        self.0.lock().running.insert(key.token, stage);
        CountedExecution {
            counts: self,
            token: key.token,
        }
    }

    pub fn have_any_ended(&self) -> bool {
        !self.0.lock().ended.is_empty()
    }

    /// What has happened since the last call, unless there is nothing to tell.
    pub fn take_report(&self) -> Option<StageReport> {
        let mut counts = self.0.lock();
        // Versions of a workflow share their stages' names.
        let mut ended = BTreeMap::<_, EndedExecutions>::new();
        for (_, (name, executions)) in counts.ended.drain() {
            let sum = ended.entry(name).or_default();
            *sum = sum.plus(&executions);
        }
        let mut slow: Vec<_> = counts
            .running
            .values()
            .filter(|stage| stage.began.elapsed() >= SLOW_AFTER)
            .collect();
        slow.sort_by_key(|stage| stage.began);
        let slow: Vec<_> = slow
            .into_iter()
            .take(MOST_SLOW_REPORTED)
            .map(|stage| SlowExecution {
                name: stage.name(),
                run: stage.key.run_id.0,
                seconds: stage.began.elapsed().as_secs_f64(),
            })
            .collect();
        let had_slow = std::mem::replace(&mut counts.has_reported_slow, !slow.is_empty());
        (had_slow || !slow.is_empty() || !ended.is_empty()).then_some(StageReport { ended, slow })
    }
}

impl CountedExecution<'_> {
    pub fn end(self, outcome: &Outcome, is_first_attempt: bool) {
        let has_failed = match outcome {
            Outcome::Completed(_) => false,
            Outcome::Failed { .. } => true,
            Outcome::Suspended(wait) if wait.retrying.is_some() => true,
            Outcome::Suspended(wait) if wait.is_new => false,
            // These say nothing of the stage's code.
            Outcome::Suspended(_) | Outcome::HandedBack | Outcome::Deferred(_) => return,
        };
        let Counts { running, ended, .. } = &mut *self.counts.0.lock();
        let stage = &running[&self.token];
        let (_, executions) = ended
            .entry((stage.definition.id, stage.position))
            .or_insert_with(|| (stage.name(), EndedExecutions::default()));
        if has_failed {
            executions.failed += 1;
            executions.failed_at_first += u64::from(is_first_attempt);
            executions.failed_run = Some(stage.key.run_id.0);
        } else {
            executions.succeeded += 1;
            let seconds = stage.began.elapsed().as_secs_f64();
            executions.longest_seconds = executions.longest_seconds.max(seconds);
        }
    }
}

impl Drop for CountedExecution<'_> {
    fn drop(&mut self) {
        self.counts.0.lock().running.remove(&self.token);
    }
}
