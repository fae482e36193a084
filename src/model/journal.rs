//! What a run records beside its outcomes: the journal.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Failure, Json, Timestamp};

/// How much a log line matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "cli", derive(utoipa::ToSchema))]
#[serde(rename_all = "UPPERCASE")]
#[non_exhaustive]
pub enum Level {
    /// Detail for whoever debugs the stage.
    Debug,
    /// The ordinary.
    Info,
    /// Something to look at.
    Warn,
    /// Something went wrong.
    Error,
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// One thing noted about a stage.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(feature = "cli", derive(utoipa::ToSchema))]
#[serde(tag = "kind", rename_all = "lowercase")]
#[non_exhaustive]
pub enum Entry {
    /// A line of its log.
    Log {
        /// How much it matters.
        level: Level,
        /// The text.
        message: String,
    },
    /// How far it has come.
    Progress {
        /// From 0 to 1.
        fraction: f64,
        /// What it is doing.
        message: String,
    },
    /// A fact about the run, for people and tools.
    Annotation {
        /// Its name.
        key: String,
        /// Any JSON value.
        #[cfg_attr(feature = "cli", schema(value_type = Value))]
        value: Json,
    },
    /// A file that it stored.
    Artifact {
        /// The file's name.
        name: String,
        /// Its size in bytes.
        size: u64,
        /// Its key in the blob store.
        key: String,
    },
    /// An attempt that was not its last: it failed, lost its host, or was superseded by a redrive.
    #[serde(rename_all = "camelCase")]
    Attempt {
        /// When it began.
        started_at: Option<Timestamp>,
        /// Who executed it.
        worker_id: Option<String>,
        /// Why it ended, unless it completed.
        error: Option<Failure>,
    },
    /// A redrive has given it new idempotency keys, since what it did with the old ones was undone.
    Renewed,
}

impl Entry {
    pub(crate) fn kind(&self) -> &'static str {
        match self {
            Self::Log { .. } => "log",
            Self::Progress { .. } => "progress",
            Self::Annotation { .. } => "annotation",
            Self::Artifact { .. } => "artifact",
            Self::Attempt { .. } => "attempt",
            Self::Renewed => "renewed",
        }
    }

    /// Reads what it was serialized to. A derived reader would buffer the fields, which rounds an
    /// annotation's numbers.
    pub(crate) fn parse(text: &str) -> serde_json::Result<Self> {
        #[derive(Default, Deserialize)]
        #[serde(rename_all = "camelCase", default)]
        struct Fields {
            kind: String,
            level: Option<Level>,
            message: String,
            fraction: f64,
            key: String,
            value: Option<Json>,
            name: String,
            size: u64,
            started_at: Option<Timestamp>,
            worker_id: Option<String>,
            error: Option<Failure>,
        }
        let Fields {
            kind,
            level,
            message,
            fraction,
            key,
            value,
            name,
            size,
            started_at,
            worker_id,
            error,
        } = serde_json::from_str(text)?;
        Ok(match kind.as_str() {
            "progress" => Self::Progress { fraction, message },
            "annotation" => Self::Annotation {
                key,
                value: value.unwrap_or_else(Json::null),
            },
            "artifact" => Self::Artifact { name, size, key },
            "attempt" => Self::Attempt {
                started_at,
                worker_id,
                error,
            },
            "renewed" => Self::Renewed,
            _ => Self::Log {
                level: level.unwrap_or(Level::Info),
                message,
            },
        })
    }

    /// About what it takes to keep. Even an empty one takes something.
    pub(crate) fn bytes(&self) -> usize {
        64 + match self {
            Self::Log { message, .. } | Self::Progress { message, .. } => message.len(),
            Self::Annotation { value, .. } => value.as_str().len(),
            Self::Artifact { .. } | Self::Attempt { .. } | Self::Renewed => 0,
        }
    }
}

/// An [`Entry`], with where and when it was made.
#[derive(Clone, Debug, PartialEq, Serialize, sqlx::FromRow)]
#[cfg_attr(feature = "cli", derive(utoipa::ToSchema))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct JournalEntry {
    /// Rises within a run: pass the last one seen to get the entries after it.
    pub id: i64,
    /// The stage.
    pub stage_id: String,
    /// The attempt at the stage, from 1.
    pub attempt: i32,
    /// When.
    pub at: Timestamp,
    /// What.
    #[serde(flatten)]
    pub entry: Entry,
}
