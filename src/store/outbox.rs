//! The outbox: claiming a workflow's events, reading a page of them, and settling what became of it.

use std::collections::HashSet;
use std::time::Duration;

use sqlx::{FromRow, query};
use uuid::Uuid;

use super::{Notice, Store};
use crate::Result;
use crate::model::{DeadLetter, Event, EventBacklog, RunId, Timestamp};

/// The right to flush some workflows, and what else the attempt to get it showed.
#[derive(Debug, FromRow)]
pub(crate) struct OutboxClaim {
    pub token: i64,
    pub workflows: Vec<String>,
    /// Another host is flushing a workflow that has events.
    pub contended: bool,
    /// When the next failed event is due again.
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

/// A page of events, each run's in order.
#[derive(Debug, Default)]
pub(crate) struct OutboxPage {
    /// The outbox rows that it came from.
    rows: Vec<(String, i64)>,
    /// The holds that are due, whose events are among `events`.
    pub retried: Vec<Hold>,
    pub events: Vec<Event>,
    /// New events of runs that are held, which must queue behind the earlier ones.
    pub blocked: Vec<Event>,
}

impl OutboxPage {
    pub fn row_count(&self) -> usize {
        self.rows.len()
    }
}

#[derive(FromRow)]
struct OutboxRow {
    workflow: String,
    id: i64,
    run_ids: Vec<RunId>,
    sequences: Vec<i32>,
    events: Vec<String>,
    held: Vec<RunId>,
}

#[derive(FromRow)]
struct DueHold {
    #[sqlx(flatten)]
    hold: Hold,
    sequences: Vec<i32>,
    events: Vec<String>,
}

/// Which dead letters a command is about.
#[derive(Clone, Debug, Default)]
pub struct EventFilter {
    /// Only those of this workflow.
    pub workflow: Option<String>,
    /// Only that of this run.
    pub run_id: Option<RunId>,
}

impl Store {
    /// Claims those of `workflows` that have this sink and events to deliver.
    pub async fn claim_outbox(
        &self,
        host_id: Uuid,
        workflows: &[String],
        sink: &str,
        lease: Duration,
    ) -> Result<OutboxClaim> {
        let claim = query(include_str!("sql/outbox_claim_if_free.sql"))
            .bind(workflows)
            .bind(sink)
            .bind(host_id);
        self.one(claim.bind(rand::random::<i64>()).bind(lease.as_secs_f64()))
            .await
    }

    /// Reads about `size` events of each claimed workflow. A claim's own snapshot would be too early for this.
    pub async fn read_outbox(&self, claim: &OutboxClaim, size: usize) -> Result<OutboxPage> {
        let mut page = OutboxPage::default();
        let read = query(include_str!("sql/outbox_read_page.sql"))
            .bind(&claim.workflows)
            .bind(size as i64);
        for row in self.all::<OutboxRow>(read).await? {
            let held: HashSet<_> = row.held.into_iter().collect();
            for ((run_id, last), lines) in
                row.run_ids.into_iter().zip(row.sequences).zip(&row.events)
            {
                let first = last - lines.bytes().filter(|byte| *byte == b'\n').count() as i32;
                let events = if held.contains(&run_id) {
                    &mut page.blocked
                } else {
                    &mut page.events
                };
                self.parse_events(run_id, (first..).zip(lines.split('\n')), events)
                    .await?;
            }
            page.rows.push((row.workflow, row.id));
        }
        if claim.next_retry.is_some() {
            let read = query(include_str!("sql/event_hold_read_due.sql"))
                .bind(&claim.workflows)
                .bind(size.div_ceil(8) as i64);
            for DueHold {
                hold,
                sequences,
                events,
            } in self.all(read).await?
            {
                self.parse_events(
                    hold.run_id,
                    sequences.into_iter().zip(events.iter().map(String::as_str)),
                    &mut page.events,
                )
                .await?;
                page.retried.push(hold);
            }
        }
        Ok(page)
    }

    async fn parse_events<'a>(
        &self,
        run_id: RunId,
        lines: impl IntoIterator<Item = (i32, &'a str)>,
        into: &mut Vec<Event>,
    ) -> Result<()> {
        for (sequence, line) in lines {
            let damaged = || {
                sqlx::Error::Decode(format!("event {sequence} of run {run_id} is damaged").into())
            };
            let definition = self
                .definition(Event::definition_in(line).ok_or_else(damaged)?)
                .await?;
            into.push(Event::from_line(run_id, sequence, line, definition).ok_or_else(damaged)?);
        }
        Ok(())
    }

