//! One pool's task: observe, plan, apply, report, and wait for something to change.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use chrono::Utc;
use futures::FutureExt;

use super::apply::{Applier, Written};
use super::cluster::Error;
use super::controller::{Inbox, Pool};
use super::crd::{PoolSpec, Problem, Reason, Request};
use super::observe::database::{Connection, Reading};
use super::observe::references::{self, Resolved};
use super::plan::{self, Database, Memory, Observation, Plan, Revision};
use super::report::{self, Reporter};
use super::resources::Owner;
use super::{Context, status};
use crate::DatabaseConfig;

/// How often references are read while one is missing, or the database refuses the one that was read.
const RETRY_REFERENCES: Duration = Duration::from_secs(3);
/// The longest wait between passes, for a pool with no database to pace it.
const IDLE_WAIT: Duration = Duration::from_secs(3);
/// So many passes in a row must fail before the status says so: a lone conflict is routine.
const FAILURES_TO_REPORT: u32 = 5;
const FIRST_BACKOFF: Duration = Duration::from_millis(100);
const LONGEST_BACKOFF: Duration = Duration::from_secs(10);

pub(crate) struct Reconciler {
    context: Arc<Context>,
    owner: Owner,
    inbox: Arc<Inbox>,
    references: Option<References>,
    connection: Option<Connection>,
    memory: Memory,
    written: Written,
    reporter: Reporter,
}

struct References {
    resolved: Resolved,
    generation: Option<i64>,
    read_at: Instant,
}

impl Reconciler {
    pub fn new(context: Arc<Context>, owner: Owner, inbox: Arc<Inbox>) -> Self {
        let (memory, written, reporter) = Default::default();
        Self {
            context,
            owner,
            inbox,
            references: None,
            connection: None,
            memory,
            written,
            reporter,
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
                .unwrap_or(Err(Error::Panic));
            let Err(error) = outcome else {
                failures = 0;
                self.wait().await;
                continue;
            };
            failures += 1;
            self.context.metrics.errors.inc();
            tracing::warn!(failures, "cannot reconcile: {error}");
            if failures >= FAILURES_TO_REPORT {
                // The cause is logged already, and may well keep this from being written too.
                let _ = Box::pin(self.stall(&pool, Reason::ReconcileFailed.because(error))).await;
            }
            tokio::time::sleep(
                FIRST_BACKOFF
                    .saturating_mul(1 << failures.min(16))
                    .min(LONGEST_BACKOFF),
            )
            .await;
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

    async fn pass(&mut self, pool: &Pool) -> Result<(), Error> {
        let spec = match &pool.spec {
            Ok(spec) => spec,
            Err(cause) => return self.stall(pool, Reason::InvalidSpec.because(cause)).await,
        };
        if let Some(record) = self
            .context
            .children
            .records
            .of(&self.owner)
            .iter()
            .find(|record| record.view.is_none())
        {
            // Without it, nothing could be said of who needs that revision.
            let name = self.owner.child_name(&record.revision);
            return self
                .stall(
                    pool,
                    Reason::ReconcileFailed.because(format!(
                        "WorkflowHostRevision {name} cannot be read: repair it, or delete it if no run needs it"
                    )),
                )
                .await;
        }

        self.read_references(pool, spec).await?;
        let reading = match &mut self.connection {
            Some(connection) => Some(
                connection
                    .read(
                        &self.owner,
                        spec,
                        &self.context.children.revisions(&self.owner),
                    )
                    .await,
            ),
            None => None,
        };
        let revisions = self.revisions();
        let plan = self.plan(pool, spec, &revisions, reading.as_ref());
        self.apply(spec, &revisions, &plan).await?;
        report::clear_requests(&self.context, &pool.metadata).await?;
        self.context
            .metrics
            .record(&self.owner, &plan.status, &plan.gauges);
        self.reporter
            .report(&self.context, &pool.metadata, &pool.status, plan.status)
            .await
    }

    async fn read_references(&mut self, pool: &Pool, spec: &PoolSpec) -> Result<(), Error> {
        let revisions = self.context.children.revisions(&self.owner);
        if self.inbox.workflows_changed.swap(false, Ordering::Relaxed) {
            self.references = None;
        }
        let is_fresh = self.references.as_ref().is_some_and(
            |References {
                 resolved,
                 generation,
                 read_at,
             }| {
                let is_waiting = resolved
                    .wanted
                    .as_ref()
                    .is_err_and(|problem| problem.reason != Reason::InvalidSpec)
                    || self.connection.as_ref().is_some_and(Connection::is_failing);
                let interval = self.context.secret_poll_interval;
                *generation == pool.metadata.generation
                    && resolved
                        .secrets
                        .keys()
                        .eq(revisions.iter().map(|revision| &revision.name))
                    && read_at.elapsed()
                        < if is_waiting {
                            interval.min(RETRY_REFERENCES)
                        } else {
                            interval
                        }
            },
        );
        if !is_fresh {
            let resolved = Box::pin(references::resolve(
                &self.context.cluster,
                &self.owner,
                spec,
                &revisions,
            ))
            .await?;
            let address = self.address(&resolved);
            if self.connection.as_ref().map(Connection::address) != address {
                self.connection = address.map(|address| self.context.databases.connect(address));
            }
            self.references = Some(References {
                resolved,
                generation: pool.metadata.generation,
                read_at: Instant::now(),
            });
        }
        Ok(())
    }

    /// The spec's address first. From then on it and the current revision's take turns, for as long as they fail.
    fn address<'a>(&self, resolved: &'a Resolved) -> Option<&'a DatabaseConfig> {
        let specified = resolved.database.as_ref().ok()?;
        let is_tried = self
            .references
            .as_ref()
            .is_some_and(|last| last.resolved.database.as_ref() == Ok(specified));
        match (&self.connection, &resolved.fallback) {
            (Some(last), Some(fallback))
                if is_tried && (last.address() == specified) == last.is_failing() =>
            {
                Some(fallback)
            }
            _ => Some(specified),
        }
    }

