//! Reading open runs under their lock, and writing what the rule decided about them.

use std::collections::{BTreeMap, HashSet};

use sqlx::{FromRow, query};

use super::{Session, columns::to_text};
use crate::Result;
use crate::model::job::Job;
use crate::model::transition::{OpenRun, StageRecord};
use crate::model::{RunId, Timestamp, limits};

/// Open runs, locked until their session ends.
pub(super) type LockedRuns = BTreeMap<RunId, OpenRun>;

#[derive(FromRow)]
struct Cursor {
    #[sqlx(flatten)]
    job: Job,
    created_at: Timestamp,
    now: Timestamp,
}

#[derive(FromRow)]
pub(super) struct RunStage {
    pub run_id: RunId,
    #[sqlx(flatten)]
    pub stage: StageRecord,
}

/// What a statement wrote.
#[derive(FromRow)]
pub(super) struct Applied {
    /// The runs whose fence did not hold. Nothing was written about them.
    pub refused: Vec<RunId>,
    pub has_events: bool,
}

impl Session {
    /// Locks those of `ids` that are open, in the one order that everybody uses, and reads their cursors.
    pub(super) async fn lock_runs(
        &mut self,
        ids: impl IntoIterator<Item = RunId>,
    ) -> Result<LockedRuns> {
        let mut ids: Vec<_> = ids.into_iter().collect();
        ids.sort();
        ids.dedup();
        let lock = query(concat!(
            "SELECT ",
            job_columns!(),
            ", (SELECT created_at FROM run WHERE run.id = j.run_id), ",
            now_column!(),
            " FROM unnest($1) AS wanted(id), LATERAL (SELECT * FROM job WHERE run_id = wanted.id AND branch = 0 FOR UPDATE) j"
        ));
        let mut runs = LockedRuns::new();
        for Cursor {
            job,
            created_at,
            now,
        } in self.all(lock.bind(ids)).await?
        {
            runs.insert(
                job.run_id,
                OpenRun::new(
                    self.definition(job.definition_id).await?,
                    job,
                    created_at,
                    now,
                ),
            );
        }
        Ok(runs)
    }

    /// Reads every branch of `runs`.
    pub(super) async fn read_all_branches(&mut self, runs: &mut LockedRuns) -> Result<()> {
        let wanted: Vec<_> = runs.keys().map(|id| (*id, 1..=i32::MAX)).collect();
        self.read_branches(runs, wanted).await
    }

    /// Reads these branches of `runs`, and a group's earlier outcomes where the branches read could end it.
    pub(super) async fn read_branches(
        &mut self,
        runs: &mut LockedRuns,
        mut wanted: Vec<(RunId, std::ops::RangeInclusive<i32>)>,
    ) -> Result<()> {
        wanted.retain(|(id, _)| runs.get(id).is_some_and(|run| run.cursor.open_branches > 0));
        if wanted.is_empty() {
            return Ok(());
        }
        let read = query(concat!(
            "SELECT ",
            job_columns!(),
            " FROM unnest($1, $2, $3) AS wanted(id, first, last),
              LATERAL (SELECT * FROM job WHERE run_id = wanted.id AND branch BETWEEN greatest(first, 1) AND last FOR UPDATE) j"
        ));
        for job in self
            .all::<Job>(bind_columns!(
                read,
                wanted,
                |(id, range)| id.0,
                *range.start(),
                *range.end()
            ))
            .await?
        {
            runs.entry(job.run_id)
                .and_modify(|run| drop(run.branches.insert(job.branch, job)));
        }
        let may_end =
            |run: &&OpenRun| (1..=run.branches.len() as i32).contains(&run.cursor.open_branches);
        let groups: Vec<_> = runs
            .values()
            .filter(may_end)
            .map(|run| (run.cursor.run_id, run.cursor.position))
            .collect();
        for RunStage { run_id, stage } in
            self.read_stages(&groups, limits::EVENT_VALUE_BYTES).await?
        {
            runs.entry(run_id).and_modify(|run| run.settled.push(stage));
        }
        Ok(())
    }

    /// The outcomes of each run from a position on, less outputs longer than `output_bytes`.
    pub(super) async fn read_stages(
        &mut self,
        from: &[(RunId, i32)],
        output_bytes: usize,
    ) -> Result<Vec<RunStage>> {
        if from.is_empty() {
            return Ok(vec![]);
        }
        let read = query(
            "SELECT run_id, position, attempt, status, started_at, finished_at, worker_id, error,
                    CASE WHEN octet_length(output) <= $1 THEN output END AS output
             FROM unnest($2, $3) AS wanted(id, first),
                  LATERAL (SELECT * FROM stage WHERE run_id = wanted.id AND position >= first ORDER BY position) s",
        );
        self.all(bind_columns!(
            read.bind(output_bytes as i32),
            from,
            |(id, position)| id.0,
            *position
        ))
        .await
    }

