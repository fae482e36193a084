//! Sending messages to a run, and taking them in order.
//!
//! As with a signal, a sender has the run's lock, which a wait takes before its last look.

use super::{Session, Store, payloads::Measured};
use crate::model::job::ClaimKey;
use crate::model::{Json, MessageInfo, RunId, RunStatus, Timestamp, limits};
use crate::{Conflict, Error, Result};

pub(crate) struct NewMessage<'a> {
    pub channel: &'a str,
    pub idempotency_key: Option<&'a str>,
    pub payload: &'a Json,
}

/// What a step asks for.
#[derive(Clone, Copy)]
pub(crate) struct Receiver<'a> {
    pub claim: ClaimKey,
    pub channel: &'a str,
    /// As `stage/step`.
    pub name: &'a str,
    pub deadline: Option<Timestamp>,
}

#[derive(sqlx::FromRow)]
pub(crate) struct NextMessage {
    pub number: i32,
    #[sqlx(flatten)]
    pub payload: Measured,
}

#[derive(sqlx::FromRow)]
struct Earlier {
    /// The message that has the same key, and whether it is the same in all else.
    repeated: Option<i32>,
    is_same: Option<bool>,
    last: i32,
    ended_as: Option<RunStatus>,
}

impl Store {
    /// Keeps a message, wakes what awaits it, and commits `tx`. Returns its number, and whether it is
    /// new.
    pub async fn send(
        &self,
        mut tx: Session,
        run_id: RunId,
        message: &NewMessage<'_>,
    ) -> Result<(i32, bool)> {
        let mut runs = tx.lock_runs(vec![run_id]).await?;
        tx.read_all_branches(&mut runs).await?;
        let read = sql_file!("message_read_earlier")
            .bind("run", run_id)
            .bind("key", message.idempotency_key)
            .bind("channel", message.channel)
            .bind(
                "payload",
                message.idempotency_key.map(|_| message.payload.as_str()),
            );
        let earlier: Earlier = tx.one(read).await?;

        let answer = match (earlier.repeated, runs.get_mut(&run_id), earlier.ended_as) {
            // A sender that retries gets the same answer, even if its message has since ended the run.
            (Some(number), ..) if earlier.is_same == Some(true) => Ok((number, false)),
            (Some(number), ..) => Err(Error::IdempotencyConflict(
                format!("message {number} of run {run_id} has that idempotency key, and another channel or payload").into(),
            )),
            (None, None, None) => Err(run_id.not_found()),
            (None, None, Some(status)) => Err(Conflict::RunFinished { run_id, status }.into()),
            (None, Some(run), _) => {
                // Returning rolls back the run too, if it was created for this message.
                run.definition.check_receives().map_err(Error::invalid_input)?;
                let number = earlier.last + 1;
                run.message(message.channel, number, message.payload);
                let keep = sql!(
                    "INSERT INTO message (run_id, number, sent_at, channel, idempotency_key, payload)
                     VALUES ($run, $number, $now, $channel, $key, $payload)"
                )
                .bind("run", run_id)
                .bind("number", number)
                .bind("now", run.now)
                .bind("channel", message.channel)
                .bind("key", message.idempotency_key)
                .bind("payload", message.payload.as_str());
                tx.execute(keep).await?;
                self.finish(tx, runs, None).await?;
                return Ok((number, true));
            }
        };
        tx.commit().await?;
        answer
    }

    /// The message that `receiver` has already taken, or else the next that came by its deadline. The
    /// payload is read if it has at most `bytes`.
    pub async fn next_message(
        &self,
        receiver: Receiver<'_>,
        bytes: usize,
    ) -> Result<Option<NextMessage>> {
        let read = sql_file!("message_read_next")
            .bind("run", receiver.claim.run_id)
            .bind("channel", receiver.channel)
            .bind("receiver", receiver.name)
            .bind("deadline", receiver.deadline)
            .bind("bytes", bytes as i64);
        self.optional(read).await
    }

    /// Gives a message to `receiver`, or drops it if it does not fit. Says no if another step has
    /// taken it, or the claim has ended.
    pub async fn take_message(
        &self,
        receiver: Receiver<'_>,
        number: i32,
        fits: bool,
    ) -> Result<bool> {
        let take = sql_file!("message_take_if_free")
            .bind("run", receiver.claim.run_id)
            .bind("branch", receiver.claim.branch)
            .bind("token", receiver.claim.token)
            .bind("number", number)
            .bind("receiver", receiver.name)
            .bind("fits", fits);
        Ok(self.optional::<()>(take).await?.is_some())
    }

    /// A page of a run's messages, oldest first.
    pub async fn messages(
        &self,
        run_id: RunId,
        after: i32,
        limit: usize,
    ) -> Result<Vec<MessageInfo>> {
        let read = sql_file!("message_read_page")
            .bind("run", run_id)
            .bind("after", after)
            .bind("limit", limit.min(i32::MAX as usize) as i64)
            .bind("bytes", limits::EVENT_VALUE_BYTES as i32);
        self.all(read).await
    }

    /// How many messages a run has been sent.
    #[cfg(feature = "cli")]
    pub async fn count_messages(&self, run_id: RunId) -> Result<i32> {
        let read = sql!("SELECT coalesce(max(number), 0) FROM message WHERE run_id = $run");
        let (count,) = self.one(read.bind("run", run_id)).await?;
        Ok(count)
    }

    /// The run of `workflow` that has this idempotency key.
    pub async fn run_with_key(&self, workflow: &str, key: &str) -> Result<Option<RunId>> {
        let find = sql!("SELECT id FROM run WHERE workflow = $workflow AND idempotency_key = $key");
        let found = self
            .optional(find.bind("workflow", workflow).bind("key", key))
            .await?;
        Ok(found.map(|(id,)| id))
    }
}
