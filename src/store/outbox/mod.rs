//! The outbox: claiming a workflow's events, reading a page of them, and settling what became of
//! it.

mod backlog;
mod page;

use std::collections::HashSet;
use std::time::Duration;

use sqlx::FromRow;
use uuid::Uuid;

pub use self::backlog::EventFilter;
use self::page::OutboxPage;
use super::{Session, Store};
use crate::Result;
use crate::model::{Event, RunId, Timestamp};

/// A host that asks for events to deliver.
pub(crate) struct Claimant<'a> {
    pub host_id: Uuid,
    pub workflows: &'a [String],
    /// The fingerprint of its sink.
    pub sink: &'a str,
    /// Whether it wants failed events that are due, beside new ones.
    pub takes_retries: bool,
}

/// The right to flush some workflows, and what else the attempt to get it showed.
#[derive(Debug, FromRow)]
pub(crate) struct OutboxClaim {
    pub token: i64,
    pub workflows: Vec<String>,
    /// Another host is flushing a workflow that has events.
    pub is_contended: bool,
    /// When the next failed event is due again, or a pause ends.
    pub next_retry: Option<Timestamp>,
}

/// Why a run's events are held.
#[derive(Clone, Debug, FromRow)]
pub(crate) struct Hold {
    pub run_id: RunId,
    pub workflow: String,
    pub failures: i32,
    pub first_failed_at: Option<Timestamp>,
    /// `None` makes the first held event a dead letter.
    pub retry_at: Option<Timestamp>,
    pub last_error: Option<String>,
    pub oldest_at: Timestamp,
}

/// What is left of a page after its delivery.
pub(crate) struct Settlement<'a> {
    pub undelivered: &'a [&'a Event],
    pub holds: &'a [Hold],
    /// The fingerprint of a sink that asked for a pause, and for how long.
    pub pause: Option<(&'a str, Duration)>,
}

impl Store {
    /// Claims those of the host's workflows that have its sink and events to deliver.
    pub async fn claim_outbox(&self, host: &Claimant<'_>, lease: Duration) -> Result<OutboxClaim> {
        let claim = sql_file!("outbox_claim_if_free")
            .bind("workflows", host.workflows)
            .bind("sink", host.sink)
            .bind("host", host.host_id)
            .bind("takes_retries", host.takes_retries)
            .bind("token", rand::random::<i64>())
            .bind("lease_seconds", lease.as_secs_f64());
        self.one(claim).await
    }

    /// Says whether all of `claim` still stood.
    pub async fn renew_outbox_claim(&self, claim: &OutboxClaim, lease: Duration) -> Result<bool> {
        let renew = sql_file!("outbox_renew_if_claimed")
            .bind("workflows", &claim.workflows)
            .bind("token", claim.token)
            .bind("lease_seconds", lease.as_secs_f64());
        let (stood,) = self.one(renew).await?;
        Ok(stood)
    }

    /// Ends `claim`. The page's undelivered and blocked events wait under holds, and the rest are
    /// gone for good. Says whether the claim still stood: if not, nothing is written and its next
    /// holder delivers the page again.
    pub async fn settle_outbox(
        &self,
        claim: &OutboxClaim,
        page: &OutboxPage,
        left: &Settlement<'_>,
    ) -> Result<bool> {
        let settle = sql_file!("outbox_settle_if_claimed")
            .bind("workflows", &claim.workflows)
            .bind("token", claim.token)
            .table("page", &page.rows, |table| {
                table
                    .column("workflow", |row| row.workflow.as_str())
                    .column("id", |row| row.id)
            });
        if left.undelivered.is_empty() && page.blocked.is_empty() && page.retried.is_empty() {
            let (stood,) = self.one(settle).await?;
            return Ok(stood);
        }

        let mut tx = self.transaction().await?;
        let (stood,): (bool,) = tx.one(settle).await?;
        if !stood {
            return Ok(false);
        }
        let retried: HashSet<_> = page.retried.iter().map(|hold| hold.run_id).collect();
        tx.forget_delivered(page, &retried, left.undelivered)
            .await?;
        let mut not_yet_held = left.undelivered.to_vec();
        not_yet_held.retain(|event| !retried.contains(&event.run_id()));
        not_yet_held.extend(&page.blocked);
        tx.hold_events(&not_yet_held).await?;
        tx.update_holds(left.holds, retried).await?;
        if let Some((sink, pause)) = left.pause {
            let pause = sql_file!("outbox_pause")
                .bind("workflows", &claim.workflows)
                .bind("sink", sink)
                .bind("seconds", pause.as_secs_f64());
            tx.execute(pause).await?;
        }
        tx.commit().await?;
        Ok(true)
    }
}

impl Session {
    /// Deletes the held events of `page` that got through.
    async fn forget_delivered(
        &mut self,
        page: &OutboxPage,
        retried: &HashSet<RunId>,
        undelivered: &[&Event],
    ) -> Result<()> {
        let key = |event: &Event| (event.run_id(), event.sequence() as i32);
        let undelivered: HashSet<_> = undelivered.iter().map(|event| key(event)).collect();
        let mut delivered: Vec<_> = page.events.iter().map(key).collect();
        delivered.retain(|event| retried.contains(&event.0) && !undelivered.contains(event));
        let forget = sql!(
            "DELETE FROM held_event e USING $delivered sent
             WHERE e.run_id = ANY (ARRAY[sent.run_id]) AND e.sequence = sent.sequence"
        );
        let forget = forget.table("delivered", &delivered, |table| {
            table
                .column("run_id", |(run_id, _)| *run_id)
                .column("sequence", |(_, sequence)| *sequence)
        });
        self.execute(forget).await
    }

    async fn hold_events(&mut self, events: &[&Event]) -> Result<()> {
        let keep = sql_file!("event_hold_keep").table("kept", events, |table| {
            table
                .column("run_id", |event| event.run_id())
                .column("sequence", |event| event.sequence() as i32)
                .column("event", |event| event.line())
                .column("workflow", |event| event.workflow())
        });
        self.execute(keep).await
    }

    async fn update_holds(&mut self, holds: &[Hold], retried: HashSet<RunId>) -> Result<()> {
        let update = sql_file!("event_hold_update")
            .bind("retried", Vec::from_iter(retried))
            .table("holds", holds, |table| {
                table
                    .column("run_id", |hold| hold.run_id)
                    .column("failures", |hold| hold.failures)
                    .column("first_failed_at", |hold| hold.first_failed_at)
                    .column("retry_at", |hold| hold.retry_at)
                    .column("last_error", |hold| hold.last_error.as_deref())
                    .column("oldest_at", |hold| hold.oldest_at)
            });
        self.execute(update).await
    }
}