    /// Reads which signals have been sent to these of `runs`.
    pub(super) async fn read_signals(
        &mut self,
        runs: &mut LockedRuns,
        wanted: HashSet<RunId>,
    ) -> Result<()> {
        if !wanted.is_empty() {
            let read = query("SELECT run_id, name FROM signal WHERE run_id = ANY ($1)")
                .bind(Vec::from_iter(wanted));
            for (run_id, name) in self.all(read).await? {
                runs.entry(run_id).and_modify(|run| run.signals.push(name));
            }
        }
        Ok(())
    }

    /// Writes the changes of `runs` in one statement.
    pub(super) async fn apply(&mut self, runs: &[OpenRun]) -> Result<Applied> {
        let has_more = |OpenRun { change, .. }: &OpenRun| {
            !(change.branches.is_empty() && change.steps.is_empty() && change.journal.is_empty())
        };
        // Most batches only move cursors, and each further part of the statement costs time even when it is empty.
        let with_more = runs.iter().any(has_more);
        let statement = query(if with_more {
            concat!(
                include_str!("sql/run_apply_if_fenced.sql"),
                include_str!("sql/run_apply_more.sql"),
                include_str!("sql/run_apply_result.sql")
            )
        } else {
            concat!(
                include_str!("sql/run_apply_if_fenced.sql"),
                include_str!("sql/run_apply_result.sql")
            )
        });
        let (ended, open): (Vec<_>, Vec<_>) = runs.iter().partition(|run| run.change.end.is_some());
        let statement = bind_columns!(
            statement,
            open,
            |OpenRun {
                 cursor: job,
                 change,
                 ..
             }| job.run_id.0,
            change.fence.map(|fence| fence.token),
            change.fence.map(|fence| fence.writes),
            change.events.count,
            change.events.text(),
            job.queue,
            job.definition_id,
            job.state,
            job.position,
            job.attempt,
            job.losses,
            job.writes,
            job.open_branches,
            job.has_steps,
            job.interrupted,
            job.begun,
            job.cost,
            job.tokens,
            job.token,
            job.started_at,
            job.wake_at,
            job.lease_until,
            job.cap_at,
            job.host_id,
            (!job.awaits.is_empty()).then(|| job.awaits.join(",")),
        );
        let statement = bind_columns!(
            statement,
            ended,
            |OpenRun {
                 cursor: job,
                 change,
                 ..
             }| job.run_id.0,
            change.fence.map(|fence| fence.token),
            change.fence.map(|fence| fence.writes),
            change.events.count,
            change.events.text(),
            job.cost,
            job.tokens,
            change.end.as_ref().map(|(status, _)| *status),
            change
                .end
                .as_ref()
                .and_then(|(_, failure)| failure.as_ref().map(to_text)),
        );
        let mut statement = bind_columns!(
            statement,
            rows(runs, |run| run.change.stages.iter()),
            |(run, stage)| run.cursor.run_id.0,
            stage.position,
            stage.attempt,
            stage.status,
            stage.started_at,
            stage.finished_at,
            stage.worker_id.as_deref(),
            stage.error.as_ref().map(to_text),
            stage.output.as_ref().map(|output| output.to_column()),
        );
        if with_more {
            let (kept, gone): (Vec<_>, Vec<_>) = rows(runs, |run| run.change.branches.iter())
                .into_iter()
                .partition(|(run, branch)| run.branches.contains_key(branch));
            statement = statement.bind(to_text(
                &kept
                    .iter()
                    .map(|(run, branch)| &run.branches[branch])
                    .collect::<Vec<_>>(),
            ));
            statement = bind_columns!(
                statement,
                gone,
                |(run, branch)| run.cursor.run_id.0,
                **branch
            );
            statement = bind_columns!(
                statement,
                rows(runs, |run| run.change.steps.iter()),
                |(run, step)| run.cursor.run_id.0,
                step.position,
                step.name.as_str(),
                step.kind,
                step.started_at,
                step.deadline,
                step.finished_at,
                step.result.as_ref().map(|result| result.to_column()),
            );
            statement = bind_columns!(
                statement,
                rows(runs, |run| run.change.journal.iter()),
                |(run, record)| run.cursor.run_id.0,
                record.entry.kind(),
                run.definition.structure.stages[record.position as usize]
                    .id
                    .as_str(),
                record.attempt,
                record.at,
                to_text(&record.entry),
            );
        }
        self.one(statement).await
    }
}

/// Each of the `items` of each run, with that run.
fn rows<'a, I: Iterator>(
    runs: &'a [OpenRun],
    items: impl Fn(&'a OpenRun) -> I,
) -> Vec<(&'a OpenRun, I::Item)> {
    runs.iter()
        .flat_map(|run| items(run).map(move |item| (run, item)))
        .collect()
}
