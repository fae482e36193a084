//! Writing what the rule decided about open runs.

use std::collections::HashSet;

use sqlx::FromRow;

use super::job_row::{self, Written};
use super::statement::{Statement, Table};
use super::{Notice, Session, Store, columns::to_text, lock::LockedRuns};
use crate::Result;
use crate::model::children::Mode;
use crate::model::transition::OpenRun;
use crate::model::{Payload, RevisionId, RunId, StageRecord};

/// What a statement wrote.
#[derive(FromRow)]
pub(super) struct Applied {
    /// The runs whose fence did not hold. Nothing was written about them.
    pub refused: Vec<RunId>,
    pub has_events: bool,
}

impl Store {
    /// Writes and commits changes that no host reported, and tells the hosts.
    pub(super) async fn finish(
        &self,
        mut tx: Session,
        runs: LockedRuns,
        revision: Option<RevisionId>,
    ) -> Result<Vec<OpenRun>> {
        let runs: Vec<_> = runs.into_values().collect();
        for page in runs.chunks(1000) {
            tx.apply(page, revision).await?;
        }
        tx.commit().await?;
        let mut notices = HashSet::new();
        for run in &runs {
            let workflow = &run.definition.pair.workflow;
            notices.insert(Notice::Work(workflow.clone()));
            if run.change.ends_claims {
                notices.insert(Notice::Revoked(workflow.clone()));
            }
            if run.change.nudges {
                notices.insert(Notice::Nudge(run.cursor.run_id));
            }
            if run.change.end.is_some() {
                notices.insert(Notice::Finished(workflow.clone()));
            }
        }
        for notice in notices {
            self.notify(notice);
        }
        Ok(runs)
    }
}

impl Session {
    /// Writes the changes of `runs` in one statement. The runs that end count for `revision`.
    pub(super) async fn apply(
        &mut self,
        runs: &[OpenRun],
        revision: Option<RevisionId>,
    ) -> Result<Applied> {
        self.cancel_abandoned_children(runs).await?;
        // Most batches only move cursors, and each further part takes time even when it is empty.
        let statement = if runs.iter().all(only_moves_cursor) {
            let bind = |statement| bind_cursors(statement, runs, Written::Moving);
            let compact = sql_file!("run_apply", after "run_apply_cursors").compactly(bind);
            compact.unwrap_or_else(|| bind(sql_file!("run_apply", after "run_apply_cursors")))
        } else {
            let statement = sql_file!("run_apply", after "run_apply_cursors", "run_apply_records");
            bind_records(bind_cursors(statement, runs, Written::All), runs)
        };
        self.one(statement.bind("revision", revision)).await
    }

    /// A run that has children is always locked, so this needs no fence.
    async fn cancel_abandoned_children(&mut self, runs: &[OpenRun]) -> Result<()> {
        let abandoned = rows(runs, |run| &run.change.abandoned_children);
        if abandoned.is_empty() {
            return Ok(());
        }
        let cancel = sql!("SELECT FROM $abandoned a, cancel_children(run_id, position, step, how)");
        let cancel = cancel.table("abandoned", &abandoned, |table| {
            table
                .column("run_id", |(run, _)| run.cursor.run_id)
                .column("position", |(_, children)| children.position)
                .column("step", |(_, children)| children.step.as_deref())
                .column("how", |(_, children)| Mode::from(children.cleanup))
        });
        self.execute(cancel).await
    }
}

fn only_moves_cursor(run: &OpenRun) -> bool {
    let change = &run.change;
    change.fence.is_some()
        && change.branches.is_empty()
        && change.steps.is_empty()
        && change.journal.is_empty()
}

fn bind_cursors(statement: Statement, runs: &[OpenRun], written: Written) -> Statement {
    let open: Vec<_> = runs.iter().filter(|run| run.change.end.is_none()).collect();
    let ending = rows(runs, |run| &run.change.end);
    let mut stages = rows(runs, |run| &run.change.stages);
    stages.retain(|row| !is_cleanup(row));
    statement
        .fragment("columns", || job_row::columns(written, ""))
        .fragment("new_columns", || job_row::columns(written, "new."))
        .table("open", &open, |table| {
            fence_and_events(table, |run| *run).job_columns(written, |run| &run.cursor)
        })
        .table("ending", &ending, |table| {
            fence_and_events(table, |(run, _)| *run)
                .column("run_id", |(run, _)| run.cursor.run_id)
                .repeating_column("branch", |(run, _)| run.cursor.branch)
                .repeating_column("cost", |(run, _)| run.cursor.cost)
                .repeating_column("tokens", |(run, _)| run.cursor.tokens)
                .repeating_column("status", |(_, end)| end.status)
                .repeating_column("error", |(_, end)| end.failure.as_ref().map(to_text))
        })
        .table("stages", &stages, |table| {
            outcome_columns(table).column("output", |(_, stage)| {
                stage.output.as_ref().map(Payload::to_column)
            })
        })
        .bind("run_count", runs.len() as i64)
}

