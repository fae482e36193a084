//! A registered version of a workflow, and the checks of what its runs are given.

use std::{
    collections::{BTreeMap, HashMap},
    fmt,
    str::FromStr,
    sync::OnceLock,
};

use serde::{Deserialize, Serialize};

use super::{Json, Queue, StageKind, Structure, limits, schema::Schema};
use crate::{Error, Result, text::did_you_mean};

/// The database's number for a (workflow, version) pair.
pub(crate) type DefinitionId = i32;

/// One version of one workflow, written `workflow@version`.
#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, schemars::JsonSchema,
)]
#[cfg_attr(feature = "cli", derive(utoipa::ToSchema))]
pub struct Pair {
    /// The workflow's id.
    pub workflow: String,
    /// The version's label or hash.
    pub version: String,
}

impl Pair {
    pub(crate) fn label_taken(&self) -> Error {
        let Self { workflow, version } = self;
        Error::invalid_workflow(format!(
            "version {version} of workflow {workflow} already stands for other stages or schemas; give this one a new version"
        ))
    }
}

impl fmt::Display for Pair {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{}", self.workflow, self.version)
    }
}

impl FromStr for Pair {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (workflow, version) = text.trim().split_once('@').ok_or_else(|| {
            Error::invalid_config(format!("{text:?} is not of the form workflow@version"))
        })?;
        Ok(Self {
            workflow: workflow.into(),
            version: version.into(),
        })
    }
}

/// Checks an id or a label. They appear in lists, URLs and file names, so the separators of those
/// are kept out.
pub(crate) fn check_name(what: &str, name: &str) -> Result<(), String> {
    let reserved = |c: char| c.is_control() || c.is_whitespace() || "@,/\\".contains(c);
    if name.is_empty() || name.len() > limits::NAME_BYTES {
        Err(format!(
            "{what} must be 1 to {} bytes long",
            limits::NAME_BYTES
        ))
    } else if name.contains(reserved) || name.starts_with('.') {
        Err(format!(
            "{what} {name:?} must not start with a dot, or hold a space or any of @ , / \\"
        ))
    } else {
        Ok(())
    }
}

/// A registered version of a workflow.
#[derive(Debug)]
pub(crate) struct Definition {
    pub id: DefinitionId,
    /// Where its jobs are, but for gate runs.
    pub queue: Queue,
    pub pair: Pair,
    pub structure: Structure,
    positions: OnceLock<HashMap<String, usize>>,
    input_schema: OnceLock<Result<Schema, String>>,
}

impl Definition {
    pub fn new(id: DefinitionId, queue: Queue, pair: Pair, structure: Structure) -> Self {
        Self {
            id,
            queue,
            pair,
            structure,
            positions: OnceLock::new(),
            input_schema: OnceLock::new(),
        }
    }

    pub fn position_of(&self, stage_id: &str) -> Option<usize> {
        let index = || {
            self.structure
                .stages
                .iter()
                .enumerate()
                .map(|(position, stage)| (stage.id.clone(), position))
                .collect()
        };
        self.positions.get_or_init(index).get(stage_id).copied()
    }

    /// The error for a stage id that this version lacks.
    pub fn no_such_stage(&self, stage_id: &str) -> crate::Missing {
        let ids = self.structure.stages.iter().map(|stage| stage.id.as_str());
        crate::Missing::Stage {
            version: self.pair.clone(),
            stage_id: stage_id.into(),
            hint: did_you_mean(stage_id, ids),
        }
    }

    /// Refuses a signal that no stage could ever await. A stage of code may await any.
    pub fn check_signal(&self, name: &str) -> Result<(), String> {
        let stages = &self.structure.stages;
        let signals = stages
            .iter()
            .filter(|stage| stage.kind == StageKind::Signal)
            .map(|stage| stage.id.as_str());
        if signals.clone().any(|id| id == name)
            || stages.iter().any(|stage| stage.kind.may_await_anything())
        {
            return Ok(());
        }
        Err(format!(
            "{} awaits no signal {name}{}",
            self.pair,
            did_you_mean(name, signals)
        ))
    }

    /// Refuses a message that no stage could ever receive.
    pub fn check_receives(&self) -> Result<(), String> {
        let mut kinds = self.structure.stages.iter().map(|stage| stage.kind);
        if kinds.any(|kind| kind == StageKind::Receive || kind.may_await_anything()) {
            return Ok(());
        }
        Err(format!("{} has no stage that receives messages", self.pair))
    }

    pub fn check_input(&self, input: &Json) -> Result<(), String> {
        let schema = self
            .input_schema
            .get_or_init(|| Schema::compile(&self.structure.input))
            .as_ref()?;
        schema
            .check(input)
            .map_err(|why| format!("the input does not fit {}: {why}", self.pair))
    }

    /// Checks a run's config: an object that gives some of the stages their own.
    pub fn check_config(&self, config: &Json) -> Result<(), String> {
        let by_stage: BTreeMap<String, Json> = config
            .decode()
            .map_err(|_| "the config must be an object keyed by stage id")?;
        for (stage_id, config) in &by_stage {
            let position = self
                .position_of(stage_id)
                .ok_or_else(|| format!("in the config: {}", self.no_such_stage(stage_id)))?;
            Schema::compile(&self.structure.stages[position].config)?
                .check(config)
                .map_err(|why| {
                    format!(
                        "the config of stage {stage_id} does not fit {}: {why}",
                        self.pair
                    )
                })?;
        }
        Ok(())
    }
}

#[cfg(test)]
impl Definition {
    /// A definition from a sketch such as `a b|c d`, where `|` joins the stages of a parallel
    /// group. A stage such as `a!` has an undo, and `+f` is a `finally` stage.
    pub fn sketch(id: DefinitionId, sketch: &str) -> Self {
        use super::{CleanupSpec, Group, StageSpec};

        let spec = |id: &str| StageSpec {
            id: id.into(),
            name: id.into(),
            kind: StageKind::Code,
            input: true.into(),
            output: true.into(),
            config: true.into(),
        };
        let mut structure = Structure {
            input: true.into(),
            stages: vec![],
            groups: vec![],
            cleanups: vec![],
        };
        let mut cleanups = vec![];
        for group in sketch.split(' ') {
            if let Some(id) = group.strip_prefix('+') {
                cleanups.push((spec(id), None));
                continue;
            }
            let start = structure.stages.len();
            for id in group.split('|') {
                if id.ends_with('!') {
                    cleanups.insert(0, (spec(id), Some(structure.stages.len())));
                }
                structure.stages.push(spec(id.trim_end_matches('!')));
            }
            structure.groups.push(Group {
                stages: start..structure.stages.len(),
                parallel: group.contains('|'),
            });
        }
        for (spec, undoes) in cleanups {
            structure.stages.push(spec);
            structure.cleanups.push(CleanupSpec { undoes });
        }
        Self::new(
            id,
            Queue::Version(id),
            Pair {
                workflow: "w".into(),
                version: id.to_string(),
            },
            structure,
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hash_follows_structure_alone() {
        let structure = |sketch| Definition::sketch(1, sketch).structure;
        let mut renamed = structure("a b|c");
        renamed.stages[0].name = "Another name".into();
        renamed.input = serde_json::json!({"description": "anything"});
        assert_eq!(renamed.hash(), structure("a b|c").hash());
        for other in ["a b c", "a c|b", "a b|d", "a|b c", "a! b|c", "a b|c +f"] {
            assert_ne!(structure(other).hash(), renamed.hash(), "{other}");
        }
    }
}
