//! A finished workflow, and the checks that a host makes of it.

use std::collections::HashSet;
use std::time::Duration;
use std::{fmt, sync::Arc};

use super::StageCode;
use crate::model::schema::Schema;
use crate::model::{
    LabelPointers, Pair, Span, Structure, check_label_pointers, check_name, limits,
};
use crate::{Error, Result};

/// One version of a workflow, ready for a [`Registry`](super::Registry).
#[derive(Clone)]
pub struct Workflow(pub(super) Arc<Built>);

pub(super) struct Built {
    pub pair: Pair,
    pub structure: Structure,
    pub structure_hash: String,
    pub code: Vec<StageCode>,
    /// A mistake: a clean-up was given an `undo`.
    pub has_undone_cleanup: bool,
    pub max_concurrent_runs: Option<u32>,
    pub label_pointers: LabelPointers,
}

impl Workflow {
    /// Its id.
    pub fn id(&self) -> &str {
        &self.0.pair.workflow
    }

    /// Its label, or else the hash of its structure.
    pub fn version(&self) -> &str {
        &self.0.pair.version
    }

    pub(crate) fn stage_count(&self) -> usize {
        self.0.code.len()
    }

    pub(crate) fn pair(&self) -> &Pair {
        &self.0.pair
    }

    pub(crate) fn structure(&self) -> &Structure {
        &self.0.structure
    }

    pub(crate) fn structure_hash(&self) -> &str {
        &self.0.structure_hash
    }

    pub(crate) fn max_concurrent_runs(&self) -> Option<i32> {
        self.0
            .max_concurrent_runs
            .map(|limit| limit.try_into().unwrap_or(i32::MAX))
    }

    pub(crate) fn label_pointers(&self) -> &LabelPointers {
        &self.0.label_pointers
    }

    pub(crate) fn code(&self, position: usize) -> &StageCode {
        &self.0.code[position]
    }

    /// Says what is wrong with it, if anything.
    pub(crate) fn check(&self) -> Result<(), String> {
        check_name("the workflow id", self.id())?;
        self.check_parts()
            .map_err(|wrong| format!("workflow {}: {wrong}", self.id()))
    }

    fn check_parts(&self) -> Result<(), String> {
        let Built {
            structure, code, ..
        } = &*self.0;
        check_name("the version", self.version())?;
        Schema::compile(&structure.input)
            .map_err(|wrong| format!("its input schema is wrong: {wrong}"))?;
        if structure.groups.is_empty() || code.len() > limits::STAGES {
            let count = if structure.groups.is_empty() {
                0
            } else {
                code.len()
            };
            let most = limits::STAGES;
            return Err(format!("it has {count} stages, and must have 1 to {most}"));
        }
        if structure.groups.iter().any(|group| group.stages.is_empty()) {
            return Err("a parallel group has no stages".into());
        }
        if self.0.has_undone_cleanup {
            return Err("an `undo` or a `finally` stage cannot itself be undone".into());
        }
        if self.0.max_concurrent_runs == Some(0) {
            return Err("maxConcurrentRuns must be at least 1".into());
        }
        check_label_pointers(self.label_pointers())?;
        let mut ids = HashSet::new();
        for (spec, code) in structure.stages.iter().zip(code) {
            let id = &spec.id;
            check_name("a stage id", id)?;
            code.retry
                .check()
                .map_err(|wrong| format!("stage {id}: {wrong}"))?;
            if let Some(config) = &code.default_config
                && config.to_string().len() > limits::CONFIG_BYTES
            {
                let what = format!("the config of stage {id}");
                return Err(limits::too_large(&what, limits::CONFIG_BYTES));
            }
            if !ids.insert(id) {
                return Err(format!("two stages have the id {id}"));
            }
        }
        Ok(())
    }

    /// Refuses a stage's timeout that the host's cap would always cut short.
    pub(crate) fn check_timeouts(&self, cap: Duration) -> Result<()> {
        for (spec, code) in self.structure().stages.iter().zip(&self.0.code) {
            if let Some(timeout) = code.timeout
                && timeout > cap
            {
                return Err(Error::invalid_config(format!(
                    "stage {} of workflow {} has a timeout of {}, longer than jobAbsoluteTimeout ({}); \
                     raise that, or set it to 0",
                    spec.id,
                    self.id(),
                    Span(timeout),
                    Span(cap)
                )));
            }
        }
        Ok(())
    }
}

impl fmt::Debug for Workflow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Workflow({})", self.0.pair)
    }
}
