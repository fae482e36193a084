//! Moving open runs to another version.

use std::collections::HashMap;
use std::sync::Arc;

use super::{Session, Store, lock::LockedRuns, reopen::Reopening};
use crate::Result;
use crate::model::fit::FitCheck;
use crate::model::repin::counterpart;
use crate::model::{Definition, DefinitionId, Json, RedriveFrom, RunId, limits};

/// Which runs can be moved, and why the others cannot.
#[derive(Default)]
pub(crate) struct MoveCheck {
    pub fit: Vec<RunId>,
    pub refused: Vec<(RunId, String)>,
}

#[derive(Clone, Copy)]
pub(crate) enum MoveMode<'a> {
    DryRun,
    Move,
    /// Finished runs are reopened as they move, so that their own version cannot take them first.
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    Redrive(&'a RedriveFrom),
}

/// What a move must know of a run beside its cursor and its outcomes.
#[derive(sqlx::FromRow)]
struct MovingRun {
    id: RunId,
    config: Option<Json>,
    /// A large one is read by itself.
    input: Option<Json>,
    /// The positions of the stages that have finished steps.
    remembered: Vec<i32>,
}

impl Store {
    /// The open runs of a version, gate runs aside.
    pub async fn open_run_ids(&self, definition: &Definition) -> Result<Vec<RunId>> {
        // `branch + 0` keeps the planner from reading the whole primary key.
        let list = sql!("SELECT run_id FROM job WHERE queue = $queue AND branch + 0 = 0");
        let ids = self.all(list.bind("queue", definition.queue)).await?;
        Ok(ids.into_iter().map(|(id,)| id).collect())
    }

    /// Pins the open runs among `ids` to `target`, if all fit it.
    ///
    /// Blobs are not read while runs are locked. If `check` is left with any unread, nothing is
    /// moved.
    pub async fn move_runs(
        &self,
        ids: &[RunId],
        target: &Arc<Definition>,
        check: &mut FitCheck<'_>,
        mode: MoveMode<'_>,
    ) -> Result<MoveCheck> {
        let mut tx = self.transaction().await?.patient();
        tx.require_open(target.id).await?;
        if let MoveMode::Redrive(from) = mode {
            let reopened = tx.reopen(ids, Reopening::Asked(from)).await?;
            tx.apply(&Vec::from_iter(reopened.into_values()), None)
                .await?;
        }
        let mut runs = tx.lock_runs(ids.to_vec()).await?;
        runs.retain(|_, run| run.definition.id != target.id);
        tx.read_all_branches(&mut runs).await?;
        let mut by_source: HashMap<DefinitionId, Vec<RunId>> = HashMap::new();
        for (id, run) in &runs {
            by_source.entry(run.definition.id).or_default().push(*id);
        }

        let mut result = MoveCheck::default();
        for page in by_source.values().flat_map(|ids| ids.chunks(200)) {
            tx.move_page(page, &mut runs, target, check, &mut result)
                .await?;
        }
        let is_dry_run = matches!(mode, MoveMode::DryRun);
        if is_dry_run || !check.unread.is_empty() || !result.refused.is_empty() {
            // Not to commit undoes the reopening, and nothing else has been written.
            if !matches!(mode, MoveMode::Redrive(_)) {
                tx.commit().await?;
            }
            return Ok(result);
        }
        for (source, ids) in by_source {
            let source = tx.definition(source).await?;
            tx.renumber(&ids, &source, target).await?;
        }
        self.finish(tx, runs, None).await?;
        Ok(result)
    }
}

impl Session {
    /// Changes the runs of `page` to go on with `target`, as far as they fit it. Nothing is written
    /// yet.
    async fn move_page(
        &mut self,
        page: &[RunId],
        runs: &mut LockedRuns,
        target: &Arc<Definition>,
        check: &mut FitCheck<'_>,
        result: &mut MoveCheck,
    ) -> Result<()> {
        let from_start: Vec<_> = page.iter().map(|id| (*id, 0)).collect();
        let mut outcomes = self
            .read_outcomes(&from_start, limits::INLINE_BYTES)
            .await?;
        let read = sql_file!("run_read_for_move")
            .bind("runs", page)
            .bind("bytes", limits::INLINE_BYTES as i32);
        for stored in self.all::<MovingRun>(read).await? {
            let Some(run) = runs.get_mut(&stored.id) else {
                continue;
            };
            let input = match stored.input {
                Some(input) => input,
                None => {
                    let read = sql!("SELECT input FROM run WHERE id = $run").bind("run", stored.id);
                    self.one::<(Json,)>(read).await?.0
                }
            };
            let outcomes = outcomes.remove(&stored.id).unwrap_or_default();
            let remembered: Vec<_> = stored
                .remembered
                .iter()
                .map(|position| *position as usize)
                .collect();
            let source = run.definition.clone();
            let moved = run
                .move_to(target, &outcomes, &remembered)
                .and_then(|()| check.check(&source, &input, stored.config.as_ref(), &outcomes));
            match moved {
                Ok(()) => result.fit.push(stored.id),
                Err(why) => result.refused.push((stored.id, why)),
            }
        }
        Ok(())
    }

    /// Gives the stored outcomes and steps of runs of `source` their positions in `target`.
    async fn renumber(
        &mut self,
        ids: &[RunId],
        source: &Definition,
        target: &Definition,
    ) -> Result<()> {
        let positions: Vec<_> = (0..source.structure.stages.len())
            .map(|position| counterpart(source, target, position).map(|found| found as i32))
            .collect();
        let renumber = sql_file!("run_renumber_stages")
            .bind("runs", ids)
            .bind("positions", positions)
            .bind("target", target.id);
        self.execute(renumber).await?;
        self.execute(sql_file!("run_flip_renumbered").bind("runs", ids))
            .await
    }
}
