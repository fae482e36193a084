//! Reads a page of events, bounded in bytes over all the claimed workflows together.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use sqlx::FromRow;

use super::{Hold, OutboxClaim};
use crate::Result;
use crate::model::{Event, EventContext, EventLine, Json, RunId};
use crate::store::Store;

/// Bytes of new events in a page, and again of held ones. On their way to the sink they take a
/// few times that.
const PAGE_BYTES: usize = 4 << 20;

/// A page of events, each run's in order.
#[derive(Debug, Default)]
pub(crate) struct OutboxPage {
    /// The outbox rows that it came from.
    pub(super) rows: Vec<RowKey>,
    /// The holds that are due, whose events are among `events`.
    pub retried: Vec<Hold>,
    pub events: Vec<Event>,
    /// New events of runs that are held, which must queue behind the earlier ones.
    pub(super) blocked: Vec<Event>,
    /// Whether it may have left new events behind.
    pub is_full: bool,
}

impl OutboxPage {
    pub fn row_count(&self) -> usize {
        self.rows.len()
    }
}

#[derive(Debug, FromRow)]
pub(super) struct RowKey {
    pub workflow: String,
    pub id: i64,
}

#[derive(FromRow)]
struct OutboxRow {
    #[sqlx(flatten)]
    key: RowKey,
    bytes: i32,
    run_ids: Vec<RunId>,
    /// For each run, the number of its last event.
    sequences: Vec<i32>,
    /// For each run, its events, a line each.
    events: Vec<String>,
    /// The [`EventContext`] of each run that has one, by its id.
    contexts: Option<Json>,
    held: Vec<RunId>,
}

#[derive(FromRow)]
struct DueHold {
    #[sqlx(flatten)]
    hold: Hold,
    context: Option<Json>,
    sequences: Vec<i32>,
    events: Vec<String>,
}

impl Store {
    /// Reads up to about `size` events of each claimed workflow. The claim's own snapshot would be
    /// too early for this.
    pub async fn read_outbox(
        &self,
        claim: &OutboxClaim,
        size: usize,
        with_retries: bool,
    ) -> Result<OutboxPage> {
        let mut page = self.read_new_events(&claim.workflows, size).await?;
        if with_retries && claim.next_retry.is_some() {
            self.add_held_events(&mut page, &claim.workflows, size)
                .await?;
        }
        Ok(page)
    }

    async fn read_new_events(&self, workflows: &[String], size: usize) -> Result<OutboxPage> {
        let most_rows = size.div_ceil(4);
        let share = PAGE_BYTES.div_ceil(workflows.len());
        let read = sql_file!("outbox_read_page")
            .bind("workflows", workflows)
            .bind("rows", most_rows as i64)
            .bind("events", size as i64)
            .bind("share", share as i64)
            .bind("bytes", PAGE_BYTES as i64);
        let mut page = OutboxPage::default();
        let mut bytes = 0;
        for row in self.all::<OutboxRow>(read).await? {
            let held: HashSet<_> = row.held.into_iter().collect();
            let mut contexts: HashMap<RunId, EventContext> = match row.contexts {
                Some(contexts) => contexts.decode()?,
                None => HashMap::new(),
            };
            let runs = row.run_ids.into_iter().zip(row.sequences);
            for ((run_id, last), lines) in runs.zip(&row.events) {
                let events = if held.contains(&run_id) {
                    &mut page.blocked
                } else {
                    &mut page.events
                };
                let context = contexts.remove(&run_id).map(Arc::new);
                let lines: Vec<_> = lines.split('\n').collect();
                let numbered = (last + 1 - lines.len() as i32..).zip(lines);
                self.parse_events(run_id, numbered, context, events).await?;
            }
            bytes += row.bytes as usize;
            page.rows.push(row.key);
        }
        let events = page.events.len() + page.blocked.len();
        page.is_full = events >= size || page.rows.len() >= most_rows || bytes >= share;
        Ok(page)
    }

    async fn add_held_events(
        &self,
        page: &mut OutboxPage,
        workflows: &[String],
        size: usize,
    ) -> Result<()> {
        let read = sql_file!("event_hold_read_due")
            .bind("workflows", workflows)
            .bind("runs", size.div_ceil(8 * workflows.len()) as i64)
            .bind("bytes", PAGE_BYTES as i64);
        for due in self.all::<DueHold>(read).await? {
            let context = due
                .context
                .map(|context| context.decode())
                .transpose()?
                .map(Arc::new);
            let numbered = due
                .sequences
                .into_iter()
                .zip(due.events.iter().map(String::as_str));
            self.parse_events(due.hold.run_id, numbered, context, &mut page.events)
                .await?;
            page.retried.push(due.hold);
        }
        Ok(())
    }

    /// Adds a run's events to `events`, from their numbers and lines.
    async fn parse_events(
        &self,
        run_id: RunId,
        lines: impl Iterator<Item = (i32, &str)>,
        context: Option<Arc<EventContext>>,
        events: &mut Vec<Event>,
    ) -> Result<()> {
        for (sequence, line) in lines {
            let damaged = || {
                sqlx::Error::Decode(format!("event {sequence} of run {run_id} is damaged").into())
            };
            let line = EventLine::parse(line).ok_or_else(damaged)?;
            let definition = match events.last().map(Event::definition) {
                Some(same) if same.id == line.definition_id => same.clone(),
                _ => self.definition(line.definition_id).await?,
            };
            events.push(Event::new(
                run_id,
                sequence,
                &line,
                definition,
                context.clone(),
            ));
        }
        Ok(())
    }
}
