//! The queues as a host sees them: peeking, claiming, renewing and waking.

use std::ops::Range;

use serde::Deserialize;
use sqlx::FromRow;
use sqlx::postgres::PgRow;
use uuid::Uuid;

use super::job_row::{self, Columns};
use super::{Store, statement::Statement};
use crate::Result;
use crate::model::job::{ClaimKey, Job, JobState};
use crate::model::report::LeaseTerms;
use crate::model::{
    Json, Known, Payload, Queue, RevisionId, RunFacts, StepRecord, Timestamp, limits,
};

/// About the most that one claim brings of inputs, and again of steps.
const CLAIM_BYTES: usize = 8 << 20;

/// What a host asks to take. Its revision's row decides how much of that it gets.
#[derive(Clone, Debug)]
pub(crate) struct Scope {
    pub host_id: Uuid,
    pub queues: Vec<Queue>,
    pub revision_id: Option<RevisionId>,
}

impl Statement {
    /// Binds what `queue_list_allowed.sql` needs.
    pub(super) fn within(self, scope: &Scope) -> Self {
        self.bind("asked_queues", &scope.queues)
            .bind("revision", scope.revision_id)
            .bind("gate_queue", scope.revision_id.map(Queue::Gate))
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
    /// Those of its workflows that limit their concurrent runs.
    #[sqlx(json)]
    pub limits: Vec<RunLimit>,
    /// The queues of those.
    pub limited_queues: Vec<Queue>,
    /// The workflows with runs that are held back.
    pub holding: Vec<String>,
    /// The limited workflows with runs that are neither admitted nor held back, since the limit
    /// came later.
    pub with_unadmitted: Vec<String>,
    pub has_events: bool,
    pub has_child_news: bool,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub(crate) struct RunLimit {
    pub workflow: String,
    pub runs: i32,
}

/// What a host asks a claim for.
pub(crate) struct ClaimRequest<'a> {
    pub state: JobState,
    /// One for each job that it wants.
    pub tokens: Range<i64>,
    pub terms: LeaseTerms,
    /// In these, only the jobs of admitted runs are taken.
    pub limited_queues: &'a [Queue],
}

/// A job that a host has just claimed, with what it needs of the run.
#[derive(Debug)]
pub(crate) struct Claimed {
    pub job: Job,
    now: Timestamp,
    pub run: RunFacts,
    pub input_checked: bool,
    pub config: Option<Json>,
    pub traceparent: Option<String>,
    /// The run's latest value, unless that is large.
    pub latest: Option<Known>,
    /// The recorded steps of its stage and of those after it, unless they are many, large or
    /// failed.
    pub steps: Option<Vec<StepRecord>>,
}

impl FromRow<'_, PgRow> for Claimed {
    fn from_row(row: &PgRow) -> sqlx::Result<Self> {
        let mut columns = Columns::starting_at(row, job_row::WIDTH);
        Ok(Self {
            job: Job::from_row(row)?,
            now: columns.next()?,
            run: RunFacts {
                created_at: columns.next()?,
                idempotency_key: columns.next()?,
            },
            input_checked: columns.next()?,
            config: columns.next()?,
            traceparent: columns.next()?,
            latest: read_latest(&mut columns)?,
            steps: read_steps(&mut columns)?,
        })
    }
}

fn read_latest(columns: &mut Columns<'_>) -> sqlx::Result<Option<Known>> {
    let position: i32 = columns.next()?;
    let Some(Payload::Inline(value)) = columns.next()? else {
        return Ok(None);
    };
    Ok(Some(match usize::try_from(position) {
        Ok(position) => Known::StageOutput {
            position,
            output: value,
        },
        Err(_) => Known::RunInput(value),
    }))
}

fn read_steps(columns: &mut Columns<'_>) -> sqlx::Result<Option<Vec<StepRecord>>> {
    let rows: Option<Vec<_>> = columns.next()?;
    let record = |(position, name, kind, started_at, deadline, finished_at, result)| StepRecord {
        position,
        name,
        kind,
        started_at,
        deadline,
        finished_at,
        result,
        error: None,
        failures: 0,
        retry_at: None,
    };
    Ok(rows.map(|rows| rows.into_iter().map(record).collect()))
}

/// A claim that still holds.
#[derive(FromRow)]
pub(crate) struct Renewal {
    pub token: i64,
    /// False for one in mid-write.
    pub is_renewed: bool,
}

impl Store {
    /// One read that tells an idle host whether to do anything.
    pub async fn peek(
        &self,
        scope: &Scope,
        workflows: &[String],
        sink: Option<&str>,
    ) -> Result<Peek> {
        let peek = sql_file!("queue_peek", after "queue_list_allowed")
            .within(scope)
            .bind("host", scope.host_id)
            .bind("workflows", workflows)
            .bind("sink", sink);
        let peek: Peek = self.one(peek).await?;
        self.set_clock(peek.now);
        Ok(peek)
    }

    /// Claims as many of the jobs that are asked for as there are.
    pub async fn claim(&self, scope: &Scope, request: ClaimRequest<'_>) -> Result<Vec<Claimed>> {
        let wanted = request.tokens.end - request.tokens.start;
        let bytes_each = limits::INLINE_BYTES.min(CLAIM_BYTES / wanted as usize);
        let claim = sql_file!("job_claim", after "queue_list_allowed")
            .within(scope)
            .bind("host", scope.host_id)
            .bind("state", request.state)
            .bind("limited_queues", request.limited_queues)
            .bind("first_token", request.tokens.start)
            .bind("wanted", wanted)
            .bind("lease_seconds", request.terms.lease.as_secs_f64())
            .bind(
                "cap_seconds",
                request.terms.cap.map(|cap| cap.as_secs_f64()),
            )
            .bind("bytes_each", bytes_each as i32);
        let claimed: Vec<Claimed> = self.all(claim).await?;
        if let Some(last) = claimed.last() {
            self.set_clock(last.now);
        }
        Ok(claimed)
    }

    /// Renews leases, and returns those of `claims` that still hold.
    pub async fn renew(&self, claims: &[ClaimKey], terms: LeaseTerms) -> Result<Vec<Renewal>> {
        let renew = sql_file!("job_renew_if_held")
            .bind("lease_seconds", terms.lease.as_secs_f64())
            .table("claims", claims, |table| {
                table
                    .column("run_id", |claim| claim.run_id)
                    .column("branch", |claim| claim.branch)
                    .column("token", |claim| claim.token)
            });
        self.all(renew).await
    }

    /// Frees the jobs that this host holds under any of `tokens`.
    pub async fn hand_back(&self, scope: &Scope, tokens: &[Range<i64>]) -> Result<()> {
        let free = sql_file!("job_hand_back_if_held")
            .bind("queues", &scope.queues)
            .bind("gate_queue", scope.revision_id.map(Queue::Gate))
            .bind("host", scope.host_id)
            .bind("suspect_losses", Job::SUSPECT_LOSSES)
            .table("tokens", tokens, |table| {
                table
                    .column("first", |range| range.start)
                    .column("past", |range| range.end)
            });
        self.execute(free).await
    }

    /// Turns a page of due timers into jobs, and says how many.
    pub async fn wake_due(&self, scope: &Scope, page: u32) -> Result<usize> {
        let wake = sql_file!("job_wake_if_due", after "queue_list_allowed")
            .within(scope)
            .bind("page", i64::from(page));
        Ok(self.all::<()>(wake).await?.len())
    }
}
