//! Reading and storing values that may be large, within the host's memory.

use std::io::{Read, Seek, Write};
use std::ops::Range;

use tokio::sync::Semaphore;

use super::{Execution, claim_lost};
use crate::memory::{Budget, Reservation};
use crate::model::{Failure, Input, Json, Payload, Timestamp, limits};
use crate::store::messages::Receiver;
use crate::store::payloads::Measured;
use crate::{StageError, StageResult};

/// The memory that a host's stages share for large values.
///
/// Inputs are held for as long as their stages run. All else is only passing through, and has a
/// budget of its own, so that a stage with an input never waits for one that waits for its end.
pub(crate) struct PayloadMemory {
    inputs: Budget,
    in_transit: Budget,
    /// Half of the slots may wait for room for their inputs, which leaves the rest to other work.
    input_waiters: Semaphore,
    /// So much fits once in every slot, and needs no turn.
    small: usize,
}

impl PayloadMemory {
    pub fn new(bytes: usize, slots: usize) -> Self {
        Self {
            inputs: Budget::new(bytes),
            in_transit: Budget::new(bytes),
            input_waiters: Semaphore::new(slots.div_ceil(2)),
            small: (bytes / 2 / slots).max(limits::INLINE_BYTES),
        }
    }

    pub(super) fn small(&self) -> usize {
        self.small
    }
}

/// A value that has been stored.
pub(crate) struct Stored {
    pub payload: Payload,
    /// The value itself, if it is small.
    pub value: Option<Json>,
}

/// A stage's input, of which only the size has been read if it is large.
pub(crate) enum UnreadInput {
    Small(Json),
    Large { bytes: usize },
}

impl Execution {
    fn memory(&self) -> &PayloadMemory {
        &self.services.memory
    }

    /// Reads the stage's input, or how large it is.
    pub async fn measure_input(&self) -> StageResult<UnreadInput> {
        let (run_id, small) = (self.claim.run_id, self.memory().small);
        let bytes = match self.definition.structure.input_of(self.position) {
            Input::Run => match self
                .persist(|| self.store().run_input(run_id, small))
                .await?
            {
                Measured {
                    value: Some(input), ..
                } => return Ok(UnreadInput::Small(input)),
                Measured { bytes, .. } => bytes,
            },
            Input::RunEnd => {
                self.persist(|| self.store().run_input(run_id, 0))
                    .await?
                    .bytes
            }
            Input::OutputOf(group) => {
                self.persist(|| {
                    self.store()
                        .stage_output_bytes(run_id, group.stages.clone())
                })
                .await?
            }
        };
        if bytes > limits::PAYLOAD_BYTES {
            let what = "the output of the parallel group before it";
            let too_large = limits::too_large(what, limits::PAYLOAD_BYTES);
            return Err(StageError::permanent(too_large).code(Failure::INVALID_INPUT));
        } else if bytes > small {
            return Ok(UnreadInput::Large { bytes });
        }
        self.read_input().await.map(UnreadInput::Small)
    }

    /// Waits until the host has memory for an input of `bytes`, which is kept until the execution
    /// is over. Says no at once if too many slots wait already.
    pub async fn make_room_for_input(&self, bytes: usize) -> bool {
        let Ok(_place_in_line) = self.memory().input_waiters.try_acquire() else {
            return false;
        };
        let room = self.memory().inputs.reserve(bytes).await;
        self.state.lock().input_room = Some(room);
        true
    }

    /// Reads the stage's input, which is small or has room.
    pub async fn read_input(&self) -> StageResult<Json> {
        let structure = &self.definition.structure;
        let group = match structure.input_of(self.position) {
            Input::Run => return self.read_whole_run_input().await,
            Input::RunEnd => return Box::pin(self.read_run_end()).await,
            Input::OutputOf(group) => group,
        };
        let mut outputs = vec![];
        for payload in self.stored_outputs(group.stages.clone()).await? {
            outputs.push(
                self.persist(|| self.services.blobs.resolve(&payload))
                    .await?,
            );
        }
        Ok(structure.join(&group, &outputs))
    }

