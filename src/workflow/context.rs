//! What a running stage can read and report.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Serialize, de::DeserializeOwned};
use sha2::{Digest, Sha256};

use super::execution::{Execution, claim_lost};
use super::{StageError, StageResult};
use crate::model::{Entry, Failure, Json, Level, RunId, Usage, check_name, limits};

/// A stage's handle on its run. It is cheap to clone.
#[derive(Clone)]
pub struct Context(pub(crate) Arc<Execution>);

impl Context {
    /// The run.
    pub fn run_id(&self) -> RunId {
        self.0.claim.run_id
    }

    /// The stage.
    pub fn stage_id(&self) -> &str {
        self.0.stage_id()
    }

    /// Which attempt this is, from 1. Only a failure uses one up.
    pub fn attempt(&self) -> u32 {
        self.0.attempt
    }

    /// Whether an earlier execution failed or was cut short, so that what it did after its last recorded step may be repeated.
    pub fn is_rerun(&self) -> bool {
        self.0.interrupted
    }

    /// A key for another system to recognise a repeated call by. It is the same for `name` in every execution of this stage.
    pub fn idempotency_key(&self, name: &str) -> String {
        let digest = Sha256::digest(format!("{}/{name}", self.stage_id()));
        format!("{}-{}", self.run_id(), hex::encode(&digest[..8]))
    }

    /// The stage's config: its default, with the fields that the run gave it in their place.
    pub fn config<C: DeserializeOwned>(&self) -> StageResult<C> {
        let config = || {
            let by_stage: Option<BTreeMap<String, Json>> =
                self.0.run_config.as_ref().map(Json::decode).transpose()?;
            let given = by_stage.and_then(|mut by_stage| by_stage.remove(self.stage_id()));
            let default = Json::encode(&self.0.workflow.code(self.0.position).default_config)?;
            let Some(given) = given else {
                return default.decode();
            };
            match (
                default.decode::<BTreeMap<String, Json>>(),
                given.decode::<BTreeMap<String, Json>>(),
            ) {
                (Ok(default), Ok(given)) => {
                    Json::encode(&default.into_iter().chain(given).collect::<BTreeMap<_, _>>())?
                        .decode()
                }
                _ => given.decode(),
            }
        };
        config().map_err(StageError::misfit(
            Failure::INVALID_INPUT,
            "the config does not fit",
        ))
    }

    /// The run's own input.
    pub async fn run_input<T: DeserializeOwned>(&self) -> StageResult<T> {
        let input = self
            .0
            .persist(|| self.0.client.store.run_input(self.run_id()))
            .await?;
        input.decode().map_err(StageError::misfit(
            Failure::INVALID_INPUT,
            "the run's input does not fit",
        ))
    }

    /// The output of a stage of an earlier group.
    pub async fn output<T: DeserializeOwned>(&self, stage_id: &str) -> StageResult<T> {
        let definition = &self.0.definition;
        let position = definition
            .position_of(stage_id)
            .ok_or_else(|| StageError::permanent(definition.no_such_stage(stage_id)))?;
        if definition.structure.group_of(position) >= definition.structure.group_of(self.0.position)
        {
            return Err(StageError::permanent(format_args!(
                "stage {stage_id} is not in an earlier group, so it has no output yet"
            )));
        }
        let output = self
            .0
            .outputs(position..position + 1)
            .await?
            .pop()
            .ok_or_else(claim_lost)?;
        output.decode().map_err(StageError::misfit(
            Failure::INVALID_INPUT,
            "an earlier output does not fit",
        ))
    }

    /// Adds a line to the stage's log, which `hostpool run logs` shows while it runs.
    pub fn log(&self, message: impl Into<String>) {
        self.log_at(Level::Info, message);
    }

    /// Like [`log`](Self::log), at another level.
    pub fn log_at(&self, level: Level, message: impl Into<String>) {
        let line = Entry::Log {
            level,
            message: limits::clip(message.into()),
        };
        let before = {
            let mut state = self.0.state.lock();
            let total = state.log_bytes.saturating_add(line.bytes());
            (std::mem::replace(&mut state.log_bytes, total), total)
        };
        match before {
            (_, ..=limits::LOG_BYTES) => self.note(line),
            (..=limits::LOG_BYTES, _) => {
                let message = format!(
                    "{}; the rest is dropped",
                    limits::too_large("this log", limits::LOG_BYTES)
                );
                self.note(Entry::Log {
                    level: Level::Warn,
                    message,
                });
            }
            _ => {}
        }
    }

    /// Says how far the stage has come, from 0 to 1. Of reports in quick succession only the last is kept.
    pub fn progress(&self, fraction: f64, message: impl Into<String>) {
        self.0
            .state
            .lock()
            .notes
            .entries
            .pop_if(|(_, entry)| matches!(entry, Entry::Progress { .. }));
        let fraction = if fraction.is_nan() {
            0.0
        } else {
            fraction.clamp(0.0, 1.0)
        };
        self.note(Entry::Progress {
            fraction,
            message: limits::clip(message.into()),
        });
    }

