//! What the operator reads and writes: all pools of a database in one snapshot, and each pool's
//! claims and routes.

#[cfg(test)]
mod tests;

use sqlx::types::Json;
use uuid::Uuid;

use super::create::NewRuns;
pub(crate) use super::migrate::SchemaState;
use super::{Notice, Store};
use crate::Result;
use crate::model::fleet::{
    CandidateResults, FleetChanges, GateRun, Retention, Snapshot, StageQuery, StageResults,
};
use crate::model::{DefinitionId, Timestamp};

impl Store {
    /// What tells this database from any other. The schema of any release has it.
    pub async fn installation(&self) -> Result<Uuid> {
        let (id,) = self.one(sql!("SELECT id FROM installation")).await?;
        Ok(id)
    }

    /// Reads the whole fleet. Counts stop at `limit`, which bounds the cost however much work is
    /// open.
    pub async fn fleet_snapshot(&self, limit: Option<u32>) -> Result<Snapshot> {
        let (Json(snapshot),) = self
            .one(sql_file!("fleet_read_snapshot").bind("limit", limit.map(i64::from)))
            .await?;
        Ok(snapshot)
    }

    /// What has become of a revision's gate run, and of the runs that ended on it since about
    /// `since`.
    pub async fn candidate_results(
        &self,
        pool: &str,
        revision: &str,
        since: Timestamp,
        gate_workflow: Option<&str>,
        gate_key: &str,
    ) -> Result<CandidateResults> {
        let statement = sql_file!("revision_read_results")
            .bind("pool", pool)
            .bind("revision", revision)
            .bind("since", since)
            .bind("gate_workflow", gate_workflow)
            .bind("gate_key", gate_key);
        let (Json(candidate_results),) = self.one(statement).await?;
        Ok(candidate_results)
    }

    pub async fn stage_results(&self, pool: &str, query: &StageQuery) -> Result<StageResults> {
        let statement = sql_file!("revision_compare_stages")
            .bind("pool", pool)
            .bind("revision", &query.revision)
            .bind("previous", &query.previous)
            .bind("since", Timestamp(query.since))
            .bind("alongside_since", query.alongside_since.map(Timestamp));
        let (Json(results),) = self.one(statement).await?;
        Ok(results)
    }

    /// Whether a pool's hosts would find a run to delete.
    pub async fn retention_is_due(&self, pool: &str, retention: &Retention) -> Result<bool> {
        let statement = sql_file!("result_check_purgeable")
            .bind("pool", pool)
            .bind("age_seconds", retention.older_than.0.as_secs_f64())
            .bind("statuses", &retention.statuses);
        let (due,) = self.one(statement).await?;
        Ok(due)
    }

    pub async fn change_fleet(&self, pool: &str, changes: &FleetChanges) -> Result<()> {
        let mut tx = self.transaction().await?;
        for (id, registration) in &changes.registrations {
            let statement =
                sql!("UPDATE revision SET serves = $serves, offers = $offers WHERE id = $id")
                    .bind("id", id)
                    .bind("serves", Vec::from_iter(registration.serves.clone()))
                    .bind("offers", Vec::from_iter(registration.offers.clone()));
            tx.execute(statement).await?;
        }
        for claim in &changes.claims {
            let statement = sql!("UPDATE revision SET claims = $versions WHERE id = $id")
                .bind("id", claim.revision_id)
                .bind("versions", &claim.versions);
            tx.execute(statement).await?;
        }
        if let Some(promotion) = &changes.promotion {
            let statement = sql_file!("revision_promote")
                .bind("pool", pool)
                .bind("revision_id", promotion.revision_id)
                .bind("workflows", &promotion.workflows);
            tx.execute(statement).await?;
        }
        for takeover in &changes.takeovers {
            let statement = sql!(
                "UPDATE workflow SET owner = $pool, pinned = false
                 WHERE name = $workflow AND owner = $from"
            )
            .bind("pool", pool)
            .bind("workflow", &takeover.workflow)
            .bind("from", &takeover.from);
            tx.execute(statement).await?;
        }
        for (host, is_draining) in &changes.draining {
            let statement = sql!(
                "UPDATE host SET draining_since = CASE WHEN $is_draining THEN clock() END
                 WHERE id = $host"
            )
            .bind("host", host)
            .bind("is_draining", is_draining);
            tx.execute(statement).await?;
        }
        for (workflow, routing) in &changes.routes {
            let statement = sql_file!("workflow_route_if_owned")
                .bind("pool", pool)
                .bind("workflow", workflow)
                .bind("route", routing.route)
                .bind("ramp_route", routing.ramp_route)
                .bind("ramp_percent", routing.ramp_percent as i32)
                .bind("closed", routing.closed)
                .bind("sink", &routing.sink);
            tx.execute(statement).await?;
        }
        tx.commit().await?;
        self.notify(Notice::Fleet);
        Ok(())
    }

    pub async fn create_gate_run(&self, gate: &GateRun) -> Result<()> {
        let runs = NewRuns {
            workflow: &gate.pair.workflow,
            version: Some(&gate.pair.version),
            items: &[(
                crate::model::Json::encode(&gate.input)?,
                Some(gate.key.clone()),
            )],
            gate_of_revision: Some(gate.revision_id),
            ..Default::default()
        };
        self.create_runs(&runs).await.map(drop)
    }

    /// Makes ordinary work of the jobs in a revision's queue, but for those that are running.
    pub async fn empty_gate_queue(&self, revision_id: i32) -> Result<()> {
        self.execute(sql_file!("job_leave_gate_queue").bind("revision", revision_id))
            .await?;
        self.notify(Notice::Fleet);
        Ok(())
    }

    /// Deletes a revision's row, and retires those of `versions` that no other pool or host serves.
    /// Does nothing and returns false if one of them has a run, or is about to get one.
    pub async fn forget_revision(
        &self,
        pool: &str,
        revision: &str,
        versions: &[DefinitionId],
    ) -> Result<bool> {
        let mut tx = self.transaction().await?;
        let lock = sql!(
            "SELECT bool_and(pg_try_advisory_xact_lock('definition'::regclass::oid::int, id))
             IS NOT FALSE FROM unnest($versions::int[]) id"
        );
        let (locked,): (bool,) = tx.one(lock.bind("versions", versions)).await?;
        // A statement of its own, so that it sees whatever was committed before the locks were had.
        let forget = sql_file!("revision_forget_if_idle")
            .bind("pool", pool)
            .bind("revision", revision)
            .bind("versions", versions);
        let (forgotten,) = if locked {
            tx.one(forget).await?
        } else {
            (false,)
        };
        tx.commit().await?;
        Ok(forgotten)
    }
}
