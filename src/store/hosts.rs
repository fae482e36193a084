//! A host's own row: registering it with its definitions, and keeping it fresh.

use std::collections::{BTreeMap, HashMap};

use uuid::Uuid;

use super::{Notice, Session, Store, columns::to_text};
use crate::model::executions::{EndedExecutions, SlowExecution, StageName};
use crate::model::{
    DefinitionId, HostStats, LabelPointers, Pair, Queue, RetentionOptions, RevisionId, Structure,
    Timestamp,
};
use crate::{Conflict, Result};

/// Who a host is. It does not change while the host runs.
#[derive(Clone, Debug)]
pub(crate) struct Identity {
    pub id: Uuid,
    pub worker_id: String,
    pub revision: Option<RevisionName>,
    pub pod: Option<String>,
    pub pod_uid: Option<String>,
    pub process_started_at: Timestamp,
    /// May serve owned workflows from outside any pool.
    pub join: bool,
    /// The fingerprint of its sink.
    pub sink: Option<String>,
    pub retention: Option<RetentionOptions>,
}

#[derive(Clone, Debug)]
pub(crate) struct RevisionName {
    /// As `namespace/name`.
    pub pool: String,
    pub name: String,
}

impl Identity {
    /// Whether it may take the jobs of a workflow that a pool owns.
    pub fn may_serve_owned(&self) -> bool {
        self.revision.is_some() || self.join
    }
}

/// A version that a host serves.
pub(crate) struct ServedVersion<'a> {
    pub pair: &'a Pair,
    pub structure: &'a Structure,
    pub structure_hash: &'a str,
    pub max_concurrent_runs: Option<i32>,
    pub label_pointers: &'a LabelPointers,
}

/// The ids that registering gave.
#[derive(Debug)]
pub(crate) struct Registration {
    /// In the order of what was served.
    pub definitions: Vec<DefinitionId>,
    pub revision_id: Option<RevisionId>,
}

/// What a host learns of the others when it reports.
#[derive(Debug, Default, sqlx::FromRow)]
pub(crate) struct Fleet {
    /// The definitions that another live host may claim.
    pub shared: Vec<DefinitionId>,
    /// The operator is about to remove this host, and waits until it holds no job.
    pub is_draining: bool,
    /// It has other versions than its revision, as when an image's tag has moved.
    pub is_stray: bool,
    /// The queues of the versions that this host registered.
    pub own_queues: Vec<Queue>,
    /// Those of every version of its workflows that its engine can run.
    pub related_queues: Vec<Queue>,
    /// Those of them that a pool owns.
    pub owned_queues: Vec<Queue>,
    /// The definitions whose finished runs this host may purge.
    pub purgeable: Vec<DefinitionId>,
}

/// What a pool's host tells of its stages.
pub(crate) struct StageReport {
    /// Since its last report.
    pub ended: BTreeMap<StageName, EndedExecutions>,
    pub slow: Vec<SlowExecution>,
}

