//! One pool's task: observe, plan, apply, report, and wait for something to change.

use std::collections::BTreeMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use chrono::Utc;
use futures::FutureExt;

use super::apply::{AppliedChildren, Applier};
use super::cluster::ReconcileError;
use super::crd::{ConditionReason, Explanation, PoolSpec, PoolStatus, Reference, RolloutRequest};
use super::database::{Connection, Reading};
use super::observe::neighbours::Neighbours;
use super::observe::references::{self, Resolved};
use super::observe::secrets::KnownSecrets;
use super::plan::{self, DatabaseState, Observation, Plan, PoolPresence, Revision, ScalingHistory};
use super::report::{self, Reporter};
use super::resources::Owner;
use super::status::{self, Gauges};
use super::tasks::{Inbox, WatchedPool};
use super::term::Term;
use crate::DatabaseConfig;
use crate::model::Backoff;

/// How often references are read while one is missing, or the database refuses the one that was
/// read.
const RETRY_REFERENCES: Duration = Duration::from_secs(3);
/// The longest wait between passes, for a pool with no database to pace it.
const IDLE_WAIT: Duration = Duration::from_secs(3);
/// So many passes in a row must fail before the status says so: a lone conflict is routine.
const FAILURES_TO_REPORT: u32 = 5;
const BACKOFF: Backoff = Backoff::doubling(Duration::from_millis(200), Duration::from_secs(10));

pub(crate) struct Reconciler {
    term: Arc<Term>,
    owner: Owner,
    inbox: Arc<Inbox>,
    references: Option<References>,
    connection: Option<Connection>,
    neighbours: Neighbours,
    known_secrets: KnownSecrets,
    scaling_history: ScalingHistory,
    written: AppliedChildren,
    reporter: Reporter,
}

struct References {
    resolved: Arc<Resolved>,
    generation: Option<i64>,
    /// What each revision referred to.
    of_revisions: BTreeMap<String, Vec<Reference>>,
    read_at: Instant,
}

/// What a pass applies, and what it then reports.
struct Planned {
    plan: Plan,
    status: PoolStatus,
    gauges: Gauges,
}

impl Reconciler {
    pub fn new(term: Arc<Term>, owner: Owner, inbox: Arc<Inbox>) -> Self {
        Self {
            term,
            owner,
            inbox,
            references: None,
            connection: None,
            neighbours: Neighbours::default(),
            known_secrets: KnownSecrets::default(),
            scaling_history: ScalingHistory::default(),
            written: AppliedChildren::default(),
            reporter: Reporter::default(),
        }
    }

    pub async fn run(mut self) {
        let mut failures = 0;
        loop {
            let pool = self.inbox.pool.lock().clone();
            // Boxed, so that an idle pool does not hold the memory of a pass.
            let outcome = AssertUnwindSafe(Box::pin(self.pass(&pool)))
                .catch_unwind()
                .await
                .unwrap_or(Err(ReconcileError::Panic));
            let Err(error) = outcome else {
                failures = 0;
                self.wait().await;
                continue;
            };
            failures += 1;
            self.term.metrics.errors.inc();
            tracing::warn!(failures, "cannot reconcile: {error}");
            if failures >= FAILURES_TO_REPORT {
                // The cause is logged already, and may well keep this from being written too.
                let _ =
                    Box::pin(self.stall(&pool, ConditionReason::ReconcileFailed.because(error)))
                        .await;
            }
            tokio::time::sleep(BACKOFF.after(failures)).await;
        }
    }

