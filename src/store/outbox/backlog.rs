//! What the sink has not taken: listing it, releasing dead letters, and giving up on a sink.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::model::{DeadLetter, EventBacklog, RunId};
use crate::store::statement::Statement;
use crate::store::{Notice, Store};
use crate::{Error, Result};

/// How long to wait for transactions that may still store an event. A producer's own may be long.
const WRITER_PATIENCE: Duration = Duration::from_secs(5);

/// Which dead letters a command is about. The default is all of them.
///
/// ```
/// # use hostpool::client::{DeadLetter, EventFilter};
/// # async fn example(client: hostpool::Client) -> hostpool::Result<()> {
/// let invoices = EventFilter::default().workflow("invoice");
/// for letter in client.dead_letters(&invoices, 100).await? {
///     client.discard_dead_letters(&EventFilter::from(&letter)).await?;
/// }
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct EventFilter {
    /// Only those of this workflow.
    pub workflow: Option<String>,
    /// Only that of this run.
    pub run_id: Option<RunId>,
    /// Only if it has this place among its run's events.
    pub sequence: Option<i32>,
}

impl EventFilter {
    /// Only those of this workflow.
    #[must_use]
    pub fn workflow(mut self, workflow: impl Into<String>) -> Self {
        self.workflow = Some(workflow.into());
        self
    }

    /// Only that of this run, whichever of its events that is by then.
    #[must_use]
    pub fn run(mut self, run_id: RunId) -> Self {
        self.run_id = Some(run_id);
        self
    }

    /// Only this event. Once it is no dead letter, nothing matches.
    #[must_use]
    pub fn event(mut self, run_id: RunId, sequence: i32) -> Self {
        self.sequence = Some(sequence);
        self.run(run_id)
    }

    fn bind_to(&self, statement: Statement) -> Result<Statement> {
        if self.sequence.is_some() && self.run_id.is_none() {
            return Err(Error::invalid_input(
                "a sequence names an event only together with its run: give runId too",
            ));
        }
        Ok(statement
            .bind("workflow", &self.workflow)
            .bind("run", self.run_id)
            .bind("sequence", self.sequence))
    }
}

impl From<&DeadLetter> for EventFilter {
    fn from(letter: &DeadLetter) -> Self {
        Self::default().event(letter.run_id, letter.sequence)
    }
}

impl Store {
    pub async fn event_backlogs(&self) -> Result<Vec<EventBacklog>> {
        self.all(sql_file!("outbox_list_backlogs", after "outbox_sinks"))
            .await
    }

    /// Those of `workflows` with events that no host will deliver.
    pub async fn find_stranded(&self, workflows: &[String]) -> Result<Vec<String>> {
        let find = sql_file!("outbox_list_stranded", after "outbox_sinks");
        let (stranded,) = self.one(find.bind("workflows", workflows)).await?;
        Ok(stranded)
    }

    pub async fn dead_letters(
        &self,
        filter: &EventFilter,
        limit: usize,
    ) -> Result<Vec<DeadLetter>> {
        let list = filter.bind_to(sql_file!("event_hold_list_dead"))?;
        self.all(list.bind("limit", limit as i64)).await
    }

    pub async fn has_dead_letters(&self, workflows: &[String]) -> Result<bool> {
        let find = sql!(
            "SELECT EXISTS (
               SELECT FROM event_hold WHERE workflow = ANY ($workflows) AND retry_at IS NULL)"
        );
        let (found,) = self.one(find.bind("workflows", workflows)).await?;
        Ok(found)
    }

    /// Gives dead letters a new retry budget, or with `discard` drops them and lets the events
    /// behind them go on.
    pub async fn release_dead_letters(&self, filter: &EventFilter, discard: bool) -> Result<u64> {
        let release = filter.bind_to(sql_file!("event_hold_release_if_dead"))?;
        let (released,): (i64,) = self.one(release.bind("discard", discard)).await?;
        self.notify(Notice::Resync);
        Ok(released as u64)
    }

    /// Drops every undelivered event of `workflow`, and says how many.
    pub async fn discard_all_events(&self, workflow: &str) -> Result<u64> {
        let mut tx = self.transaction().await?.patient();
        // A flush that is under way would otherwise put back what its sink does not take.
        let revoke = sql!(
            "UPDATE outbox_claim SET token = CASE WHEN host_id IS NULL THEN token END
             WHERE workflow = $workflow"
        );
        tx.execute(revoke.bind("workflow", workflow)).await?;
        let discard = sql_file!("outbox_discard_all").bind("workflow", workflow);
        let (discarded,): (i64,) = tx.one(discard).await?;
        tx.commit().await?;
        Ok(discarded as u64)
    }

    /// Stores no more events of `workflow`, drops those that wait, and says how many.
    pub async fn disable_events(&self, workflow: &str) -> Result<u64> {
        let disable = sql_file!("outbox_disable_if_abandoned", after "outbox_sinks");
        let (is_disabled, owner): (bool, Option<String>) =
            self.one(disable.bind("workflow", workflow)).await?;
        if !is_disabled {
            return Err(Error::unsuccessful(match owner {
                Some(pool) => format!(
                    "the event sink of {workflow} is set by the pool {pool}: \
                     remove eventSink from its spec first"
                ),
                None => format!(
                    "a live host still has the event sink of {workflow}: \
                     restart it without --event-sink first"
                ),
            }));
        }
        self.wait_for_outbox_writers().await?;
        self.discard_all_events(workflow).await
    }

    /// Waits for the transactions that began too early to see that a sink is gone.
    async fn wait_for_outbox_writers(&self) -> Result<()> {
        let deadline = Instant::now() + WRITER_PATIENCE;
        let mut among: Option<Vec<String>> = None;
        loop {
            let list = sql_file!("outbox_list_writers").bind("among", &among);
            let (writers,): (Vec<String>,) = self.one(list).await?;
            if writers.is_empty() || Instant::now() >= deadline {
                return Ok(());
            }
            among = Some(writers);
            sleep(Duration::from_millis(20)).await;
        }
    }
}
