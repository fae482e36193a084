//! The vocabulary of the engine, and the pure rule for what follows a stage's outcome. No I/O.

mod backoff;
mod definition;
mod event;
mod failure;
#[cfg(feature = "operator")]
pub(crate) mod fleet;
mod id;
pub(crate) mod job;
mod journal;
mod json;
pub(crate) mod limits;
mod options;
mod overview;
pub(crate) mod repin;
mod retry;
mod run;
pub(crate) mod schema;
mod stats;
mod time;
pub(crate) mod transition;

pub(crate) use backoff::Backoff;
pub use definition::Pair;
pub(crate) use definition::{
    Definition, DefinitionId, Group, StageKind, StageSpec, Structure, check_name,
};
pub(crate) use event::EventLines;
pub use event::{Event, EventKind};
pub use failure::Failure;
pub use id::RunId;
pub use journal::{Entry, JournalEntry, Level, Step, StepKind};
pub use json::Json;
pub(crate) use json::Payload;
pub use options::{HostOptions, RetentionOptions};
#[cfg(feature = "cli")]
pub(crate) use overview::Activity;
pub use overview::{DeadLetter, EventBacklog, HostInfo, VersionInfo, WorkflowInfo};
pub use retry::Retry;
pub(crate) use run::Usage;
pub use run::{RedriveFrom, Run, RunStatus, RunSummary, StageState, StageStatus};
pub use stats::{HostStats, SinkHealth, SinkStatus};
pub use time::{Span, Timestamp};
