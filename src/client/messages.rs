//! Sending messages to runs.

use serde::Serialize;

use super::{Client, MessageInfo, NewRun};
use crate::model::{Json, RunId, check_name, limits};
use crate::store::{Session, messages::NewMessage};
use crate::{Error, Result};

/// A message for a run, which a stage takes with [`receive`](crate::Context::receive).
///
/// ```no_run
/// # async fn example(client: hostpool::Client) -> hostpool::Result<()> {
/// use hostpool::{Message, NewRun};
///
/// let conversation = NewRun::new("agent", ()).idempotency_key("ticket-7");
/// let message = Message::new("chat", "Where is my order?").idempotency_key("mail-31");
/// client.send_or_create(conversation, message).await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Message {
    channel: String,
    payload: Result<Json, String>,
    idempotency_key: Option<String>,
}

impl Message {
    /// A message on `channel`.
    pub fn new(channel: impl Into<String>, payload: impl Serialize) -> Self {
        Self {
            channel: channel.into(),
            payload: Json::encode(&payload).map_err(|error| format!("the payload: {error}")),
            idempotency_key: None,
        }
    }

    /// Makes a repeat of the call send nothing more to the same run.
    pub fn idempotency_key(mut self, key: impl Into<String>) -> Self {
        self.idempotency_key = Some(key.into());
        self
    }

    fn checked(&self) -> Result<NewMessage<'_>, String> {
        check_name("a channel's name", &self.channel)?;
        let key = self.idempotency_key.as_deref();
        if key.is_some_and(|key| !(1..=limits::KEY_BYTES).contains(&key.len())) {
            return Err(format!(
                "an idempotency key is 1 to {} bytes long",
                limits::KEY_BYTES
            ));
        }
        Ok(NewMessage {
            channel: &self.channel,
            idempotency_key: key,
            payload: self.payload.as_ref()?,
        })
    }
}

/// A message that was accepted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "cli", derive(utoipa::ToSchema))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Sent {
    /// The run that has it.
    pub run_id: RunId,
    /// Its place among that run's messages, from 1.
    pub number: i32,
    /// False if its idempotency key already had a message, which this is.
    pub is_new: bool,
}

impl Client {
    /// Sends a message to an open run. It is kept until a stage receives it.
    pub async fn send(&self, run_id: RunId, message: Message) -> Result<Sent> {
        let message = message.checked().map_err(Error::invalid_input)?;
        self.send_in(self.store.transaction().await?, run_id, &message)
            .await
    }

    /// Sends a message to the run that has the workflow and the idempotency key of `run`. If there
    /// is none, `run` is created with the message already there. Otherwise its input is not used.
    pub async fn send_or_create(&self, run: NewRun, message: Message) -> Result<Sent> {
        let message = message.checked().map_err(Error::invalid_input)?;
        let Some(key) = run.request.idempotency_key.as_deref() else {
            return Err(Error::invalid_input(
                "a run that is created by a message needs an idempotency key, by which the next finds it",
            ));
        };
        run.request.check_limits()?;
        loop {
            if let Some(run_id) = self.store.run_with_key(&run.request.workflow, key).await? {
                return self
                    .send_in(self.store.transaction().await?, run_id, &message)
                    .await;
            }
            // In one transaction, so that no stage of the run can look before the message is there.
            match self.begin_with_run(run.clone()).await {
                Ok((tx, created)) => return self.send_in(tx, created.run_id, &message).await,
                // Another sender has just created the run, with another input.
                Err(Error::IdempotencyConflict(_)) => {}
                Err(error) => return Err(error),
            }
        }
    }

    /// Up to `limit` of a run's messages, from the one after the number `after` (0 for the first).
    pub async fn messages(
        &self,
        run_id: RunId,
        after: i32,
        limit: usize,
    ) -> Result<Vec<MessageInfo>> {
        let messages = self.store.messages(run_id, after, limit).await?;
        if messages.is_empty() {
            self.status(run_id).await?;
        }
        Ok(messages)
    }

    async fn send_in(&self, tx: Session, run_id: RunId, message: &NewMessage<'_>) -> Result<Sent> {
        let (number, is_new) = self.store.send(tx, run_id, message).await?;
        Ok(Sent {
            run_id,
            number,
            is_new,
        })
    }
}