    /// A [`RunEnd`](crate::RunEnd). It is put together here, since the run's input alone may be at
    /// the limits of size and nesting.
    async fn read_run_end(&self) -> StageResult<Json> {
        let ending = self.ending.as_ref().ok_or_else(claim_lost)?;
        Ok(Json::object([
            ("id", &Json::encode(&self.claim.run_id)?),
            ("labels", &Json::encode(&self.labels().await?)?),
            ("status", &Json::encode(&ending.status)?),
            ("error", &Json::encode(&ending.failure)?),
            ("input", &self.read_whole_run_input().await?),
        ]))
    }

    pub async fn read_run_input(&self) -> StageResult<Json> {
        let measured = self
            .persist(|| {
                self.store()
                    .run_input(self.claim.run_id, self.memory().small)
            })
            .await?;
        if let Some(input) = measured.value {
            return Ok(input);
        }
        let _room = self.room_in_transit(measured.bytes).await;
        self.read_whole_run_input().await
    }

    async fn read_whole_run_input(&self) -> StageResult<Json> {
        let measured = self
            .persist(|| self.store().run_input(self.claim.run_id, usize::MAX >> 1))
            .await?;
        measured.value.ok_or_else(claim_lost)
    }

    /// The output of a stage, if it has completed.
    pub async fn read_output(&self, position: usize) -> StageResult<Option<Json>> {
        match self.stored_outputs(position..position + 1).await?.first() {
            Some(stored) => self.read_payload(stored).await.map(Some),
            None => Ok(None),
        }
    }

    async fn stored_outputs(&self, positions: Range<usize>) -> StageResult<Vec<Payload>> {
        self.persist(|| {
            self.store()
                .stage_outputs(self.claim.run_id, positions.clone())
        })
        .await
    }

    pub(super) async fn read_payload(&self, payload: &Payload) -> StageResult<Json> {
        let key = match payload {
            Payload::Inline(value) => return Ok(value.clone()),
            Payload::Blob(key) => key,
        };
        // Boxed here and below, so that the many stages with small values do not carry the size.
        Box::pin(async {
            let entry = self.persist(|| self.store().blob_entry(key)).await?;
            let bytes = entry.and_then(|entry| entry.bytes).unwrap_or_default();
            let _room = self.room_in_transit(bytes as usize).await;
            self.persist(|| self.services.blobs.resolve(payload)).await
        })
        .await
    }

    /// The payload of the run's signal `name`, if it has come by the `deadline`.
    pub(super) async fn read_signal(
        &self,
        name: &str,
        deadline: Option<Timestamp>,
    ) -> StageResult<Option<Json>> {
        let read = |bytes| async move {
            let signal = self
                .store()
                .read_signal(self.claim.run_id, name, deadline, bytes)
                .await?;
            Ok(signal.map(|payload| ((), payload)))
        };
        Ok(self.read_sent(read).await?.map(|((), payload)| payload))
    }

    /// The number and the payload of the next message for `receiver`.
    pub(super) async fn read_message(
        &self,
        receiver: Receiver<'_>,
    ) -> StageResult<Option<(i32, Json)>> {
        let read = |bytes| async move {
            let next = self.store().next_message(receiver, bytes).await?;
            Ok(next.map(|next| (next.number, next.payload)))
        };
        self.read_sent(read).await
    }

    /// `read` finds something with a payload, which it brings if that has at most the given bytes.
    async fn read_sent<T, F>(&self, read: impl Fn(usize) -> F) -> StageResult<Option<(T, Json)>>
    where
        F: Future<Output = crate::Result<Option<(T, Measured)>>>,
    {
        let mut most = self.memory().small;
        let mut room = None;
        while let Some((found, Measured { bytes, value })) = self.persist(|| read(most)).await? {
            if let Some(payload) = value {
                return Ok(Some((found, payload)));
            }
            drop(room);
            room = self.room_in_transit(bytes).await;
            most = bytes;
        }
        Ok(None)
    }