    /// Adds to the run's total cost, in whatever unit you count. Call it inside a step, or each replay adds it again.
    pub fn add_cost(&self, cost: f64) {
        self.spend(Usage {
            cost: (cost * Usage::COST_UNITS).round() as i64,
            tokens: 0,
        });
    }

    /// Adds to the run's total of tokens, like [`add_cost`](Self::add_cost).
    pub fn add_tokens(&self, tokens: u64) {
        self.spend(Usage {
            cost: 0,
            tokens: tokens.try_into().unwrap_or(i64::MAX),
        });
    }

    /// Notes a fact about the run.
    pub fn annotate(&self, key: &str, value: impl Serialize) -> StageResult<()> {
        check_name("an annotation's key", key).map_err(StageError::permanent)?;
        let value = Json::encode(&value)
            .map_err(StageError::misfit(Failure::INVALID_OUTPUT, "an annotation"))?;
        if value.as_str().len() > limits::CONFIG_BYTES {
            return Err(StageError::permanent(limits::too_large(
                "an annotation",
                limits::CONFIG_BYTES,
            )));
        }
        let annotation = Entry::Annotation {
            key: key.into(),
            value,
        };
        let total = {
            let mut state = self.0.state.lock();
            state.annotation_bytes = state.annotation_bytes.saturating_add(annotation.bytes());
            state.annotation_bytes
        };
        if total > limits::LOG_BYTES {
            return Err(StageError::permanent(limits::too_large(
                "the sum of its annotations",
                limits::LOG_BYTES,
            )));
        }
        self.note(annotation);
        Ok(())
    }

    /// Stores a file with the run.
    pub async fn artifact(&self, name: &str, content: impl AsRef<[u8]>) -> StageResult<()> {
        let content = content.as_ref();
        if name.is_empty()
            || name.len() > limits::NAME_BYTES
            || name.contains(|c: char| c.is_control() || c == '/')
        {
            return Err(StageError::permanent(format_args!(
                "an artifact's name is 1 to {} bytes, without a slash",
                limits::NAME_BYTES
            )));
        } else if content.len() > limits::PAYLOAD_BYTES {
            return Err(StageError::permanent(limits::too_large(
                "an artifact",
                limits::PAYLOAD_BYTES,
            )));
        }
        let key = self.0.put_blob(content).await?;
        self.note(Entry::Artifact {
            name: name.into(),
            size: content.len() as u64,
            key,
        });
        Ok(())
    }

    /// Resolves once this execution is over, as after a cancellation, a timeout or a lost lease.
    /// The host drops the stage's future by itself; this is for work that the stage has spawned.
    pub async fn aborted(&self) {
        self.0.ended.cancelled().await;
    }

    /// Whether [`aborted`](Self::aborted) has resolved, for code that cannot await.
    pub fn is_aborted(&self) -> bool {
        self.0.ended.is_cancelled()
    }

    /// Spawns work that outlasts the stage's future, such as stopping a command. The host waits for it before it
    /// reports the execution, so it never overlaps the next attempt.
    #[cfg(feature = "yaml")]
    pub(crate) fn spawn_cleanup(&self, cleanup: impl Future<Output = ()> + Send + 'static) {
        self.0.cleanups.spawn(cleanup);
    }

    /// Waits until the host has memory for an output of `bytes`, which is then kept until the execution is over.
    #[cfg(feature = "yaml")]
    pub(crate) async fn make_room_for_output(&self, bytes: usize) {
        if bytes > limits::INLINE_BYTES {
            self.0.state.lock().output_room = None;
            let room = self.0.output_budget.reserve(bytes).await;
            self.0.state.lock().output_room = Some(room);
        }
    }

    /// The size of the log lines and reports that wait to be written.
    #[cfg(feature = "yaml")]
    pub(crate) fn unwritten_bytes(&self) -> usize {
        let state = self.0.state.lock();
        let entries = state.notes.entries.iter();
        entries.map(|(_, entry)| entry.bytes()).sum()
    }

    fn note(&self, entry: Entry) {
        self.0
            .state
            .lock()
            .notes
            .entries
            .push((self.0.client.store.now(), entry));
        self.0.noted.notify_one();
    }

    fn spend(&self, usage: Usage) {
        self.0.state.lock().notes.usage += usage;
        self.0.noted.notify_one();
    }
}

impl std::fmt::Debug for Context {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Context")
            .field("run_id", &self.run_id())
            .field("stage_id", &self.stage_id())
            .field("attempt", &self.attempt())
            .finish_non_exhaustive()
    }
}