    async fn wait(&mut self) {
        let next_reading = async {
            match &mut self.connection {
                Some(connection) => connection.changed().await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            () = self.inbox.wake.notified() => {}
            () = next_reading => {}
            () = tokio::time::sleep(IDLE_WAIT) => {}
        }
    }

    async fn pass(&mut self, pool: &WatchedPool) -> Result<(), ReconcileError> {
        let spec = match &pool.spec {
            Ok(spec) => spec,
            Err(cause) => {
                return self
                    .stall(pool, ConditionReason::InvalidSpec.because(cause))
                    .await;
            }
        };
        let records = self.term.children.records.of(&self.owner);
        if let Some(record) = records.iter().find(|record| record.summary.is_none()) {
            // Without it, nothing could be said of who needs that revision.
            let message = format!(
                "WorkflowHostRevision {} cannot be read: \
         repair it, or delete it if no run needs it",
                self.owner.child_name(&record.revision)
            );
            return self
                .stall(pool, ConditionReason::ReconcileFailed.because(message))
                .await;
        }

        let resolved = self.read_references(pool, spec).await?;
        let reading = match &mut self.connection {
            Some(connection) => {
                let mut revisions = self.term.children.revisions(&self.owner);
                revisions.retain(|revision| !revision.state.is_inherited(&self.owner.uid));
                Some(connection.read(&self.owner, spec, &revisions).await)
            }
            None => None,
        };
        if let Some(snapshot) = reading.as_ref().and_then(|it| it.database().snapshot()) {
            let is_watched = |pool: &str| self.term.pools.contains(pool);
            self.neighbours
                .refresh(&self.term.cluster, &self.owner, snapshot, is_watched)
                .await?;
        }
        let revisions = self.revisions(&resolved, reading.as_ref());
        let Planned {
            plan,
            status,
            gauges,
        } = self.plan(pool, spec, &resolved, &revisions, reading.as_ref());
        self.apply(spec, &resolved, &revisions, &plan).await?;
        report::clear_requests(&self.term, &pool.metadata).await?;
        self.term.metrics.record(&self.owner, &status, &gauges);
        self.reporter
            .report(&self.term, &pool.metadata, &pool.status, status)
            .await
    }

    /// Reads the pool's Secrets and ConfigMaps, unless the last reading will do.
    async fn read_references(
        &mut self,
        pool: &WatchedPool,
        spec: &PoolSpec,
    ) -> Result<Arc<Resolved>, ReconcileError> {
        let revisions = self.term.children.revisions(&self.owner);
        if self.inbox.workflows_changed.swap(false, Ordering::Relaxed) {
            self.references = None;
        }
        if let Some(last) = &self.references
            && self.is_fresh(last, pool, &revisions)
        {
            return Ok(last.resolved.clone());
        }
        let resolve = references::resolve(
            &self.term.cluster,
            &self.owner,
            spec,
            &revisions,
            &mut self.known_secrets,
        );
        let resolved = Arc::new(Box::pin(resolve).await?);
        let address = self.address(&resolved);
        if self.connection.as_ref().map(Connection::address) != address {
            self.connection = address.map(|address| self.term.databases.connect(address));
        }
        self.references = Some(References {
            resolved: resolved.clone(),
            generation: pool.metadata.generation,
            of_revisions: references_of(&revisions),
            read_at: Instant::now(),
        });
        Ok(resolved)
    }

    fn is_fresh(&self, last: &References, pool: &WatchedPool, revisions: &[Revision]) -> bool {
        let lacks_reference = last
            .resolved
            .wanted
            .as_ref()
            .is_err_and(|problem| problem.reason != ConditionReason::InvalidSpec);
        let mut interval = self.term.secret_poll_interval;
        if lacks_reference || self.connection.as_ref().is_some_and(Connection::is_failing) {
            interval = interval.min(RETRY_REFERENCES);
        }

        last.generation == pool.metadata.generation
            && last.of_revisions == references_of(revisions)
            && last.read_at.elapsed() < interval
    }

    /// The spec's address first. From then on it and the current revision's take turns, for as long
    /// as they fail.
    fn address<'a>(&self, resolved: &'a Resolved) -> Option<&'a DatabaseConfig> {
        let specified = resolved.database.as_ref().ok()?;
        let is_tried = self
            .references
            .as_ref()
            .is_some_and(|last| last.resolved.database.as_ref() == Ok(specified));
        let (Some(last), Some(fallback)) = (&self.connection, &resolved.fallback) else {
            return Some(specified);
        };
        let uses_fallback = if last.address() == specified {
            last.is_failing()
        } else {
            !last.is_failing()
        };
        Some(if is_tried && uses_fallback {
            fallback
        } else {
            specified
        })
    }

    /// The revisions as they are now, with what their references led to.
    fn revisions(&self, resolved: &Resolved, reading: Option<&Reading>) -> Vec<Revision> {
        let mut revisions = self.term.children.revisions(&self.owner);
        let wanted = resolved.wanted.as_ref().ok();
        let database = reading.and_then(|reading| reading.database().installation());
        revisions.retain(|revision| {
            !revision.state.is_inherited(&self.owner.uid)
                || plan::takes_up(revision, wanted, database)
        });
        for revision in &mut revisions {
            if let Some(secrets) = resolved.secrets.get(&revision.name) {
                revision.secrets = secrets.clone();
            }
            for trouble in revision
                .pods
                .iter_mut()
                .filter_map(|pod| pod.trouble.as_mut())
            {
                *trouble = resolved.redact(trouble);
            }
        }
        revisions
    }

    fn plan(
        &mut self,
        pool: &WatchedPool,
        spec: &PoolSpec,
        resolved: &Resolved,
        revisions: &[Revision],
        reading: Option<&Reading>,
    ) -> Planned {
        let seen = Observation {
            now: Utc::now(),
            pool: &self.owner.key(),
            uid: &self.owner.uid,
            generation: pool.metadata.generation.unwrap_or(0),
            spec,
            status: self.reporter.present(&pool.metadata, &pool.status),
            requests: &pool
                .metadata
                .annotations
                .as_ref()
                .map(RolloutRequest::all_in)
                .unwrap_or_default(),
            wanted: resolved.wanted.clone(),
            revisions,
            database: match (&resolved.database, reading) {
                (Err(problem), _) => DatabaseState::Unknown(problem.clone()),
                (Ok(_), reading) => reading
                    .expect("a pool with an address has a connection")
                    .database(),
            },
            migration: reading.and_then(|reading| reading.migration.clone()),
            rollout_results: reading.and_then(|reading| reading.rollout_results.clone()),
            stage_results: reading.and_then(|reading| reading.stage_results.as_ref()),
            retention_due: reading.is_some_and(|reading| reading.retention_due),
            exits: &self.term.children.exits(&self.owner),
            presence_of: &|pool| {
                if self.term.pools.contains(pool) {
                    PoolPresence::Exists
                } else {
                    self.neighbours.presence_of(pool)
                }
            },
        };
        let findings = plan::assess(&seen, &mut self.scaling_history);
        let status = status::describe(&findings);
        Planned {
            plan: plan::plan(&findings),
            status,
            gauges: status::gauges(&findings),
        }
    }

    async fn apply(
        &mut self,
        spec: &PoolSpec,
        resolved: &Resolved,
        revisions: &[Revision],
        plan: &Plan,
    ) -> Result<(), ReconcileError> {
        if plan.migrate
            && let Some(connection) = &self.connection
        {
            connection.start_migration();
        }
        let mut applier = Applier {
            term: &self.term,
            owner: &self.owner,
            written: &mut self.written,
            spec,
        };
        applier.records(revisions, plan).await?;
        if let Some(connection) = &mut self.connection {
            applier.fleet_changes(connection, plan).await?;
        }
        // These do not wait for each other: a new revision may be the cure for whatever fails.
        let mut outcome = applier.children(revisions, plan).await;
        if let Some(connection) = &mut self.connection {
            outcome = outcome.and(applier.housekeeping(connection, plan).await);
        }
        if plan.introduce
            && let Ok(name) = &resolved.wanted
            && let Some(record) = &resolved.new_record
        {
            outcome = outcome.and(applier.introduce(name, record).await);
        }
        outcome
    }

    async fn stall(
        &mut self,
        pool: &WatchedPool,
        problem: Explanation,
    ) -> Result<(), ReconcileError> {
        let present = self.reporter.present(&pool.metadata, &pool.status);
        let status = status::stalled(
            present,
            problem,
            pool.metadata.generation.unwrap_or(0),
            Utc::now(),
        );
        self.term
            .metrics
            .record(&self.owner, &status, &Default::default());
        self.reporter
            .report(&self.term, &pool.metadata, &pool.status, status)
            .await
    }
}

fn references_of(revisions: &[Revision]) -> BTreeMap<String, Vec<Reference>> {
    revisions
        .iter()
        .map(|revision| (revision.name.clone(), revision.references()))
        .collect()
}

impl Drop for Reconciler {
    fn drop(&mut self) {
        self.term.metrics.forget(&self.owner);
    }
}
