//! Redriving a finished run, and moving open runs to another version.

use std::collections::HashMap;
use std::sync::Arc;

use sqlx::query;

use super::{Store, apply::RunStage, runs::Payloads};
use crate::model::job::JobState;
use crate::model::repin::{counterpart, plan_move, plan_redrive};
use crate::model::schema::Schema;
use crate::model::transition::{JournalRecord, OpenRun, StageRecord};
use crate::model::{Definition, DefinitionId, Entry, Json, Payload, RedriveFrom, RunId, limits};
use crate::{Error, Result};

/// What came of trying to move runs.
pub(crate) enum Moved {
    /// The runs that fit, and why the others do not. They were moved if all fit and it was no dry run.
    Checked {
        fit: Vec<RunId>,
        misfits: Vec<(RunId, String)>,
    },
    /// These outputs must be read first, which is not done while runs are locked: a blob's key, and its stage in the target.
    NeedsBlobs(Vec<(String, usize)>),
}

impl Store {
    /// Reopens a finished run.
    pub async fn redrive(&self, run_id: RunId, from: &RedriveFrom) -> Result<()> {
        let mut tx = self.transaction().await?;
        let reopened = tx
            .optional(query(include_str!("sql/run_reopen_if_finished.sql")).bind(run_id))
            .await?;
        let Some((definition_id, is_limited)): Option<(DefinitionId, bool)> = reopened else {
            tx.commit().await?;
            let status = self.run(run_id, Payloads::Never).await?.summary.status;
            return Err(Error::Conflict(crate::Conflict::RunOpen { run_id, status }));
        };
        tx.execute(query("SELECT require_open($1)").bind(definition_id))
            .await?;
        let outcomes: Vec<_> = tx
            .read_stages(&[(run_id, 0)], 0)
            .await?
            .into_iter()
            .map(|row| row.stage)
            .collect();
        let mut runs = tx.lock_runs([run_id]).await?;
        let run = runs.get_mut(&run_id).ok_or_else(|| run_id.not_found())?;
        let plan = plan_redrive(&run.definition, &outcomes, from)
            .map_err(|reason| Error::Conflict(crate::Conflict::NotRedrivable { run_id, reason }))?;
        let superseded: Vec<_> = outcomes
            .iter()
            .filter(|stage| !plan.kept.contains(&(stage.position as usize)))
            .collect();
        for stage in superseded.iter().filter(|stage| stage.attempt > 0) {
            let worker_id = stage.worker_id.as_deref().map(String::from);
            let entry = Entry::Attempt {
                started_at: stage.started_at,
                worker_id,
                error: stage.error.clone(),
            };
            run.change.journal.push(JournalRecord {
                position: stage.position,
                attempt: stage.attempt,
                at: stage.finished_at,
                entry,
            });
        }
        run.resume(
            &plan.next,
            if is_limited {
                JobState::Held
            } else {
                JobState::Ready
            },
            |_| 1,
        );
        let forget = query(include_str!("sql/stage_forget_superseded.sql"))
            .bind(run_id)
            .bind(
                superseded
                    .iter()
                    .map(|stage| stage.position)
                    .collect::<Vec<_>>(),
            )
            .bind(
                plan.forgotten
                    .iter()
                    .map(|position| *position as i32)
                    .collect::<Vec<_>>(),
            );
        tx.execute(forget).await?;
        self.finish(tx, runs).await.map(drop)
    }

    /// The open runs of a definition, gate runs aside.
    pub async fn open_run_ids(&self, definition: DefinitionId) -> Result<Vec<RunId>> {
        let ids = self
            .all(
                query("SELECT run_id FROM job WHERE queue = $1 AND branch + 0 = 0")
                    .bind(definition),
            )
            .await?;
        Ok(ids.into_iter().map(|(id,)| id).collect())
    }