    /// Ends `claim`. Of the page, all but `undelivered` and the blocked events are gone for good; those wait under `holds`.
    /// Says whether the claim still stood: if not, nothing is written and its next holder delivers the page again.
    pub async fn settle_outbox(
        &self,
        claim: &OutboxClaim,
        page: &OutboxPage,
        undelivered: &[&Event],
        holds: &[Hold],
    ) -> Result<bool> {
        let settle = query(include_str!("sql/outbox_settle_if_claimed.sql"))
            .bind(&claim.workflows)
            .bind(claim.token);
        let settle = bind_columns!(settle, &page.rows, |(workflow, id)| workflow.as_str(), *id);
        if undelivered.is_empty() && page.blocked.is_empty() && page.retried.is_empty() {
            return Ok(self.one::<(bool,)>(settle).await?.0);
        }
        let mut tx = self.transaction().await?;
        if !tx.one::<(bool,)>(settle).await?.0 {
            return Ok(false);
        }
        let retried: HashSet<_> = page.retried.iter().map(|hold| hold.run_id).collect();
        let forget = query(
            "DELETE FROM held_event e USING unnest($1, $2) AS sent(run_id, sequence)
             WHERE e.run_id = ANY (ARRAY[sent.run_id]) AND e.sequence = sent.sequence",
        );
        let taken: Vec<_> = page
            .events
            .iter()
            .filter(|event| retried.contains(&event.run_id()))
            .collect();
        tx.execute(bind_columns!(
            forget,
            taken,
            |event| event.run_id().0,
            event.sequence() as i32
        ))
        .await?;
        let kept: Vec<_> = undelivered.iter().copied().chain(&page.blocked).collect();
        let keep = query(include_str!("sql/event_hold_keep.sql"));
        tx.execute(bind_columns!(
            keep,
            kept,
            |event| event.run_id().0,
            event.sequence() as i32,
            event.line(),
            event.workflow()
        ))
        .await?;
        let update = bind_columns!(
            query(include_str!("sql/event_hold_update.sql")).bind(Vec::from_iter(retried)),
            holds,
            |hold| hold.run_id.0,
            hold.failures,
            hold.first_failed_at,
            hold.retry_at,
            hold.last_error.as_deref(),
            hold.oldest_at,
        );
        tx.execute(update).await?;
        tx.commit().await.map(|()| true)
    }

    /// Gives dead letters a new retry budget, or with `discard` drops them and lets the events behind them go on.
    pub async fn release_dead_letters(&self, filter: &EventFilter, discard: bool) -> Result<u64> {
        let release = query(include_str!("sql/event_hold_release_if_dead.sql"))
            .bind(&filter.workflow)
            .bind(filter.run_id)
            .bind(discard);
        let (released,): (i64,) = self.one(release).await?;
        self.notify(Notice::Resync);
        Ok(released as u64)
    }

    /// Drops every undelivered event of `workflow`, and says how many.
    pub async fn discard_all_events(&self, workflow: &str) -> Result<u64> {
        let discard = query(
            r#"WITH fresh AS (DELETE FROM outbox WHERE workflow = $1 COLLATE "C" RETURNING size),
                    holds AS (DELETE FROM event_hold WHERE workflow = $1 RETURNING run_id),
                    held AS (DELETE FROM held_event WHERE run_id = ANY (ARRAY(SELECT run_id FROM holds)) RETURNING true)
               SELECT (SELECT coalesce(sum(size), 0) FROM fresh) + (SELECT count(*) FROM held)"#,
        );
        Ok(self.one::<(i64,)>(discard.bind(workflow)).await?.0 as u64)
    }
}

impl Store {
    pub async fn event_backlogs(&self) -> Result<Vec<EventBacklog>> {
        self.all(query(include_str!("sql/outbox_list_backlogs.sql")))
            .await
    }

    pub async fn dead_letters(
        &self,
        filter: &EventFilter,
        limit: usize,
    ) -> Result<Vec<DeadLetter>> {
        let list = query(
            "SELECT run_id, workflow, failures, first_failed_at, last_error, sequence, split_part(event, ' ', 1) AS event,
                    (SELECT count(*) - 1 FROM held_event WHERE run_id = h.run_id) AS held_behind
             FROM (SELECT * FROM event_hold WHERE retry_at IS NULL AND ($1::text IS NULL OR workflow = $1) AND ($2::uuid IS NULL OR run_id = $2)
                   ORDER BY run_id LIMIT $3) h,
                  LATERAL (SELECT sequence, event FROM held_event WHERE run_id = h.run_id ORDER BY sequence LIMIT 1) first",
        );
        self.all(
            list.bind(&filter.workflow)
                .bind(filter.run_id)
                .bind(limit as i64),
        )
        .await
    }
}
