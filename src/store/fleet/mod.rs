//! What the operator reads and writes: all pools of a database in one snapshot, and each pool's claims and routes.

mod snapshot;

use serde::{Deserialize, Serialize};
use sqlx::query;
use sqlx::types::Json;
use uuid::Uuid;

pub(crate) use snapshot::*;

use super::create::NewRuns;
use super::{Notice, Store};
use crate::Result;
use crate::model::{DefinitionId, Pair, Span, Timestamp};

/// Changes to make in one transaction, so that no run is routed to a revision that may not claim it.
#[derive(Debug, Default)]
pub(crate) struct Directives {
    /// By the id of a revision, what it may claim.
    pub claims: Vec<(i32, Option<Vec<DefinitionId>>)>,
    pub promotion: Option<Promotion>,
    /// By workflow. One that the pool does not own is left as it is.
    pub routes: Vec<(String, Routing)>,
}

impl Directives {
    pub fn is_empty(&self) -> bool {
        self.claims.is_empty() && self.promotion.is_none() && self.routes.is_empty()
    }
}

/// Makes a revision the current one, and its pool the owner of those of `workflows` that have none.
#[derive(Debug)]
pub(crate) struct Promotion {
    pub revision_id: i32,
    pub workflows: Vec<String>,
}

/// A run that only one revision may claim.
#[derive(Debug)]
pub(crate) struct GateRun {
    pub revision_id: i32,
    pub pair: Pair,
    pub input: serde_json::Value,
    pub key: String,
}

/// How a candidate has fared.
#[derive(Clone, Debug, Default, Deserialize)]
pub(crate) struct Trial {
    pub gate: Option<GateState>,
    pub outcomes: Outcomes,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(tag = "status", rename_all = "UPPERCASE")]
pub(crate) enum GateState {
    Open,
    Completed,
    #[serde(alias = "CANCELLED")]
    Failed {
        run: Uuid,
        code: String,
    },
}

/// How many runs ended on a revision's hosts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Outcomes {
    pub completed: u64,
    pub failed: u64,
}

/// Which finished runs a revision's hosts delete.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Retention {
    pub older_than: Span,
    pub statuses: Vec<String>,
}

impl Store {
    /// Reads the whole fleet. Counts stop at `limit`, which bounds the cost however much work is open.
    pub async fn fleet_snapshot(&self, limit: Option<u32>) -> Result<Snapshot> {
        let (Json(snapshot),) = self
            .one(query(include_str!("snapshot.sql")).bind(limit.map(i64::from)))
            .await?;
        Ok(snapshot)
    }

    /// What has become of a revision's gate run, and of the runs that ended on it since about `since`.
    pub async fn trial(
        &self,
        pool: &str,
        revision: &str,
        since: Timestamp,
        gate_workflow: Option<&str>,
        gate_key: &str,
    ) -> Result<Trial> {
        let statement = query(include_str!("trial.sql"))
            .bind(pool)
            .bind(revision)
            .bind(since)
            .bind(gate_workflow)
            .bind(gate_key);
        let (Json(trial),) = self.one(statement).await?;
        Ok(trial)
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

    pub async fn direct_fleet(&self, pool: &str, directives: &Directives) -> Result<()> {
        let mut transaction = self.transaction().await?;
        for (revision_id, claims) in &directives.claims {
            transaction
                .execute(
                    query("UPDATE revision SET claims = $2 WHERE id = $1")
                        .bind(revision_id)
                        .bind(claims),
                )
                .await?;
        }
        if let Some(Promotion {
            revision_id,
            workflows,
        }) = &directives.promotion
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
        for (workflow, routing) in &directives.routes {
            let statement = query(include_str!("workflow_route_if_owned.sql"))
                .bind(pool)
                .bind(workflow);
            let statement = statement
                .bind(routing.route)
                .bind(routing.ramp_route)
                .bind(routing.ramp_percent as i32);
            transaction
                .execute(statement.bind(routing.closed).bind(&routing.sink))
                .await?;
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
        let lock = "SELECT coalesce(bool_and(pg_try_advisory_xact_lock('definition'::regclass::oid::int, id)), true) FROM unnest($1::int[]) id";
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
