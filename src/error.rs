//! What can go wrong in a call to this crate.

use std::time::Duration;

use crate::model::{RunId, RunStatus};

/// The result of a call to this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Any error, as a sink or a blob store of your own returns it.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// An error of a client or a host.
///
/// Its text names the cause and never holds a credential. What a library or the operating system
/// reported is kept as its [`source`](std::error::Error::source).
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// No worker has registered the workflow.
    #[error(transparent)]
    UnknownWorkflow(Reason),
    /// The workflow has no such version, or no route yet.
    #[error(transparent)]
    UnknownVersion(Reason),
    /// Nothing can run that version any more, or the workflow's route is closed.
    #[error(transparent)]
    VersionRetired(Reason),
    /// The idempotency key belongs to a run with another input or config.
    #[error(transparent)]
    IdempotencyConflict(Reason),
    /// A value does not fit its schema, or is past a limit.
    #[error(transparent)]
    InvalidInput(Reason),
    /// A workflow or its file is wrong.
    #[error(transparent)]
    InvalidWorkflow(Reason),
    /// A setting is wrong, or contradicts another.
    #[error(transparent)]
    InvalidConfig(Reason),
    /// What the call names does not exist.
    #[error(transparent)]
    NotFound(#[from] Missing),
    /// The call does not fit the present state, such as a signal to a finished run.
    #[error(transparent)]
    Conflict(#[from] Conflict),
    /// A large payload or an artifact could not be stored or read.
    #[error(transparent)]
    Blob(#[from] BlobError),
    /// The wait was cancelled. The run goes on.
    #[error("the wait was cancelled")]
    Aborted,
    /// The wait ran out of time. The run goes on.
    #[error("run {run_id} has not ended within {}", crate::Span(*.waited))]
    WaitTimedOut {
        /// The run.
        run_id: RunId,
        /// How long the wait lasted.
        waited: Duration,
    },
    /// A program could not do what it was asked, for a reason that only its user can act on.
    #[error(transparent)]
    Unsuccessful(Reason),
    /// The database could not be reached, or refused the connection.
    #[error("cannot reach the database at {address}: {cause}")]
    Unreachable {
        /// Its host and port.
        address: String,
        /// What the attempt met.
        #[source]
        cause: Reason,
    },
    /// The database did not answer in time.
    #[error("the database did not answer within {}", humantime::format_duration(*.0))]
    Timeout(Duration),
    /// The database has no hostpool schema, or an older one than this program needs.
    #[error(
        "the database has no up-to-date hostpool schema: start a worker, or run `hostpool migrate`"
    )]
    NotMigrated,
    /// The schema could not be brought up to date.
    #[error(transparent)]
    Migration(Reason),
    /// The schema is missing or out of date, and the database role may not change it.
    #[error(transparent)]
    MigrationDenied(Reason),
    /// A statement failed.
    #[error("database error: {}", describe(.0))]
    Database(#[source] sqlx::Error),
    /// The operating system refused something.
    #[error("{what}: {cause}")]
    Io {
        /// What was being done.
        what: String,
        /// What that met.
        #[source]
        cause: std::io::Error,
    },
}

/// What is wrong, in words, and the error that showed it if there was one.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Reason {
    message: String,
    source: Option<BoxError>,
}

impl Reason {
    /// `message` should already say what `source` does, since few callers print an error's sources.
    pub(crate) fn caused_by(message: impl Into<String>, source: impl Into<BoxError>) -> Self {
        Self {
            message: message.into(),
            source: Some(source.into()),
        }
    }
}

impl From<String> for Reason {
    fn from(message: String) -> Self {
        Self {
            message,
            source: None,
        }
    }
}

impl From<&str> for Reason {
    fn from(message: &str) -> Self {
        message.to_owned().into()
    }
}

