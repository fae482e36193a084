//! What the operator reads and writes: all pools of a database in one snapshot, and each pool's
//! claims and routes.

use sqlx::query;
use sqlx::types::Json;
use uuid::Uuid;

use super::create::NewRuns;
pub(crate) use super::migrate::SchemaState;
use super::{Notice, Store};
use crate::Result;
use crate::model::fleet::{
    CandidateResults, FleetChanges, GateRun, Promotion, Retention, Snapshot,
};
use crate::model::{DefinitionId, Timestamp};

impl Store {
    /// What tells this database from any other. The schema of any release has it.
    pub async fn installation(&self) -> Result<Uuid> {
        let (id,) = self.one(query("SELECT id FROM installation")).await?;
        Ok(id)
    }

    /// Reads the whole fleet. Counts stop at `limit`, which bounds the cost however much work is
    /// open.
    pub async fn fleet_snapshot(&self, limit: Option<u32>) -> Result<Snapshot> {
        let (Json(snapshot),) = self
            .one(query(include_str!("snapshot.sql")).bind(limit.map(i64::from)))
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
        let statement = query(include_str!("candidate_results.sql"))
            .bind(pool)
            .bind(revision)
            .bind(since)
            .bind(gate_workflow)
            .bind(gate_key);
        let (Json(candidate_results),) = self.one(statement).await?;
        Ok(candidate_results)
    }

    /// Whether a pool's hosts would find a run to delete.
    pub async fn retention_is_due(&self, pool: &str, retention: &Retention) -> Result<bool> {
        let statement = query(include_str!("retention_due.sql"));
        let (due,) = self
            .one(
                statement
                    .bind(pool)
                    .bind(retention.older_than.0.as_secs_f64())
                    .bind(&retention.statuses),
            )
            .await?;
        Ok(due)
    }

    pub async fn change_fleet(&self, pool: &str, fleet_changes: &FleetChanges) -> Result<()> {
        let mut transaction = self.transaction().await?;
        for claim in &fleet_changes.claims {
            transaction
                .execute(
                    query("UPDATE revision SET claims = $2 WHERE id = $1")
                        .bind(claim.revision_id)
                        .bind(&claim.versions),
                )
                .await?;
        }
        if let Some(Promotion {
            revision_id,
            workflows,
        }) = &fleet_changes.promotion
        {
            transaction
                .execute(
                    query(include_str!("revision_promote.sql"))
                        .bind(pool)
                        .bind(revision_id)
                        .bind(workflows),
                )
                .await?;
        }
        for takeover in &fleet_changes.takeovers {
            let take =
                "UPDATE workflow SET owner = $1, pinned = false WHERE name = $2 AND owner = $3";
            let statement = query(take)
                .bind(pool)
                .bind(&takeover.workflow)
                .bind(&takeover.from);
            transaction.execute(statement).await?;
        }
        for (workflow, routing) in &fleet_changes.routes {
            let statement = query(include_str!("workflow_route_if_owned.sql"))
                .bind(pool)
                .bind(workflow)
                .bind(routing.route)
                .bind(routing.ramp_route)
                .bind(routing.ramp_percent as i32)
                .bind(routing.closed)
                .bind(&routing.sink);
            transaction.execute(statement).await?;
        }
        transaction.commit().await?;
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

    /// Deletes a revision's row, and retires those of `versions` that no other pool or host serves.
    /// Does nothing and returns false if one of them has a run, or is about to get one.
    pub async fn forget_revision(
        &self,
        pool: &str,
        revision: &str,
        versions: &[DefinitionId],
    ) -> Result<bool> {
        let mut transaction = self.transaction().await?;
        let lock = "SELECT coalesce(bool_and(pg_try_advisory_xact_lock('definition'::regclass::oid::int, id)), true)
                    FROM unnest($1::int[]) id";
        let (locked,): (bool,) = transaction.one(query(lock).bind(versions)).await?;
        // A statement of its own, so that it sees whatever was committed before the locks were had.
        let forget = query(include_str!("revision_forget_if_idle.sql"))
            .bind(pool)
            .bind(revision)
            .bind(versions);
        let (forgotten,) = if locked {
            transaction.one(forget).await?
        } else {
            (false,)
        };
        transaction.commit().await?;
        Ok(forgotten)
    }
}