    /// Pins the open runs among `ids` to `target`, all or none. `blobs` says of the blobs read so far whether they fit.
    pub async fn move_runs(
        &self,
        ids: &[RunId],
        target: &Arc<Definition>,
        blobs: &HashMap<String, Result<(), String>>,
        dry_run: bool,
    ) -> Result<Moved> {
        let mut tx = self.transaction().await?.patient();
        tx.execute(query("SELECT require_open($1)").bind(target.id))
            .await?;
        let mut runs = tx.lock_runs(ids.iter().copied()).await?;
        runs.retain(|_, run| run.definition.id != target.id);
        tx.read_all_branches(&mut runs).await?;
        let mut check = FitCheck {
            target,
            blobs,
            schemas: HashMap::new(),
            unread: vec![],
        };
        let (mut fit, mut misfits, mut sources) = (vec![], vec![], HashMap::new());
        for page in runs.keys().copied().collect::<Vec<_>>().chunks(200) {
            let mut outcomes: HashMap<_, Vec<_>> = HashMap::new();
            let whole: Vec<_> = page.iter().map(|id| (*id, 0)).collect();
            for RunStage { run_id, stage } in tx.read_stages(&whole, limits::INLINE_BYTES).await? {
                outcomes.entry(run_id).or_default().push(stage);
            }
            let read = query(
                "SELECT id, input, config, ARRAY(SELECT DISTINCT position FROM step WHERE run_id = run.id AND finished_at IS NOT NULL)
                 FROM run WHERE id = ANY ($1)",
            );
            for (id, input, config, remembered) in tx
                .all::<(RunId, Json, Option<Json>, Vec<i32>)>(read.bind(page))
                .await?
            {
                let Some(run) = runs.get_mut(&id) else {
                    continue;
                };
                let source = run.definition.clone();
                match check.repin(
                    run,
                    &input,
                    config.as_ref(),
                    &outcomes.remove(&id).unwrap_or_default(),
                    &remembered,
                ) {
                    Ok(()) => fit.push(id),
                    Err(why) => misfits.push((id, why)),
                }
                sources
                    .entry(source.id)
                    .or_insert((source, vec![]))
                    .1
                    .push(id);
            }
        }
        if !check.unread.is_empty() || !misfits.is_empty() || dry_run {
            tx.commit().await?;
            return Ok(if check.unread.is_empty() {
                Moved::Checked { fit, misfits }
            } else {
                Moved::NeedsBlobs(check.unread)
            });
        }
        for (source, ids) in sources.into_values() {
            let positions = (0..source.structure.stages.len())
                .map(|position| counterpart(&source, target, position).map(|found| found as i32));
            let renumber = query(include_str!("sql/run_renumber_stages.sql"))
                .bind(&ids)
                .bind(positions.collect::<Vec<_>>());
            tx.execute(renumber.bind(target.id)).await?;
            let unflip = "WITH stages AS (UPDATE stage SET position = -position - 1 WHERE run_id = ANY ($1) AND position < 0)
                          UPDATE step SET position = -position - 1 WHERE run_id = ANY ($1) AND position < 0";
            tx.execute(query(unflip).bind(&ids)).await?;
        }
        self.finish(tx, runs).await?;
        Ok(Moved::Checked { fit, misfits })
    }
}

struct FitCheck<'a> {
    target: &'a Arc<Definition>,
    blobs: &'a HashMap<String, Result<(), String>>,
    /// The target's output schemas, by position.
    schemas: HashMap<usize, Result<Schema, String>>,
    unread: Vec<(String, usize)>,
}

impl FitCheck<'_> {
    /// Changes `run` to go on with the target, or says why its stored data does not fit there.
    fn repin(
        &mut self,
        run: &mut OpenRun,
        input: &Json,
        config: Option<&Json>,
        outcomes: &[StageRecord],
        remembered: &[i32],
    ) -> Result<(), String> {
        let (source, target) = (run.definition.clone(), self.target);
        if run.cursor.queue < 0 {
            return Err("it is a gate run, which belongs to its revision".into());
        }
        target.check_input(input)?;
        config.map_or(Ok(()), |config| target.check_config(config))?;
        let next = plan_move(
            &source,
            target,
            outcomes,
            &remembered
                .iter()
                .map(|position| *position as usize)
                .collect::<Vec<_>>(),
        )?;
        for stage in outcomes {
            let Some(position) = counterpart(&source, target, stage.position as usize) else {
                continue;
            };
            let spec = &target.structure.stages[position];
            let fits = match &stage.output {
                Some(Payload::Inline(output)) => self
                    .schemas
                    .entry(position)
                    .or_insert_with(|| Schema::compile(&spec.output))
                    .as_ref()?
                    .check(output),
                Some(Payload::Blob(key)) => self.blobs.get(key).cloned().unwrap_or_else(|| {
                    self.unread.push((key.clone(), position));
                    Ok(())
                }),
                None => Ok(()),
            };
            fits.map_err(|misfit| {
                format!(
                    "the output of stage {} does not fit {}: {misfit}",
                    spec.id, target.pair
                )
            })?;
        }
        let open = run.branches.values().chain(
            [&run.cursor]
                .into_iter()
                .filter(|cursor| cursor.open_branches == 0),
        );
        let attempts: HashMap<_, _> = open
            .filter_map(|job| {
                Some((
                    counterpart(&source, target, job.position as usize)?,
                    job.attempt,
                ))
            })
            .collect();
        let held_back = matches!(run.cursor.state, JobState::Scheduled | JobState::Held);
        run.repin(target.clone());
        run.resume(
            &next,
            if held_back {
                run.cursor.state
            } else {
                JobState::Ready
            },
            |position| attempts.get(&position).copied().unwrap_or(1),
        );
        Ok(())
    }
}
