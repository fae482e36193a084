//! Steps that wait for a sender: for a signal, or for the next message on a channel.

use super::nudges::Listening;
use super::{OpenStep, claim_lost};
use crate::model::{Failure, Json, Level};
use crate::store::messages::Receiver;
use crate::{StageError, StageResult};

/// Says why a payload is of no use to the stage.
pub(crate) type Accepts<'a> = &'a (dyn Fn(&Json) -> Result<(), String> + Sync);

impl OpenStep {
    /// Waits for the signal of its name.
    pub async fn signal(self, accepts: Accepts<'_>) -> StageResult<Json> {
        let execution = self.execution.clone();
        let mut nudges = execution.listen();
        self.note_if_new();
        loop {
            let is_last_look = self.is_last_look().await;
            if let Some(payload) = self.acceptable_signal(accepts).await? {
                self.end_as_any_replay_would().await;
                return Ok(payload);
            }
            self.park_or_time_out(is_last_look, &mut nudges).await?;
        }
    }

    /// Waits for the next message on `channel`, and takes it.
    pub async fn receive(self, channel: &str, accepts: Accepts<'_>) -> StageResult<Json> {
        let execution = self.execution.clone();
        let mut nudges = execution.listen();
        let name = format!("{}/{}", execution.stage_id(), self.record.name);
        let receiver = Receiver {
            claim: execution.claim,
            channel,
            name: &name,
            deadline: self.record.deadline,
        };
        self.note_if_new();
        loop {
            let is_last_look = self.is_last_look().await;
            if let Some(payload) = execution
                .or_halt(self.take_message(receiver, accepts))
                .await
            {
                return self.finish(Ok(payload), None).await;
            }
            self.park_or_time_out(is_last_look, &mut nudges).await?;
        }
    }

    async fn park_or_time_out(
        &self,
        is_last_look: bool,
        nudges: &mut Listening<'_>,
    ) -> StageResult<()> {
        if is_last_look {
            return Err(self.fail(None).await);
        }
        self.park_until_nudged(nudges).await;
        Ok(())
    }

    /// Whether the deadline has passed. If so senders see it, and none who came before it is still
    /// at work.
    async fn is_last_look(&self) -> bool {
        let execution = &self.execution;
        if !self.record.is_overdue(execution.store().now()) {
            return false;
        }
        if self.is_new {
            execution.commit_step(self.record.clone()).await;
        }
        self.record.is_overdue(execution.outwait_senders().await)
    }

    /// The signal's payload, if it has come. One that does not fit is dropped, so that another can
    /// be sent.
    async fn acceptable_signal(&self, accepts: Accepts<'_>) -> StageResult<Option<Json>> {
        let (execution, name) = (&self.execution, &self.record.name);
        let read = execution.read_signal(name, self.record.deadline);
        let Some(payload) = execution.or_halt(read).await else {
            return Ok(None);
        };
        let Err(why) = accepts(&payload) else {
            return Ok(Some(payload));
        };
        let wrong = format!("the payload of signal {name} does not fit: {why}");
        let delete = || {
            execution
                .store()
                .drop_signal(execution.claim, name, &payload)
        };
        if !execution.or_halt(execution.persist(delete)).await {
            self.win_races().await;
            return Err(StageError::permanent(wrong).code(Failure::INVALID_INPUT));
        }
        self.log_drop(&wrong);
        Ok(None)
    }

    /// The first message that fits. Those before it are dropped.
    async fn take_message(
        &self,
        receiver: Receiver<'_>,
        accepts: Accepts<'_>,
    ) -> StageResult<Option<Json>> {
        let execution = &self.execution;
        let mut refused = None;
        while let Some((number, payload)) = execution.read_message(receiver).await? {
            // No other step has taken it, so the fence was what refused.
            if refused == Some(number) {
                return Err(claim_lost());
            }
            let verdict = accepts(&payload);
            if verdict.is_ok() {
                // First, since a step that loses must leave the message to another.
                self.win_races().await;
            }
            let take = || {
                execution
                    .store()
                    .take_message(receiver, number, verdict.is_ok())
            };
            match (execution.persist(take).await?, verdict) {
                (false, _) => refused = Some(number),
                (true, Ok(())) => return Ok(Some(payload)),
                (true, Err(why)) => {
                    let channel = receiver.channel;
                    self.log_drop(&format!(
                        "message {number} on {channel} does not fit: {why}"
                    ));
                }
            }
        }
        Ok(None)
    }

    fn log_drop(&self, wrong: &str) {
        let line = format!("{wrong}; it is dropped, and the wait goes on");
        self.execution.log(Level::Warn, line, true);
    }
}
