//! What can go wrong in a call to this crate.

use std::time::Duration;

/// The result of a call to this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Any error, as a sink or a blob store of your own returns it.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// An error of a client or a host. Its text names the cause and never holds a credential.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// No worker has registered the workflow.
    #[error("{0}")]
    UnknownWorkflow(String),
    /// The workflow has no such version, or no route yet.
    #[error("{0}")]
    UnknownVersion(String),
    /// Nothing can run that version any more, or the workflow's route is closed.
    #[error("{0}")]
    VersionRetired(String),
    /// The idempotency key belongs to a run with another input or config.
    #[error("{0}")]
    IdempotencyConflict(String),
    /// A value does not fit its schema, or is past a limit.
    #[error("{0}")]
    InvalidInput(String),
    /// There is no such run, stage or artifact.
    #[error("{0}")]
    NotFound(String),
    /// The call does not fit the present state, such as a signal to a finished run.
    #[error("{0}")]
    Conflict(String),
    /// A workflow or its file is wrong.
    #[error("{0}")]
    InvalidWorkflow(String),
    /// A setting is wrong, or contradicts another.
    #[error("{0}")]
    InvalidConfig(String),
    /// The wait was cancelled. The run goes on.
    #[error("the wait was cancelled")]
    Aborted,
    /// The database could not be reached, or refused the connection.
    #[error("cannot reach the database at {address}: {cause}")]
    Unreachable {
        /// Its host and port.
        address: String,
        /// What the attempt met.
        cause: String,
    },
    /// The database did not answer in time.
    #[error("the database did not answer within {}", humantime::format_duration(*.0))]
    Timeout(Duration),
    /// The database has no hostpool schema, or an older one than this program needs.
    #[error(
        "the database has no up-to-date hostpool schema: start a worker, or run `hostpool migrate`"
    )]
    NotMigrated,
    /// A statement failed.
    #[error("database error: {}", describe(.0))]
    Database(sqlx::Error),
    /// The blob store failed.
    #[error("blob store error: {0}")]
    Blob(String),
    /// The operating system refused something.
    #[error("{what}: {cause}")]
    Io {
        /// What was being done.
        what: String,
        /// What that met.
        cause: std::io::Error,
    },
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
            Self::Unreachable { .. } | Self::Timeout(_) | Self::Blob(_) => true,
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
        match refusal.code().as_deref() {
            // Raised by the functions in `migrations/`.
            Some("HP001") => Self::UnknownWorkflow(message),
            Some("HP002") => Self::UnknownVersion(message),
            Some("HP003") => Self::VersionRetired(message),
            Some("HP004") => Self::IdempotencyConflict(message),
            Some("HP005") => Self::InvalidInput(message),
            Some("22021") => Self::InvalidInput("a name or key holds a NUL character".into()),
            // No such schema, table or function.
            Some("3F000" | "42P01") => Self::NotMigrated,
            Some("42883") if message.starts_with("function") => Self::NotMigrated,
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

/// A hint that names the candidate nearest to a mistyped `name`, to append to a message.
pub(crate) fn did_you_mean<'a>(
    name: &str,
    candidates: impl IntoIterator<Item = &'a str>,
) -> String {
    let scored = candidates
        .into_iter()
        .map(|candidate| (strsim::jaro_winkler(name, candidate), candidate));
    match scored
        .filter(|(score, _)| *score > 0.8)
        .max_by(|a, b| a.0.total_cmp(&b.0))
    {
        Some((_, nearest)) => format!("; did you mean {nearest}?"),
        None => String::new(),
    }
}
