//! The structure of a workflow: its stages, groups and schemas, and their hash.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::schema::canonical_form;
use super::{Engine, FIRST_ENGINE};

/// The level that brought children, messages and clean-ups.
const SECOND_ENGINE: Engine = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum StageKind {
    Code,
    Exec,
    Http,
    Poll,
    Sleep,
    Signal,
    Call,
    Start,
    Map,
    Receive,
    Race,
    /// It only works out an expression.
    With,
    /// A kind that a later release registered.
    #[serde(other)]
    Other,
}

impl StageKind {
    /// Whether the structure does not tell which signals and messages it waits for.
    pub fn may_await_anything(self) -> bool {
        matches!(self, Self::Code | Self::Race | Self::Other)
    }

    fn engine(self) -> Engine {
        match self {
            Self::Code | Self::Exec | Self::Http | Self::Poll | Self::Sleep | Self::Signal => {
                FIRST_ENGINE
            }
            Self::Call | Self::Start | Self::Map | Self::Receive | Self::Race | Self::With => {
                SECOND_ENGINE
            }
            Self::Other => Engine::MAX,
        }
    }
}

/// What the engine knows of a stage.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct StageSpec {
    pub id: String,
    pub name: String,
    pub kind: StageKind,
    pub input: Value,
    pub output: Value,
    pub config: Value,
}

/// Stages that start together, as their positions.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Group {
    pub stages: Range<usize>,
    pub parallel: bool,
}

/// A stage that runs once the run's end is decided.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct CleanupSpec {
    /// The position of the stage that it undoes. A `finally` stage has none.
    pub undoes: Option<usize>,
}

/// All that producers, and hosts of other versions, need to know of a workflow. It holds no code.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Structure {
    pub input: Value,
    /// Those of the groups, and then the clean-ups.
    pub stages: Vec<StageSpec>,
    pub groups: Vec<Group>,
    /// In the order in which they run.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cleanups: Vec<CleanupSpec>,
}

impl Structure {
    /// The oldest engine that executes all of it as it is meant. Each new feature raises this for
    /// the workflows that use it, and the database then keeps older programs off their runs.
    pub fn engine(&self) -> Engine {
        let needs = self.stages.iter().map(|stage| stage.kind.engine());
        let for_cleanups = self.has_cleanups().then_some(SECOND_ENGINE);
        needs.chain(for_cleanups).max().unwrap_or(FIRST_ENGINE)
    }

    /// Changes only with the stages' ids, order, groups, kinds and schemas, and with the engine
    /// that they need, so that no older program can have the same version.
    pub fn hash(&self) -> String {
        // The JSON text `[input, [[parallel, [[id, kind, input, output, config], ..]], ..]]`, in
        // pieces, since each schema's form may take megabytes.
        let mut hash = Sha256::new();
        hash.update("[");
        hash.update(canonical_form(&self.input));
        hash.update(",[");
        for (index, group) in self.groups.iter().enumerate() {
            let comma = if index > 0 { "," } else { "" };
            hash.update(format!("{comma}[{},[", group.parallel));
            for (index, stage) in self.stages[group.stages.clone()].iter().enumerate() {
                let comma = if index > 0 { "," } else { "" };
                hash.update(format!("{comma}[{},{}", json!(stage.id), json!(stage.kind)));
                for schema in [&stage.input, &stage.output, &stage.config] {
                    hash.update(",");
                    hash.update(canonical_form(schema));
                }
                hash.update("]");
            }
            hash.update("]]");
        }
        hash.update("]");
        if self.engine() > FIRST_ENGINE {
            hash.update(format!(",{}", self.engine()));
        }
        for (position, cleanup) in self.cleanups() {
            let stage = &self.stages[position];
            hash.update(format!(
                ",{}",
                json!([stage.id, stage.kind, cleanup.undoes])
            ));
            hash.update(canonical_form(&stage.config));
        }
        hash.update("]");
        hex::encode(hash.finalize())
    }

    /// Whether code written for `other` can run these stages: the same ids, groups and kinds.
    pub fn has_layout_of(&self, other: &Self) -> bool {
        self.groups == other.groups
            && self.cleanups == other.cleanups
            && self
                .stages
                .iter()
                .zip(&other.stages)
                .all(|(a, b)| a.id == b.id && a.kind == b.kind)
    }
}