impl Store {
    /// Registers a host and what it serves, all or nothing. Of a workflow's versions it offers the
    /// last.
    pub async fn register(
        &self,
        host: &Identity,
        served: &[ServedVersion<'_>],
        stats: &HostStats,
    ) -> Result<Registration> {
        let mut tx = self.transaction().await?;
        tx.execute(sql!(
            "SELECT pg_advisory_xact_lock('host'::regclass::oid::int, 0)"
        ))
        .await?;
        let mut definitions = vec![];
        let mut offers = HashMap::new();
        for version in served {
            let id = tx.register_definition(host, version).await?;
            definitions.push(id);
            offers.insert(version.pair.workflow.clone(), id);
        }
        let (workflows, mut offers): (Vec<_>, Vec<_>) = offers.into_iter().unzip();
        offers.sort_unstable();

        let mut revision_id = None;
        if let Some(revision) = &host.revision {
            let upsert = sql_file!("revision_register")
                .bind("pool", &revision.pool)
                .bind("name", &revision.name)
                .bind("serves", &definitions)
                .bind("offers", &offers)
                .bind("sink", &host.sink);
            (revision_id,) = tx.one(upsert).await?;
        } else if let Some(sink) = &host.sink {
            let set_sink = sql!(
                "UPDATE workflow SET sink = $sink WHERE name = ANY ($workflows) AND owner IS NULL"
            );
            tx.execute(set_sink.bind("sink", sink).bind("workflows", &workflows))
                .await?;
        }
        let retention = host.retention.as_ref();
        let insert = sql_file!("host_register")
            .bind("id", host.id)
            .bind("worker_id", &host.worker_id)
            .bind("revision", revision_id)
            .bind("pod", &host.pod)
            .bind("pod_uid", &host.pod_uid)
            .bind("started_at", host.process_started_at)
            .bind("serves", &definitions)
            .bind("offers", &offers)
            .bind("sink", &host.sink)
            .bind("slots", stats.slots as i32)
            .bind(
                "retention_seconds",
                retention.map(|retention| retention.older_than.0.as_secs_f64()),
            )
            .bind(
                "retention_statuses",
                retention.map(RetentionOptions::statuses),
            )
            .bind("stats", to_text(stats));
        tx.execute(insert).await?;
        tx.reroute(&workflows).await?;
        tx.commit().await?;
        self.notify_others(Notice::Fleet);
        Ok(Registration {
            definitions,
            revision_id,
        })
    }

    /// Refreshes a host's row, and adds up the runs that have ended. `None` means that the row is
    /// gone, and the host must register again.
    pub async fn report(
        &self,
        id: Uuid,
        stats: &HostStats,
        is_stopping: bool,
        served: &[ServedVersion<'_>],
    ) -> Result<Option<Fleet>> {
        let limits: Vec<_> = served.iter().map(|it| it.max_concurrent_runs).collect();
        let pointers: Vec<_> = served.iter().map(|it| to_text(it.label_pointers)).collect();
        let report = sql_file!("host_report")
            .bind("host", id)
            .bind("stats", to_text(stats))
            .bind("is_stopping", is_stopping)
            .bind("limits", limits)
            .bind("label_pointers", pointers);
        self.optional(report).await
    }

    pub async fn report_stages(&self, host: Uuid, report: &StageReport) -> Result<()> {
        let ended: Vec<_> = report.ended.iter().collect();
        let add = sql_file!("stage_tally_add")
            .bind("host", host)
            .bind("slow", to_text(&report.slow))
            .table("ended", &ended, |table| {
                table
                    .column("workflow", |(name, _)| name.workflow.as_str())
                    .column("stage", |(name, _)| name.stage.as_str())
                    .column("succeeded", |(_, it)| it.succeeded as i32)
                    .column("failed", |(_, it)| it.failed as i32)
                    .column("failed_at_first", |(_, it)| it.failed_at_first as i32)
                    .column("longest_seconds", |(_, it)| it.longest_seconds)
                    .column("failed_run", |(_, it)| it.failed_run)
            });
        self.execute(add).await
    }

    /// Moves unowned routes to what live hosts offer, and forgets hosts and tallies that are long
    /// past.
    pub async fn tidy_fleet(&self, workflows: &[String]) -> Result<()> {
        let tidy = sql_file!("workflow_reroute_if_unowned", after "host_forget_past");
        self.execute(tidy.bind("workflows", workflows)).await
    }
}

impl Session {
    async fn register_definition(
        &mut self,
        host: &Identity,
        version: &ServedVersion<'_>,
    ) -> Result<DefinitionId> {
        let ServedVersion {
            pair, structure, ..
        } = version;
        let first = structure.first_group();
        let first_branches = if first.parallel {
            first.stages.len()
        } else {
            0
        };
        let register = sql_file!("definition_register")
            .bind("workflow", &pair.workflow)
            .bind("version", &pair.version)
            .bind("hash", version.structure_hash)
            .bind("structure", to_text(structure))
            .bind("first_branches", first_branches as i32)
            .bind(
                "output_position",
                structure.output_group().stages.start as i32,
            )
            .bind("max_concurrent_runs", version.max_concurrent_runs)
            .bind("label_pointers", to_text(version.label_pointers))
            .bind("engine", structure.engine());
        let (id, owner): (Option<DefinitionId>, Option<String>) = self.one(register).await?;
        if let Some(pool) = owner
            && !host.may_serve_owned()
        {
            let workflow = pair.workflow.clone();
            return Err(Conflict::ServedByPool { workflow, pool }.into());
        }
        id.ok_or_else(|| pair.label_taken())
    }

    pub(super) async fn reroute(&mut self, workflows: &[String]) -> Result<()> {
        self.execute(sql_file!("workflow_reroute_if_unowned").bind("workflows", workflows))
            .await
    }
}
