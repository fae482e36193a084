//! What a running stage can read and report.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Serialize, de::DeserializeOwned};
use sha2::{Digest, Sha256};

use super::execution::Execution;
use super::steps::is_in_step;
use super::{StageError, StageResult};
use crate::model::{Entry, Failure, Json, Labels, Level, RunId, Usage, check_name, limits};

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

    /// Whether an earlier execution failed or was cut short, so that what it did after its last
    /// recorded step may be repeated.
    pub fn is_rerun(&self) -> bool {
        self.0.interrupted
    }

    /// A key for another system to recognise a repeated call by. It is the same for `name` in every
    /// execution of this stage, until the stage is undone and then redriven.
    pub fn idempotency_key(&self, name: &str) -> String {
        let digest = Sha256::digest(match self.0.renewals.get() {
            None => format!("{}/{name}", self.stage_id()),
            Some(count) => format!("{}@{count}/{name}", self.stage_id()),
        });
        format!("{}-{}", self.run_id(), hex::encode(&digest[..8]))
    }

    /// The stage's config: its default, with the fields that the run gave it in their place.
    pub fn config<C: DeserializeOwned>(&self) -> StageResult<C> {
        self.merged_config()
            .and_then(|config| config.decode())
            .map_err(StageError::unfit(
                Failure::INVALID_INPUT,
                "the config does not fit",
            ))
    }

    fn merged_config(&self) -> crate::Result<Json> {
        type Fields = BTreeMap<String, Json>;
        let default = Json::encode(&self.0.code().default_config)?;
        let given = match &self.0.run_config {
            Some(by_stage) => by_stage.decode::<Fields>()?.remove(self.stage_id()),
            None => None,
        };
        let Some(given) = given else {
            return Ok(default);
        };
        match (default.decode::<Fields>(), given.decode::<Fields>()) {
            (Ok(mut fields), Ok(given)) => {
                fields.extend(given);
                Json::encode(&fields)
            }
            _ => Ok(given),
        }
    }

    /// What the host's registry was [given](super::Registry::with_state) of this type.
    pub fn state<T: Send + Sync + 'static>(&self) -> StageResult<&T> {
        self.0.services.shared_state.get().ok_or_else(|| {
            let name = std::any::type_name::<T>();
            StageError::new(format_args!(
                "the worker has no state of type {name}: give it with Registry::with_state"
            ))
        })
    }

    /// The run's labels.
    pub async fn labels(&self) -> StageResult<Labels> {
        self.0.labels().await
    }

    /// The run's own input.
    pub async fn run_input<T: DeserializeOwned>(&self) -> StageResult<T> {
        let input = self.0.read_run_input().await?;
        input.decode().map_err(StageError::unfit(
            Failure::INVALID_INPUT,
            "the run's input does not fit",
        ))
    }

    /// The output of a stage of an earlier group.
    pub async fn output<T: DeserializeOwned>(&self, stage_id: &str) -> StageResult<T> {
        let output = self.output_if_any(stage_id).await?.ok_or_else(|| {
            StageError::permanent(format_args!(
                "stage {stage_id} has not completed, so it has no output"
            ))
        })?;
        output.decode().map_err(StageError::unfit(
            Failure::INVALID_INPUT,
            "an earlier output does not fit",
        ))
    }

    /// `None` in a clean-up, for a stage that has not completed.
    pub(crate) async fn output_if_any(&self, stage_id: &str) -> StageResult<Option<Json>> {
        let definition = &self.0.definition;
        let position = definition
            .position_of(stage_id)
            .ok_or_else(|| StageError::permanent(definition.no_such_stage(stage_id)))?;
        if !definition.structure.precedes(position, self.0.position) {
            return Err(StageError::permanent(format_args!(
                "stage {stage_id} is not in an earlier group, so it has no output yet"
            )));
        }
        self.0.read_output(position).await
    }

    /// Adds a line to the stage's log, which `hostpool run logs` shows while it runs.
    /// A replay does not add the lines again that come before its recorded steps.
    pub fn log(&self, message: impl Into<String>) {
        self.log_at(Level::Info, message);
    }

    /// Like [`log`](Self::log), at another level.
    pub fn log_at(&self, level: Level, message: impl Into<String>) {
        self.0.log(level, message.into(), is_in_step());
    }

    /// Says how far the stage has come, from 0 to 1. Of reports in quick succession only the last
    /// is kept.
    pub fn progress(&self, fraction: f64, message: impl Into<String>) {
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

    /// Adds to the run's total cost, in whatever unit you count. Call it inside a step, or each
    /// replay adds it again.
    pub fn add_cost(&self, cost: f64) {
        self.0.spend(Usage {
            cost: (cost * Usage::COST_UNITS).round() as i64,
            tokens: 0,
        });
    }

    /// Adds to the run's total of tokens, like [`add_cost`](Self::add_cost).
    pub fn add_tokens(&self, tokens: u64) {
        self.0.spend(Usage {
            cost: 0,
            tokens: tokens.try_into().unwrap_or(i64::MAX),
        });
    }

    /// Notes a fact about the run.
    pub fn annotate(&self, key: &str, value: impl Serialize) -> StageResult<()> {
        check_name("an annotation's key", key).map_err(StageError::permanent)?;
        let value = Json::encode(&value)
            .map_err(StageError::unfit(Failure::INVALID_OUTPUT, "an annotation"))?;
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
        self.0.annotate(annotation, is_in_step())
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
        let key = self.0.store_artifact(content).await?;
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

    /// Spawns work that outlasts the stage's future, such as stopping a command. The host waits for
    /// it before it reports the execution, so it never overlaps the next attempt.
    #[cfg(feature = "yaml")]
    pub(crate) fn spawn_cleanup(&self, cleanup: impl Future<Output = ()> + Send + 'static) {
        self.0.cleanups.spawn(cleanup);
    }

    /// Waits until the host has memory for an output of `bytes`, which is then kept until the
    /// execution is over.
    #[cfg(feature = "yaml")]
    pub(crate) async fn make_room_for_output(&self, bytes: usize) {
        self.0.make_room_for_output(bytes).await;
    }

    /// The size of the log lines and reports that wait to be written.
    #[cfg(feature = "yaml")]
    pub(crate) fn unwritten_bytes(&self) -> usize {
        self.0.unwritten_bytes()
    }

    /// Waits until at most `bytes` of those are left, or the execution is over. An outage that
    /// makes this long does not count against the stage's timeout.
    #[cfg(feature = "yaml")]
    pub(crate) async fn wait_until_written(&self, bytes: usize) {
        self.0.wait_until_written(bytes).await;
    }

    /// Awaits `work`, which does not count against the stage's timeout if it takes long.
    #[cfg(feature = "yaml")]
    pub(crate) async fn outside_timeout<T>(&self, work: impl Future<Output = T>) -> T {
        self.0.engine_call(work).await
    }

    fn note(&self, entry: Entry) {
        self.0.note(entry, is_in_step());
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
