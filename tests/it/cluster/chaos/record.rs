//! What the ledger worker writes and the checker reads. Both compile this file.

use std::time::{SystemTime, UNIX_EPOCH};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// The workflow's stages, by position. The middle two are parallel.
pub const STAGES: [&str; 4] = ["open", "left", "right", "close"];

/// One execution of a stage, written to the ledger as a line of JSON before it does anything else.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Execution {
    pub run: Uuid,
    pub position: usize,
    pub attempt: u32,
    /// Random, so that an output can be traced to the execution that made it.
    pub mark: u32,
    /// The version that the executing code implements.
    pub version: String,
    pub pod: String,
    pub began: i64,
}

/// The output of every stage.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
pub struct Trail {
    /// The run's input.
    pub number: u32,
    /// The marks of the executions whose outputs led to this one, then its own.
    pub marks: Vec<u32>,
    /// Makes a few outputs large enough to be stored as blobs.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub ballast: String,
}

/// Microseconds since the epoch. A one-node cluster has one clock.
pub fn now() -> i64 {
    SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap()
        .as_micros() as i64
}
