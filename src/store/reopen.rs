//! Redriving finished runs.

use sqlx::FromRow;

use super::{Session, Store, lock::LockedRuns, runs::Payloads};
use crate::model::{DefinitionId, Ending, Failure, RedriveFrom, RunId, RunStatus, limits};
use crate::{Conflict, Result};

/// Why runs are reopened.
#[derive(Clone, Copy)]
pub(super) enum Reopening<'a> {
    Asked(&'a RedriveFrom),
    /// Their parent was redriven. They wait for their turn, and one that nothing could run stays as it is.
    Children,
}

#[derive(FromRow)]
struct Reopened {
    run_id: RunId,
    definition_id: DefinitionId,
    status: RunStatus,
    error: Option<Failure>,
}

/// A stage whose outcome no longer stands.
struct Superseded {
    run_id: RunId,
    position: usize,
    is_afresh: bool,
}

impl Store {
    /// Reopens a finished run.
    pub async fn redrive(&self, run_id: RunId, from: &RedriveFrom) -> Result<()> {
        let mut tx = self.transaction().await?;
        let runs = tx.reopen(&[run_id], Reopening::Asked(from)).await?;
        if runs.is_empty() {
            tx.commit().await?;
            let status = self.run(run_id, Payloads::Never).await?.summary.status;
            return Err(Conflict::RunOpen { run_id, status }.into());
        }
        self.finish(tx, runs, None).await?;
        Ok(())
    }

    /// Those of `ids` with a stage that failed on a worker whose name begins with `prefix`, and
    /// their ancestors.
    #[cfg(feature = "cli")]
    pub async fn failed_on(&self, ids: &[RunId], prefix: &str) -> Result<Vec<RunId>> {
        let list = sql_file!("run_list_failed_on")
            .bind("runs", ids)
            .bind("prefix", prefix);
        Ok(self.all(list).await?.into_iter().map(|(id,)| id).collect())
    }

    /// The version that new runs of a workflow get, a ramp aside.
    #[cfg(feature = "cli")]
    pub async fn route_of(&self, workflow: &str) -> Result<Option<DefinitionId>> {
        let read = sql!("SELECT route FROM workflow WHERE name = $workflow");
        let (route,) = self.one(read.bind("workflow", workflow)).await?;
        Ok(route)
    }
}

impl Session {
    /// Reopens those of `ids` that are finished. Their changes are yet to be applied.
    pub(super) async fn reopen(&mut self, ids: &[RunId], why: Reopening<'_>) -> Result<LockedRuns> {
        let ids = match why {
            Reopening::Asked(_) => ids.to_vec(),
            Reopening::Children => self.of_unretired_versions(ids).await?,
        };
        let reopen = sql_file!("run_reopen_if_finished")
            .bind("runs", &ids)
            .bind("with_parent", matches!(why, Reopening::Children));
        let reopened: Vec<Reopened> = self.all(reopen).await?;
        let from_start: Vec<_> = reopened.iter().map(|run| (run.run_id, 0)).collect();
        let mut outcomes = self
            .read_outcomes(&from_start, limits::EVENT_VALUE_BYTES)
            .await?;
        let mut runs = self
            .lock_runs(reopened.iter().map(|run| run.run_id).collect())
            .await?;

        let mut superseded = vec![];
        for Reopened {
            run_id,
            definition_id,
            status,
            error,
        } in reopened
        {
            let run = runs.get_mut(&run_id).ok_or_else(|| run_id.not_found())?;
            let outcomes = outcomes.remove(&run_id).unwrap_or_default();
            let ended = Ending {
                status,
                failure: error,
            };
            let mut redrive = |from| run.redrive(ended.clone(), &outcomes, from);
            let plan = match why {
                Reopening::Asked(from) => {
                    self.require_open(definition_id).await?;
                    redrive(from)
                }
                Reopening::Children => {
                    redrive(&RedriveFrom::Failure).or_else(|_| redrive(&RedriveFrom::Start))
                }
            };
            let plan = plan.map_err(|reason| Conflict::NotRedrivable { run_id, reason })?;
            let recorded = outcomes.iter().map(|stage| stage.position as usize);
            let resumed =
                recorded.filter(|at| !plan.kept.contains(at) && !plan.forgotten.contains(at));
            superseded.extend(resumed.map(|position| Superseded {
                run_id,
                position,
                is_afresh: false,
            }));
            superseded.extend(plan.forgotten.iter().map(|&position| Superseded {
                run_id,
                position,
                is_afresh: true,
            }));
        }
        let forget =
            sql_file!("stage_forget_superseded").table("superseded", &superseded, |table| {
                table
                    .column("run_id", |stage| stage.run_id)
                    .column("position", |stage| stage.position as i32)
                    .column("is_afresh", |stage| stage.is_afresh)
            });
        self.execute(forget).await?;
        Ok(runs)
    }

    /// Those of `ids` whose versions are not retired, which they then cannot be until the commit.
    async fn of_unretired_versions(&mut self, ids: &[RunId]) -> Result<Vec<RunId>> {
        let lock = sql!(
            "SELECT FROM (SELECT DISTINCT definition_id FROM run WHERE id = ANY ($runs)) r,
                    pg_advisory_xact_lock_shared('definition'::regclass::oid::int, definition_id)"
        );
        self.execute(lock.bind("runs", ids)).await?;
        let list = sql!(
            "SELECT id FROM run WHERE id = ANY ($runs) AND NOT (SELECT retired FROM definition WHERE id = definition_id)"
        );
        let found = self.all(list.bind("runs", ids)).await?;
        Ok(found.into_iter().map(|(id,)| id).collect())
    }
}
