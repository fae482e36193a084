//! Durable workflows on PostgreSQL.
//!
//! Build a [`Workflow`] from typed [`Stage`]s, put it in a [`Registry`], and [`worker()`] makes that a complete worker
//! binary. A [`Client`] creates and steers runs from any program. [`testing`] runs workflows in tests.
//!
//! ```no_run
//! use hostpool::{Context, Registry, Stage, Workflow};
//!
//! fn main() -> std::process::ExitCode {
//!     let count = Stage::new("count", |text: String, _: Context| async move { Ok(text.split_whitespace().count()) });
//!     hostpool::worker(Registry::new().with(Workflow::builder("words").pipe(count).build()))
//! }
//! ```

#[cfg(feature = "yaml")]
mod action;
mod blob;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
pub mod client;
mod error;
mod host;
mod memory;
mod model;
mod net;
#[cfg(feature = "operator")]
#[doc(hidden)]
pub mod operator;
mod program;
#[cfg(feature = "cli")]
mod readable;
#[cfg(feature = "cli")]
mod server;
mod sink;
mod store;
mod telemetry;
pub mod testing;
mod text;
mod worker;
mod workflow;
#[cfg(feature = "yaml")]
mod yaml;

pub use async_trait::async_trait;
pub use blob::{BlobFault, BlobStore};
#[doc(no_inline)]
pub use client::{Client, NewRun};
pub use error::{BlobError, BoxError, Conflict, Error, Missing, Reason, Result};
pub use host::{Host, HostBuilder, Serves, WaitOptions};
pub use model::{
    Event, EventKind, Failure, HostOptions, HostStats, Json, Level, Pair, RetentionOptions, Retry,
    Run, RunId, RunStatus, RunSummary, SinkHealth, SinkStatus, Span, StageState, StageStatus,
    Timestamp, WaitReason, WaitingFor,
};
pub use sink::{EventSink, SinkError};
pub use store::DatabaseConfig;
pub use worker::{Worker, worker, worker_with};
pub use workflow::{
    Context, Parallel, Poll, Registry, Stage, StageError, StageResult, Workflow, WorkflowBuilder,
};
pub use {schemars, sqlx};

/// Makes the manual's Rust examples into tests.
#[cfg(doctest)]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/workflows.md")]
struct Manual;