type Outcome<'a> = (&'a OpenRun, &'a StageRecord);

fn is_cleanup((run, stage): &Outcome<'_>) -> bool {
    run.definition
        .structure
        .cleanup_at(stage.position as usize)
        .is_some()
}

fn outcome_columns<'r>(table: Table<'r, Outcome<'r>>) -> Table<'r, Outcome<'r>> {
    table
        .column("run_id", |(run, _)| run.cursor.run_id)
        .column("position", |(_, stage)| stage.position)
        .repeating_column("attempt", |(_, stage)| stage.attempt)
        .repeating_column("status", |(_, stage)| stage.status)
        .column("started_at", |(_, stage)| stage.started_at)
        .repeating_column("finished_at", |(_, stage)| stage.finished_at)
        .repeating_column("worker_id", |(_, stage)| stage.worker_id.as_deref())
        .repeating_column("error", |(_, stage)| stage.error.as_ref().map(to_text))
}

fn fence_and_events<'r, R>(
    table: Table<'r, R>,
    run: impl Fn(&'r R) -> &'r OpenRun,
) -> Table<'r, R> {
    let fence = |row| run(row).change.fence;
    table
        .column("fence_token", |row| fence(row).map(|fence| fence.token))
        .column("fence_writes", |row| fence(row).map(|fence| fence.writes))
        .column("event_count", |row| run(row).change.events.count)
        .column("events", |row| run(row).change.events.text())
}

fn bind_records(statement: Statement, runs: &[OpenRun]) -> Statement {
    let mut kept_branches = vec![];
    let mut gone_branches = vec![];
    for (run, branch) in rows(runs, |run| &run.change.branches) {
        match run.branches.get(branch) {
            Some(job) => kept_branches.push(job),
            None => gone_branches.push((run.cursor.run_id, *branch)),
        }
    }
    let steps = rows(runs, |run| &run.change.steps);
    let journal = rows(runs, |run| &run.change.journal);
    let mut cleanups = rows(runs, |run| &run.change.stages);
    cleanups.retain(is_cleanup);
    statement
        .table("cleanups", &cleanups, outcome_columns)
        .table("kept_branches", &kept_branches, |table| {
            table.job_columns(Written::All, |job| *job)
        })
        .table("gone_branches", &gone_branches, |table| {
            table
                .column("run_id", |(run_id, _)| *run_id)
                .column("branch", |(_, branch)| *branch)
        })
        .table("steps", &steps, |table| {
            table
                .column("run_id", |(run, _)| run.cursor.run_id)
                .column("position", |(_, step)| step.position)
                .column("name", |(_, step)| step.name.as_str())
                .column("kind", |(_, step)| step.kind)
                .column("started_at", |(_, step)| step.started_at)
                .column("deadline", |(_, step)| step.deadline)
                .column("finished_at", |(_, step)| step.finished_at)
                .column("result", |(_, step)| {
                    step.result.as_ref().map(Payload::to_column)
                })
                .column("error", |(_, step)| step.error.as_ref().map(to_text))
                .column("failures", |(_, step)| step.failures)
                .column("retry_at", |(_, step)| step.retry_at)
        })
        .table("journal", &journal, |table| {
            table
                .column("run_id", |(run, _)| run.cursor.run_id)
                .column("kind", |(_, record)| record.entry.kind())
                .column("stage_id", |(run, record)| {
                    run.definition.structure.stages[record.position as usize]
                        .id
                        .as_str()
                })
                .column("attempt", |(_, record)| record.attempt)
                .column("at", |(_, record)| record.at)
                .column("entry", |(_, record)| to_text(&record.entry))
        })
}

/// Each of the `items` of each run, with that run.
fn rows<'a, I: IntoIterator>(
    runs: &'a [OpenRun],
    items: impl Fn(&'a OpenRun) -> I,
) -> Vec<(&'a OpenRun, I::Item)> {
    let mut rows = vec![];
    for run in runs {
        rows.extend(items(run).into_iter().map(|item| (run, item)));
    }
    rows
}
