//! The queue as a host sees it: peeking, claiming, renewing, waking and admitting.

use std::ops::Range;

use sqlx::postgres::PgRow;
use sqlx::{FromRow, Row, query};
use uuid::Uuid;

use super::{Store, connection::Query};
use crate::Result;
use crate::model::job::{Job, JobState, LeaseTerms, Queue, StepRecord};
use crate::model::{DefinitionId, Json, Payload, RunId, Timestamp, limits};

/// What a host asks to take. Its revision's row decides how much of that it gets.
#[derive(Clone, Debug)]
pub(crate) struct Scope {
    pub host_id: Uuid,
    pub definitions: Vec<DefinitionId>,
    pub revision_id: Option<i32>,
}

/// A statement that starts from the `queues` that a [`Scope`] may take from.
macro_rules! in_scope {
    ($scope:expr, $($sql:expr),+) => {
        $scope.bind(query(concat!(include_str!("sql/queue_list_allowed.sql"), $($sql),+)))
    };
}

impl Scope {
    fn bind<'q>(&self, query: Query<'q>) -> Query<'q> {
        query.bind(&self.definitions).bind(self.revision_id)
    }
}

/// What waits for a host.
#[derive(Debug, FromRow)]
pub(crate) struct Peek {
    now: Timestamp,
    /// The queues that it may take from.
    pub queues: Vec<Queue>,
    /// The highest priority among ready jobs.
    pub top_priority: Option<i16>,
    pub has_suspects: bool,
    pub next_timer: Option<Timestamp>,
    /// The workflows with runs that wait to be admitted.
    pub holding: Vec<String>,
    pub has_events: bool,
}

/// A job that a host has just claimed, with what it needs of the run.
#[derive(Debug)]
pub(crate) struct Claimed {
    pub job: Job,
    pub run_created_at: Timestamp,
    pub input_checked: bool,
    pub config: Option<Json>,
    pub traceparent: Option<String>,
    /// The run's input in its first group, else the output of the last stage before the group; unless that is large.
    pub previous: Option<Payload>,
    /// The recorded steps of its stage and of those after it; unless they are many or large.
    pub steps: Option<Vec<StepRecord>>,
    now: Timestamp,
}

impl FromRow<'_, PgRow> for Claimed {
    fn from_row(row: &PgRow) -> sqlx::Result<Self> {
        let first = row.len() - 6;
        let steps: Option<Vec<_>> = row.try_get_unchecked(first + 5)?;
        let record =
            |(position, name, kind, started_at, deadline, finished_at, result)| StepRecord {
                position,
                name,
                kind,
                started_at,
                deadline,
                finished_at,
                result,
            };
        Ok(Self {
            job: Job::from_row(row)?,
            run_created_at: row.try_get_unchecked(first)?,
            input_checked: row.try_get_unchecked(first + 1)?,
            config: row.try_get_unchecked(first + 2)?,
            traceparent: row.try_get_unchecked(first + 3)?,
            previous: row.try_get_unchecked(first + 4)?,
            steps: steps.map(|steps| steps.into_iter().map(record).collect()),
            now: row.try_get_unchecked(first - 1)?,
        })
    }
}

/// Names one claim for as long as it lasts, from stage to stage.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ClaimKey {
    pub run_id: RunId,
    pub branch: i32,
    pub token: i64,
}

impl Store {
    /// One read that tells an idle host whether to do anything.
    pub async fn peek(
        &self,
        scope: &Scope,
        workflows: &[String],
        sink: Option<&str>,
    ) -> Result<Peek> {
        let peek = in_scope!(
            scope,
            include_str!("sql/queue_peek.sql"),
            ", ",
            now_column!()
        );
        let peek: Peek = self
            .one(peek.bind(scope.host_id).bind(workflows).bind(sink))
            .await?;
        self.set_clock(peek.now);
        Ok(peek)
    }

    /// Claims a job in `state` for each of `tokens`, as far as there are any.
    pub async fn claim(
        &self,
        scope: &Scope,
        state: JobState,
        tokens: Range<i64>,
        terms: LeaseTerms,
    ) -> Result<Vec<Claimed>> {
        let claim = in_scope!(
            scope,
            include_str!("sql/job_claim.sql"),
            "SELECT ",
            job_columns!(),
            ", ",
            now_column!(),
            include_str!("sql/job_claim_details.sql")
        )
        .bind(scope.host_id)
        .bind(state)
        .bind(tokens.start)
        .bind(tokens.end - tokens.start)
        .bind(terms.lease.as_secs_f64())
        .bind(terms.cap.map(|cap| cap.as_secs_f64()))
        .bind(limits::INLINE_BYTES as i32);
        let claimed: Vec<Claimed> = self.all(claim).await?;
        if let Some(last) = claimed.last() {
            self.set_clock(last.now);
        }
        Ok(claimed)
    }

