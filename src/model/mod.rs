//! The vocabulary of the engine, and the pure rule for what follows a stage's outcome. No I/O.

mod backoff;
mod definition;
mod event;
pub(crate) mod executions;
mod failure;
pub(crate) mod fit;
#[cfg(feature = "operator")]
pub(crate) mod fleet;
mod flow;
mod id;
pub(crate) mod job;
mod journal;
mod json;
pub(crate) mod limits;
mod options;
mod overview;
mod queue;
pub(crate) mod repin;
pub(crate) mod report;
mod retry;
mod run;
pub(crate) mod schema;
pub(crate) mod stage_state;
mod stats;
mod step;
mod structure;
mod time;
pub(crate) mod transition;
mod waiting;

pub(crate) use backoff::Backoff;
pub use definition::Pair;
pub(crate) use definition::{Definition, DefinitionId, check_name};
pub(crate) use event::EventLines;
pub use event::{Event, EventKind};
pub use failure::Failure;
pub(crate) use flow::{Input, Known};
pub use id::RunId;
pub use journal::{Entry, JournalEntry, Level};
pub use json::Json;
pub(crate) use json::Payload;
pub use options::{HostOptions, RetentionOptions};
#[cfg(feature = "cli")]
pub(crate) use overview::Activity;
pub use overview::{DeadLetter, EventBacklog, HostInfo, VersionInfo, WorkflowInfo};
pub(crate) use queue::{Engine, FIRST_ENGINE, Queue, RevisionId};
pub use retry::Retry;
pub use run::{RedriveFrom, Run, RunStatus, RunSummary, StageState, StageStatus};
pub(crate) use run::{StageRecord, Usage};
pub use stats::{HostStats, SinkHealth, SinkStatus};
pub use step::{Step, StepKind};
pub(crate) use step::{StepRecord, is_too_late_for_signal};
pub(crate) use structure::{Group, StageKind, StageSpec, Structure};
pub use time::{Span, Timestamp};
pub(crate) use waiting::Surroundings;
pub use waiting::{WaitReason, WaitingFor};
