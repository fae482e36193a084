//! The structure of a workflow: its stages, groups and schemas, and their hash.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::schema::canonical_form;
use super::{Engine, FIRST_ENGINE};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum StageKind {
    Code,
    Exec,
    Http,
    Poll,
    Sleep,
    Signal,
    /// A kind that a later release registered.
    #[serde(other)]
    Other,
}

impl StageKind {
    fn engine(self) -> Engine {
        match self {
            Self::Code | Self::Exec | Self::Http | Self::Poll | Self::Sleep | Self::Signal => {
                FIRST_ENGINE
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

/// All that producers, and hosts of other versions, need to know of a workflow. It holds no code.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Structure {
    pub input: Value,
    pub stages: Vec<StageSpec>,
    pub groups: Vec<Group>,
}

impl Structure {
    /// The oldest engine that executes all of it as it is meant. Each new feature raises this for
    /// the workflows that use it, and the database then keeps older programs off their runs.
    pub fn engine(&self) -> Engine {
        let needs = self.stages.iter().map(|stage| stage.kind.engine());
        needs.max().unwrap_or(FIRST_ENGINE)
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
        hash.update("]");
        hex::encode(hash.finalize())
    }

    /// Whether code written for `other` can run these stages: the same ids, groups and kinds.
    pub fn has_layout_of(&self, other: &Self) -> bool {
        self.groups == other.groups
            && self
                .stages
                .iter()
                .zip(&other.stages)
                .all(|(a, b)| a.id == b.id && a.kind == b.kind)
    }
}