/// What an [`Error::NotFound`] did not find.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the fields are what their names say")]
pub enum Missing {
    /// The run was never created, or has been purged.
    #[error("there is no run {0}")]
    Run(RunId),
    /// No run has that idempotency key, in the workflow if one was named.
    #[error(
        "there is no run {}with the key {key:?}",
        .workflow.as_ref().map(|name| format!("of {name} ")).unwrap_or_default()
    )]
    Key {
        key: String,
        workflow: Option<String>,
    },
    /// The run's version has no such stage.
    #[error("{version} has no stage {stage_id}{hint}")]
    Stage {
        version: crate::Pair,
        stage_id: String,
        hint: String,
    },
    /// The stage has not completed, so it has no output.
    #[error("stage {stage_id} of run {run_id} has not completed")]
    Output { run_id: RunId, stage_id: String },
    /// The run has no such artifact.
    #[error("run {run_id} has no artifact {name}")]
    Artifact { run_id: RunId, name: String },
}

/// What an [`Error::Conflict`] ran into.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the fields are what their names say")]
pub enum Conflict {
    /// The run has ended, so it takes no signal or message and cannot be moved.
    #[error(
        "run {run_id} is {status}; only an open run takes a signal or a message, or can be moved"
    )]
    RunFinished { run_id: RunId, status: RunStatus },
    /// The run has not ended, so it cannot be redriven.
    #[error("run {run_id} is {status}; only a finished run can be redriven")]
    RunOpen { run_id: RunId, status: RunStatus },
    /// Runs of several workflows have that idempotency key.
    #[error("runs of {} all have the key {key:?}; say which workflow is meant", .workflows.join(", "))]
    AmbiguousKey { key: String, workflows: Vec<String> },
    /// The run is still needed.
    #[error("run {run_id} cannot be deleted: {reason}")]
    NotDeletable { run_id: RunId, reason: String },
    /// The run cannot start again from where it was asked to.
    #[error("run {run_id} cannot be redriven: {reason}")]
    NotRedrivable { run_id: RunId, reason: String },
    /// The run already has a signal of that name, and only the first counts.
    #[error("run {run_id} already has a signal {name}, and the first one counts")]
    SignalRepeated { run_id: RunId, name: String },
    /// The wait for that signal has timed out.
    #[error("the signal {name} comes too late: run {run_id} has stopped waiting for it")]
    SignalTooLate { run_id: RunId, name: String },
    /// The run's version needs a later release of hostpool than this program is.
    #[error(transparent)]
    NeedsUpgrade(Reason),
    /// A pool owns the workflow, so a worker outside it may not serve it.
    #[error(
        "workflow {workflow} is owned by the pool {pool}; \
         pass --join to take its jobs from outside that pool"
    )]
    ServedByPool { workflow: String, pool: String },
    /// A pool owns the workflow, so its route cannot be set by hand.
    #[error(
        "workflow {workflow} is owned by the pool {pool}, and only its promotions move the route; \
         to route it by hand, first run `hostpool workflow take-over {workflow} --release`"
    )]
    RoutedByPool { workflow: String, pool: String },
}