    /// Makes `value` ready to be recorded: a large one goes to the blob store.
    pub async fn store_value(&self, value: Json) -> StageResult<Stored> {
        let bytes = value.as_str().len();
        if bytes <= limits::INLINE_BYTES {
            return Ok(Stored {
                payload: Payload::Inline(value.clone()),
                value: Some(value),
            });
        }
        Box::pin(async {
            let (value, _room) = self.wait_for_turn(value).await?;
            let key = self.put_blob(value.as_str().as_bytes()).await?;
            Ok(Stored {
                payload: Payload::Blob(key),
                value: (bytes <= self.memory().small).then_some(value),
            })
        })
        .await
    }

    /// The value that was stored. A large one is read again, in its turn.
    pub(super) async fn value_of(&self, stored: Stored) -> StageResult<Json> {
        match stored.value {
            Some(value) => Ok(value),
            None => self.read_payload(&stored.payload).await,
        }
    }

    /// Stores an artifact, and returns its key.
    pub async fn store_artifact(&self, content: &[u8]) -> StageResult<String> {
        let _room = self.room_in_transit(content.len()).await;
        self.put_blob(content).await
    }

    /// Waits until the host has memory for an output of `bytes`, which is kept until that is
    /// stored.
    pub async fn make_room_for_output(&self, bytes: usize) {
        self.state.lock().output_room = None;
        let room = self.room_in_transit(bytes).await;
        self.state.lock().output_room = room;
    }

    async fn room_in_transit(&self, bytes: usize) -> Option<Reservation> {
        let made_before = self.state.lock().output_room.take();
        if made_before.is_some() || bytes <= self.memory().small {
            return made_before;
        }
        Some(
            self.engine_call(self.memory().in_transit.reserve(bytes))
                .await,
        )
    }

    /// Gets room for `value` in place of the stage's input, which the stage must have dropped.
    #[cfg(feature = "yaml")]
    pub async fn replace_input(&self, value: Json) -> StageResult<Json> {
        self.state.lock().input_room = None;
        if value.as_str().len() <= self.memory().small {
            return Ok(value);
        }
        let (value, room) = Box::pin(self.room_in(&self.memory().inputs, value)).await?;
        self.state.lock().input_room = Some(room);
        Ok(value)
    }

    /// Gets room in transit for a value that is already in memory.
    async fn wait_for_turn(&self, value: Json) -> StageResult<(Json, Option<Reservation>)> {
        let bytes = value.as_str().len();
        if bytes <= self.memory().small || self.state.lock().output_room.is_some() {
            return Ok((value, self.room_in_transit(bytes).await));
        }
        let (value, room) = self.room_in(&self.memory().in_transit, value).await?;
        Ok((value, Some(room)))
    }

    /// While `value` waits for its share of `budget`, it is in a file.
    async fn room_in(&self, budget: &Budget, value: Json) -> StageResult<(Json, Reservation)> {
        let bytes = value.as_str().len();
        if let Some(room) = budget.try_reserve(bytes) {
            return Ok((value, room));
        }
        // Written on this thread: on another, every slot would get to make its value meanwhile.
        let written = tempfile::tempfile().and_then(|mut file| {
            file.write_all(value.as_str().as_bytes())?;
            file.rewind()?;
            Ok(file)
        });
        let room = self.engine_call(budget.reserve(bytes));
        let mut file = match written {
            Ok(file) => file,
            Err(error) => {
                tracing::warn!(%error, "a large value waits in memory, since no temporary file takes it");
                return Ok((value, room.await));
            }
        };
        drop(value);
        let room = room.await;
        let mut text = String::with_capacity(bytes);
        file.read_to_string(&mut text)?;
        Ok((Json::trusted(text), room))
    }

    async fn put_blob(&self, data: &[u8]) -> StageResult<String> {
        let key = self
            .persist(|| self.services.blobs.put(self.claim, data))
            .await?;
        key.ok_or_else(claim_lost)
    }
}