    /// Renews leases. Returns the tokens that still hold, each with whether it was renewed: one in mid-write is not.
    pub async fn heartbeat(
        &self,
        claims: &[ClaimKey],
        terms: LeaseTerms,
    ) -> Result<Vec<(i64, bool)>> {
        let renew =
            query(include_str!("sql/job_renew_if_held.sql")).bind(terms.lease.as_secs_f64());
        self.all(bind_columns!(
            renew,
            claims,
            |claim| claim.run_id.0,
            claim.branch,
            claim.token
        ))
        .await
    }

    /// Frees jobs that this host holds without knowing it, because the answer to a claim or a write never came.
    pub async fn hand_back(&self, scope: &Scope, tokens: &[Range<i64>]) -> Result<usize> {
        let free = query(include_str!("sql/job_hand_back_if_held.sql"));
        let free = scope
            .bind(free)
            .bind(scope.host_id)
            .bind(Job::SUSPECT_LOSSES);
        Ok(self
            .all::<()>(bind_columns!(free, tokens, |range| range.start, range.end))
            .await?
            .len())
    }

    /// Turns a page of due timers into jobs, and says how many.
    pub async fn wake_due(&self, scope: &Scope, page: u32) -> Result<usize> {
        let wake = in_scope!(scope, include_str!("sql/job_wake_if_due.sql")).bind(i64::from(page));
        Ok(self.all::<()>(wake).await?.len())
    }

    /// Admits a page of the held-back runs of `workflow`, as far as its limit allows, and says how many.
    pub async fn admit(&self, scope: &Scope, workflow: &str, page: u32) -> Result<usize> {
        let mut tx = self.transaction().await?;
        // Taken first, so that the count sees every admission before this one.
        tx.execute(
            query("SELECT pg_advisory_xact_lock('workflow'::regclass::oid::int, hashtext($1))")
                .bind(workflow),
        )
        .await?;
        let admit = in_scope!(scope, include_str!("sql/run_admit_within_limit.sql"))
            .bind(workflow)
            .bind(i64::from(page));
        let admitted = tx.all::<()>(admit).await?.len();
        tx.commit().await?;
        Ok(admitted)
    }

    /// The jobs past a deadline of their claim, and the runs that nothing has been able to move for `stuck_after`.
    pub async fn find_overdue(
        &self,
        scope: &Scope,
        stuck_after: std::time::Duration,
    ) -> Result<Vec<(RunId, i32, bool)>> {
        self.all(
            in_scope!(scope, include_str!("sql/job_list_overdue.sql"))
                .bind(stuck_after.as_secs_f64()),
        )
        .await
    }

    /// Clears the dead rows at the head of the queues, which every claim would otherwise walk past.
    /// Autovacuum comes at most once a minute, too seldom for a busy fleet.
    pub async fn vacuum_queues(&self) -> Result<()> {
        let schema = self.schema();
        self.script(format!(
            "VACUUM (SKIP_LOCKED, INDEX_CLEANUP ON, TRUNCATE false, PARALLEL 0) \"{schema}\".job, \"{schema}\".outbox"
        ))
        .await
    }

    /// What slows claims: the dead rows of `job`, and the age in seconds of the oldest transaction, which keeps them there.
    pub async fn queue_drag(&self) -> Result<(i64, i64)> {
        let read =
            "SELECT pg_stat_get_dead_tuples('job'::regclass), coalesce(extract(epoch FROM now() - min(xact_start)), 0)::bigint
                    FROM pg_stat_activity WHERE datname = current_database() AND backend_type = 'client backend'";
        self.one(query(read)).await
    }

    pub async fn run_input(&self, run_id: RunId) -> Result<Json> {
        let found = self
            .optional(query("SELECT input FROM run WHERE id = $1").bind(run_id))
            .await?;
        found
            .map(|(input,)| input)
            .ok_or_else(|| run_id.not_found())
    }

    /// The outputs of the completed stages at `positions`, in order.
    pub async fn stage_outputs(
        &self,
        run_id: RunId,
        positions: Range<usize>,
    ) -> Result<Vec<Payload>> {
        let read = query(
            "SELECT output FROM stage WHERE run_id = $1 AND position >= $2 AND position < $3 AND output IS NOT NULL ORDER BY position",
        );
        let outputs = self
            .all(
                read.bind(run_id)
                    .bind(positions.start as i32)
                    .bind(positions.end as i32),
            )
            .await?;
        Ok(outputs.into_iter().map(|(output,)| output).collect())
    }

    pub async fn step_records(&self, run_id: RunId, position: i32) -> Result<Vec<StepRecord>> {
        let read = "SELECT position, name, kind, started_at, deadline, finished_at, result FROM step WHERE run_id = $1 AND position = $2";
        self.all(query(read).bind(run_id).bind(position)).await
    }

    pub async fn signal_payload(&self, run_id: RunId, name: &str) -> Result<Option<Json>> {
        let read = query("SELECT payload FROM signal WHERE run_id = $1 AND name = $2")
            .bind(run_id)
            .bind(name);
        Ok(self.optional(read).await?.map(|(payload,)| payload))
    }
}
