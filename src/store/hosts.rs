//! A host's own row: registering it with its definitions, and keeping it fresh.

use std::collections::HashMap;

use sqlx::query;
use uuid::Uuid;

use super::{Notice, Session, Store, columns::to_text};
use crate::model::{DefinitionId, HostStats, Pair, RetentionOptions, Structure, Timestamp};
use crate::{Error, Result};

/// Who a host is. It does not change while the host runs.
#[derive(Clone, Debug)]
pub(crate) struct Identity {
    pub id: Uuid,
    pub worker_id: String,
    /// The pool, as `namespace/name`, and the revision.
    pub revision: Option<(String, String)>,
    pub pod: Option<String>,
    pub pod_uid: Option<String>,
    pub process_started_at: Timestamp,
    /// May serve owned workflows from outside any pool.
    pub join: bool,
    /// The fingerprint of its sink.
    pub sink: Option<String>,
    pub retention: Option<RetentionOptions>,
}

/// A version that a host serves.
pub(crate) struct Served<'a> {
    pub pair: Pair,
    pub structure: &'a Structure,
    pub structure_hash: &'a str,
    pub max_concurrent_runs: Option<i32>,
}

/// The ids that registering gave.
#[derive(Debug)]
pub(crate) struct Registration {
    /// In the order of what was served.
    pub definitions: Vec<DefinitionId>,
    pub revision_id: Option<i32>,
}

/// How many runs of a definition a host has ended since its last report.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Tally {
    pub completed: i32,
    pub failed: i32,
}

/// What a host learns of the others when it reports.
#[derive(Debug, Default, sqlx::FromRow)]
pub(crate) struct Fleet {
    /// The definitions that another live host may claim.
    pub shared: Vec<DefinitionId>,
    /// Every definition of this host's workflows.
    pub related: Vec<DefinitionId>,
    /// Those of them that a pool owns.
    pub owned: Vec<DefinitionId>,
    /// The definitions whose finished runs this host may purge.
    pub purgeable: Vec<DefinitionId>,
}

impl Store {
    /// Registers a host and what it serves, all or nothing. Of a workflow's versions it offers the last.
    pub async fn register(
        &self,
        host: &Identity,
        served: &[Served<'_>],
        stats: &HostStats,
    ) -> Result<Registration> {
        let mut tx = self.transaction().await?;
        tx.execute(query(
            "SELECT pg_advisory_xact_lock('host'::regclass::oid::int, 0)",
        ))
        .await?;
        let mut definitions = vec![];
        for version in served {
            definitions.push(tx.register_definition(host, version).await?);
        }
        let offers: HashMap<_, _> = served
            .iter()
            .map(|version| version.pair.workflow.clone())
            .zip(definitions.iter().copied())
            .collect();
        let (workflows, offers): (Vec<_>, Vec<_>) = offers.into_iter().unzip();
        let mut revision_id = None;
        if let Some((pool, name)) = &host.revision {
            let upsert = query(
                "INSERT INTO revision (pool, name, serves, offers, sink) VALUES ($1, $2, $3, ARRAY(SELECT unnest($4) ORDER BY 1), $5)
                 ON CONFLICT (pool, name) DO UPDATE SET (serves, offers, sink) = (excluded.serves, excluded.offers, excluded.sink)
                 RETURNING id",
            );
            (revision_id,) = tx
                .one(
                    upsert
                        .bind(pool)
                        .bind(name)
                        .bind(&definitions)
                        .bind(&offers)
                        .bind(&host.sink),
                )
                .await?;
        } else if let Some(sink) = &host.sink {
            tx.execute(
                query("UPDATE workflow SET sink = $2 WHERE name = ANY ($1) AND owner IS NULL")
                    .bind(&workflows)
                    .bind(sink),
            )
            .await?;
        }
        let insert = query(
            "INSERT INTO host (id, worker_id, revision_id, pod, pod_uid, process_started_at, serves, offers, sink, slots,
                               retention_seconds, retention_statuses, stats)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13::json) ON CONFLICT DO NOTHING",
        )
        .bind(host.id)
        .bind(&host.worker_id)
        .bind(revision_id)
        .bind(&host.pod)
        .bind(&host.pod_uid)
        .bind(host.process_started_at)
        .bind(&definitions)
        .bind(&offers)
        .bind(&host.sink)
        .bind(stats.slots as i32)
        .bind(host.retention.as_ref().map(|retention| retention.older_than.0.as_secs_f64()))
        .bind(host.retention.as_ref().map(|retention| retention.statuses().iter().map(ToString::to_string).collect::<Vec<_>>()))
        .bind(to_text(stats));
        tx.execute(insert).await?;
        tx.reroute(&workflows).await?;
        tx.commit().await?;
        self.notify_others(Notice::Fleet);
        Ok(Registration {
            definitions,
            revision_id,
        })
    }

    /// Refreshes a host's row and adds its tallies. `None` means that the row is gone, and the host must register again.
    pub async fn report(
        &self,
        id: Uuid,
        stats: &HostStats,
        stopped: bool,
        tallies: &HashMap<DefinitionId, Tally>,
        limits: &[Option<i32>],
    ) -> Result<Option<Fleet>> {
        let report = query(include_str!("sql/host_report.sql"))
            .bind(id)
            .bind(to_text(stats))
            .bind(stopped);
        self.optional(
            bind_columns!(
                report,
                tallies,
                |(id, tally)| *id,
                tally.completed,
                tally.failed
            )
            .bind(limits),
        )
        .await
    }

    /// Moves unowned routes to what live hosts offer, and forgets hosts and tallies that are long past.
    pub async fn tidy_fleet(&self, workflows: &[String]) -> Result<()> {
        let tidy = concat!(
            "WITH hosts AS (DELETE FROM host WHERE id IN (SELECT id FROM host WHERE seen_at < clock() - interval '1 day' FOR UPDATE SKIP LOCKED)),
                  tallies AS (DELETE FROM tally WHERE minute < clock() - interval '8 days') ",
            include_str!("sql/workflow_reroute_if_unowned.sql")
        );
        self.execute(query(tidy).bind(workflows)).await
    }
}

impl Session {
    async fn register_definition(
        &mut self,
        host: &Identity,
        version: &Served<'_>,
    ) -> Result<DefinitionId> {
        let (
            Pair {
                workflow,
                version: label,
            },
            structure,
        ) = (&version.pair, version.structure);
        let first = &structure.groups[0];
        let register = query(include_str!("sql/definition_register.sql"))
            .bind(workflow)
            .bind(label)
            .bind(version.structure_hash)
            .bind(to_text(structure))
            .bind(if first.parallel {
                first.stages.len() as i32
            } else {
                0
            })
            .bind(structure.groups.last().map(|last| last.stages.start as i32))
            .bind(version.max_concurrent_runs);
        match self
            .one::<(Option<DefinitionId>, Option<String>)>(register)
            .await?
        {
            (_, Some(owner)) if host.revision.is_none() && !host.join => {
                Err(Error::Conflict(crate::Conflict::ServedByPool {
                    workflow: workflow.clone(),
                    pool: owner,
                }))
            }
            (Some(id), _) => Ok(id),
            (None, _) => Err(version.pair.label_taken()),
        }
    }

    pub(super) async fn reroute(&mut self, workflows: &[String]) -> Result<()> {
        self.execute(query(include_str!("sql/workflow_reroute_if_unowned.sql")).bind(workflows))
            .await
    }
}
