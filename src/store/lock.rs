//! Reading open runs under their lock.

use std::collections::{BTreeMap, HashMap};
use std::ops::RangeInclusive;

use sqlx::FromRow;

use super::{Session, Store, statement::Statement};
use crate::Result;
use crate::model::job::Job;
use crate::model::transition::OpenRun;
use crate::model::{RunFacts, RunId, StageRecord, Timestamp, limits};

/// Open runs, locked until their session ends.
pub(super) type LockedRuns = BTreeMap<RunId, OpenRun>;

/// Some of a run's branches.
pub(super) struct BranchRange {
    pub run_id: RunId,
    pub numbers: RangeInclusive<i32>,
}

#[derive(FromRow)]
struct Cursor {
    #[sqlx(flatten)]
    job: Job,
    #[sqlx(flatten)]
    facts: RunFacts,
    now: Timestamp,
}

#[derive(FromRow)]
struct StageRow {
    run_id: RunId,
    #[sqlx(flatten)]
    stage: StageRecord,
}

impl Store {
    /// Begins a transaction that has the open runs among `ids` locked, with all their branches.
    pub(super) async fn lock_whole(&self, ids: Vec<RunId>) -> Result<(Session, LockedRuns)> {
        let mut tx = self.transaction().await?;
        let mut runs = tx.lock_runs(ids).await?;
        tx.read_all_branches(&mut runs).await?;
        Ok((tx, runs))
    }
}

impl Session {
    /// Locks those of `ids` that are open, in the one order that everybody uses, and reads their
    /// cursors.
    pub(super) async fn lock_runs(&mut self, ids: Vec<RunId>) -> Result<LockedRuns> {
        self.lock_cursors(sql_file!("run_lock").fragment("waiting", String::new), ids)
            .await
    }

    /// Like [`lock_runs`](Self::lock_runs), but leaves out those that others have locked.
    pub(super) async fn lock_free_runs(&mut self, ids: Vec<RunId>) -> Result<LockedRuns> {
        let lock = sql_file!("run_lock").fragment("waiting", || "SKIP LOCKED".into());
        self.lock_cursors(lock, ids).await
    }

    async fn lock_cursors(&mut self, lock: Statement, mut ids: Vec<RunId>) -> Result<LockedRuns> {
        if ids.is_empty() {
            return Ok(LockedRuns::new());
        }
        ids.sort();
        ids.dedup();
        let lock = lock.bind("ids", ids);
        let mut runs = LockedRuns::new();
        for cursor in self.all::<Cursor>(lock).await? {
            let definition = self.definition(cursor.job.definition_id).await?;
            let run = OpenRun::new(definition, cursor.job, cursor.facts, cursor.now);
            runs.insert(run.cursor.run_id, run);
        }
        Ok(runs)
    }

    pub(super) async fn read_all_branches(&mut self, runs: &mut LockedRuns) -> Result<()> {
        let all = |&run_id| BranchRange {
            run_id,
            numbers: 1..=i32::MAX,
        };
        let wanted = runs.keys().map(all).collect();
        self.read_branches(runs, wanted).await
    }

    /// Reads the `wanted` branches, and the earlier outcomes that the rule would need if those ended.
    pub(super) async fn read_branches(
        &mut self,
        runs: &mut LockedRuns,
        mut wanted: Vec<BranchRange>,
    ) -> Result<()> {
        wanted.retain(|wanted| {
            runs.get(&wanted.run_id)
                .is_some_and(|run| run.cursor.open_branches > 0)
        });
        if !wanted.is_empty() {
            let read = sql_file!("job_lock_branches").table("wanted", &wanted, |table| {
                table
                    .column("id", |wanted| wanted.run_id)
                    .column("first", |wanted| *wanted.numbers.start())
                    .column("last", |wanted| *wanted.numbers.end())
            });
            for job in self.all::<Job>(read).await? {
                if let Some(run) = runs.get_mut(&job.run_id) {
                    run.branches.insert(job.branch, job);
                }
            }
        }

        let mut may_end = vec![];
        for run in runs.values() {
            let cursor = &run.cursor;
            if cursor.open_branches > run.branches.len() as i32 {
                continue;
            } else if run.definition.structure.has_cleanups() {
                may_end.push((cursor.run_id, 0));
            } else if cursor.open_branches > 0 {
                may_end.push((cursor.run_id, cursor.position));
            }
        }
        for (run_id, outcomes) in self
            .read_outcomes(&may_end, limits::EVENT_VALUE_BYTES)
            .await?
        {
            runs.entry(run_id).and_modify(|run| run.settled = outcomes);
        }
        Ok(())
    }

    /// The outcomes of each run from a position on, less outputs longer than `output_bytes`.
    pub(super) async fn read_outcomes(
        &mut self,
        from: &[(RunId, i32)],
        output_bytes: usize,
    ) -> Result<HashMap<RunId, Vec<StageRecord>>> {
        let mut outcomes: HashMap<_, Vec<_>> = HashMap::new();
        if from.is_empty() {
            return Ok(outcomes);
        }
        let read = sql_file!("stage_read_outcomes")
            .bind("output_bytes", output_bytes as i32)
            .table("wanted", from, |table| {
                table
                    .column("id", |(id, _)| *id)
                    .column("first", |(_, position)| *position)
            });
        for row in self.all::<StageRow>(read).await? {
            outcomes.entry(row.run_id).or_default().push(row.stage);
        }
        Ok(outcomes)
    }
}