/// Why an [`Error::Blob`] happened.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the fields are what their names say")]
pub enum BlobError {
    /// The store is down.
    #[error("the blob store is unavailable: {}", with_sources(&**.0))]
    Unavailable(#[source] BoxError),
    /// The store has said no.
    #[error("the blob store refused: {}", with_sources(&**.0))]
    Refused(#[source] BoxError),
    /// The store returned an error that does not say which of those it is.
    #[error("blob store error: {}", with_sources(&**.0))]
    Store(#[source] BoxError),
    /// The store no longer has the blob.
    #[error("the blob {key} is missing")]
    Missing { key: String },
    /// What the store returned is not what was put there.
    #[error("the blob {key} is damaged")]
    Damaged { key: String },
    /// The blob was written to another store than this program has.
    #[error("the blob {key} is in the blob store {store}, which this program was not given")]
    InAnotherStore { key: String, store: String },
}

impl Error {
    /// A stable name for the kind of error, such as `VERSION_RETIRED`.
    pub fn code(&self) -> &'static str {
        match self {
            Self::UnknownWorkflow(_) => "UNKNOWN_WORKFLOW",
            Self::UnknownVersion(_) => "UNKNOWN_VERSION",
            Self::VersionRetired(_) => "VERSION_RETIRED",
            Self::IdempotencyConflict(_) => "IDEMPOTENCY_CONFLICT",
            Self::InvalidInput(_) => "INVALID_INPUT",
            Self::NotFound(_) => "NOT_FOUND",
            Self::Conflict(_) => "CONFLICT",
            Self::InvalidWorkflow(_) => "INVALID_WORKFLOW",
            Self::InvalidConfig(_) => "INVALID_CONFIG",
            Self::Aborted => "ABORTED",
            Self::WaitTimedOut { .. } => "WAIT_TIMED_OUT",
            Self::Unsuccessful(_) => "UNSUCCESSFUL",
            Self::Migration(_) => "MIGRATION_FAILED",
            Self::MigrationDenied(_) => "MIGRATION_DENIED",
            Self::Unreachable { .. } | Self::Timeout(_) => "DATABASE_UNREACHABLE",
            Self::NotMigrated => "NOT_MIGRATED",
            Self::Database(_) => "DATABASE_ERROR",
            Self::Blob(_) => "BLOB_STORE_ERROR",
            Self::Io { .. } => "IO_ERROR",
        }
    }

    /// Whether the same call may succeed later, as after an outage or a deadlock.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Unreachable { .. }
            | Self::Timeout(_)
            | Self::Blob(BlobError::Store(_) | BlobError::Unavailable(_)) => true,
            // Connections, read-only standbys, rollbacks, resources, locks, shutdowns and I/O.
            Self::Database(sqlx::Error::Database(error)) => error.code().is_some_and(|code| {
                ["08", "25", "40", "53", "55", "57", "58"].contains(&&code[..2])
            }),
            Self::Database(error) => matches!(
                error,
                sqlx::Error::Io(_) | sqlx::Error::Tls(_) | sqlx::Error::Protocol(_)
            ),
            _ => false,
        }
    }

    /// Whether it is a deadlock, or a lock that was not had in time.
    pub(crate) fn is_contention(&self) -> bool {
        matches!(self, Self::Database(sqlx::Error::Database(error)) if matches!(error.code().as_deref(), Some("40P01" | "55P03")))
    }

    pub(crate) fn invalid_input(reason: impl Into<Reason>) -> Self {
        Self::InvalidInput(reason.into())
    }

    pub(crate) fn invalid_workflow(reason: impl Into<Reason>) -> Self {
        Self::InvalidWorkflow(reason.into())
    }

    pub(crate) fn invalid_config(reason: impl Into<Reason>) -> Self {
        Self::InvalidConfig(reason.into())
    }

    pub(crate) fn unsuccessful(reason: impl Into<Reason>) -> Self {
        Self::Unsuccessful(reason.into())
    }

    pub(crate) fn io(what: impl Into<String>) -> impl FnOnce(std::io::Error) -> Self {
        |cause| Self::Io {
            what: what.into(),
            cause,
        }
    }
}

fn describe(error: &sqlx::Error) -> String {
    error
        .as_database_error()
        .map_or_else(|| error.to_string(), |refusal| refusal.message().into())
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        let Some(refusal) = error.as_database_error() else {
            return Self::Database(error);
        };
        let message = refusal.message().to_owned();
        let code = refusal.code().unwrap_or_default().into_owned();
        match code.as_str() {
            // Raised by the functions in `migrations/`.
            "HP001" => Self::UnknownWorkflow(Reason::caused_by(message, error)),
            "HP002" => Self::UnknownVersion(Reason::caused_by(message, error)),
            "HP003" => Self::VersionRetired(Reason::caused_by(message, error)),
            "HP004" => Self::IdempotencyConflict(Reason::caused_by(message, error)),
            "HP005" => Self::InvalidInput(Reason::caused_by(message, error)),
            "HP006" => Conflict::NeedsUpgrade(Reason::caused_by(message, error)).into(),
            "22021" => Self::InvalidInput(Reason::caused_by(
                "a name or key holds a NUL character",
                error,
            )),
            // No such schema, table, column or function.
            "3F000" | "42P01" | "42703" => Self::NotMigrated,
            "42883" if message.starts_with("function") => Self::NotMigrated,
            _ => Self::Database(error),
        }
    }
}

/// `error` and its sources, as one line.
pub(crate) fn with_sources(error: &dyn std::error::Error) -> String {
    let mut text = error.to_string();
    for source in std::iter::successors(error.source(), |error| error.source()) {
        let cause = source.to_string();
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}