    fn resolved(&self) -> &Resolved {
        &self
            .references
            .as_ref()
            .expect("a pass reads them first")
            .resolved
    }

    /// The revisions as they are now, with what their references led to.
    fn revisions(&self) -> Vec<Revision> {
        let mut revisions = self.context.children.revisions(&self.owner);
        for revision in &mut revisions {
            if let Some(secrets) = self.resolved().secrets.get(&revision.name) {
                revision.secrets = secrets.clone();
            }
            for trouble in revision
                .pods
                .iter_mut()
                .filter_map(|pod| pod.trouble.as_mut())
            {
                *trouble = self.resolved().redact(trouble);
            }
        }
        revisions
    }

    fn plan(
        &mut self,
        pool: &Pool,
        spec: &PoolSpec,
        revisions: &[Revision],
        reading: Option<&Reading>,
    ) -> Plan {
        let resolved = &self
            .references
            .as_ref()
            .expect("a pass reads them first")
            .resolved;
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
                .map(Request::all_in)
                .unwrap_or_default(),
            wanted: resolved.wanted.clone(),
            revisions,
            database: match (&resolved.database, reading) {
                (Err(problem), _) => Database::Unknown(problem.clone()),
                (Ok(_), reading) => reading
                    .expect("a pool with an address has a connection")
                    .database(),
            },
            trial: reading.and_then(|reading| reading.trial.clone()),
            retention_due: reading.is_some_and(|reading| reading.retention_due),
            endings: &self.context.children.endings(&self.owner),
            pool_exists: &|key| self.context.pools.contains(key),
        };
        plan::plan(&seen, &mut self.memory)
    }

    async fn apply(
        &mut self,
        spec: &PoolSpec,
        revisions: &[Revision],
        plan: &Plan,
    ) -> Result<(), Error> {
        let resolved = &self
            .references
            .as_ref()
            .expect("a pass reads them first")
            .resolved;
        let mut applier = Applier {
            context: &self.context,
            owner: &self.owner,
            written: &mut self.written,
        };
        applier.records(revisions, plan).await?;
        if let Some(connection) = &mut self.connection {
            applier.directives(connection, plan).await?;
        }
        // These do not wait for each other: a new revision may be the cure for whatever fails.
        let mut outcome = applier.children(revisions, plan, &spec.rollout).await;
        if let Some(connection) = &mut self.connection {
            outcome = outcome.and(applier.chores(connection, plan).await);
        }
        if let (true, Ok(name), Some(record)) =
            (plan.introduce, &resolved.wanted, &resolved.new_record)
        {
            outcome = outcome.and(applier.introduce(name, record).await);
        }
        outcome
    }

    async fn stall(&mut self, pool: &Pool, problem: Problem) -> Result<(), Error> {
        let present = self.reporter.present(&pool.metadata, &pool.status);
        let status = status::stalled(
            present,
            problem,
            pool.metadata.generation.unwrap_or(0),
            Utc::now(),
        );
        self.context
            .metrics
            .record(&self.owner, &status, &Default::default());
        self.reporter
            .report(&self.context, &pool.metadata, &pool.status, status)
            .await
    }
}

impl Drop for Reconciler {
    fn drop(&mut self) {
        self.context.metrics.forget(&self.owner);
    }
}
