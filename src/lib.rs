//! Durable workflows on PostgreSQL.
//!
//! A [`Workflow`] is a list of typed [`Stage`]s. Each run of it is stored in PostgreSQL, and any
//! number of workers execute its stages. A stage runs at least once and exactly one outcome is
//! recorded, through crashes and deploys.
//!
//! # A worker
//!
//! Put workflows in a [`Registry`], and [`worker()`] makes the program a complete worker. It reads
//! `DATABASE_URL`, creates its schema, and stops gracefully on SIGTERM.
//!
//! ```no_run
//! use hostpool::{Context, Registry, Stage, Workflow};
//!
//! fn main() -> std::process::ExitCode {
//!     let count = Stage::new("count", async |text: String, _: Context| {
//!         Ok(text.split_whitespace().count())
//!     });
//!     let words = Workflow::builder("words").pipe(count).build();
//!     hostpool::worker(Registry::new().with(words))
//! }
//! ```
//!
//! | To | Use |
//! |---|---|
//! | Await set-up first, and share state between stages | [`Worker`], [`Registry::with_state`] |
//! | Run workflows inside a program that does other things too | [`Host`] |
//! | Send events or large payloads somewhere of your own | [`EventSink`], [`BlobStore`] |
//!
//! # Steps and waits
//!
//! A stage's [`Context`] has durable steps. Their results are remembered, so a retry does not
//! repeat them, and a stage that waits holds no slot.
//!
//! ```
//! use std::time::Duration;
//! use hostpool::{Context, StageError, StageResult};
//!
//! # async fn charge(cents: u64, key: String) -> StageResult<String> { Ok(key) }
//! async fn pay(cents: u64, context: Context) -> StageResult<String> {
//!     let week = Duration::from_secs(7 * 24 * 3600);
//!     if cents > 100_000 && !context.signal::<bool>("approval", week).await? {
//!         return Err(StageError::permanent("not approved"));
//!     }
//!     let key = context.idempotency_key("charge");
//!     context.step("charge", || charge(cents, key)).await
//! }
//! ```
//!
//! A stage can also [`call`](Context::call) other workflows, [`map`](Context::map) one over a list,
//! [`receive`](Context::receive) messages and [`race`](Context::race) its steps. [`Stage::undo`] and
//! [`WorkflowBuilder::finally`] clean up after a run.
//!
//! # Creating runs
//!
//! A [`Client`] creates, watches and steers runs from any program. It needs no workflow code.
//!
//! ```no_run
//! use hostpool::{Client, NewRun};
//!
//! # async fn example() -> hostpool::Result<()> {
//! let client = Client::connect("postgres://localhost/shop").await?;
//! let created = client.create(NewRun::new("words", "to be or not to be")).await?;
//! let run = client.wait(created.run_id).await?;
//! println!("{}: {:?}", run.status, run.output);
//! # Ok(()) }
//! ```
//!
//! A call fails with an [`Error`], whose variant says what went wrong. [`testing`] runs workflows
//! in tests, on a private PostgreSQL whose clock skips their waits.
//!
//! # Features
//!
//! All are on by default. A worker of your own turns them off, and adds those that it uses.
//!
//! | Feature | Adds |
//! |---|---|
//! | `yaml` | Workflow files, with their `exec` and `http` stages |
//! | `webhook` | The event sink for `http://` and `https://` |
//! | `nats` | The event sink for NATS JetStream |
//! | `otlp` | OpenTelemetry traces |
//! | `cli` | The `hostpool` command, the HTTP API and the console |
//! | `operator` | The Kubernetes operator, and the `hostpool pool` commands |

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
pub use client::{Client, Message, NewRun};
pub use error::{BlobError, BoxError, Conflict, Error, Missing, Reason, Result};
pub use host::{Host, HostBuilder, Serves, WaitOptions};
pub use model::{
    Event, EventKind, Failure, HostOptions, HostStats, Json, Labels, Level, Pair, RetentionOptions,
    Retry, Run, RunEnd, RunId, RunStatus, RunSummary, SinkHealth, SinkStatus, Span, StageState,
    StageStatus, Timestamp, WaitReason, WaitingFor,
};
pub use sink::{EventSink, SinkError};
pub use store::DatabaseConfig;
pub use worker::{Worker, worker, worker_with};
pub use workflow::{
    Context, Parallel, Poll, Race, Registry, Stage, StageError, StageResult, Workflow,
    WorkflowBuilder,
};
pub use {schemars, sqlx};

/// Makes the manual's Rust examples into tests.
#[cfg(doctest)]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/workflows.md")]
#[doc = include_str!("../docs/shapes.md")]
struct Manual;
