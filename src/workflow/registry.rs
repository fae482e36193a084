//! The workflows that a host can run.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::sync::Arc;

use super::Workflow;
use crate::{Error, Result};

/// The workflows that a host can run. It may hold several versions of one: the last is offered for
/// new runs.
#[derive(Clone, Debug, Default)]
pub struct Registry {
    workflows: Vec<Workflow>,
    state: SharedState,
}

/// What all stages share, by type.
#[derive(Clone, Debug, Default)]
pub(crate) struct SharedState(HashMap<TypeId, Arc<dyn Any + Send + Sync>>);

impl SharedState {
    pub fn get<T: 'static>(&self) -> Option<&T> {
        self.0.get(&TypeId::of::<T>())?.downcast_ref()
    }
}

impl Registry {
    /// An empty registry.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a workflow.
    pub fn with(mut self, workflow: Workflow) -> Self {
        self.workflows.push(workflow);
        self
    }

    /// Gives every stage `state`, such as a connection pool, through
    /// [`Context::state`](super::Context::state). It keeps one value of each type.
    pub fn with_state<T: Send + Sync + 'static>(mut self, state: T) -> Self {
        self.state.0.insert(TypeId::of::<T>(), Arc::new(state));
        self
    }

    pub(crate) fn state(&self) -> &SharedState {
        &self.state
    }

    /// Its workflows, in the order in which they were added.
    pub fn workflows(&self) -> &[Workflow] {
        &self.workflows
    }

    pub(crate) fn check(&self) -> Result<()> {
        self.workflows
            .iter()
            .try_for_each(Workflow::check)
            .and_then(|()| self.check_pairs())
            .map_err(Error::invalid_workflow)
    }

    pub(crate) fn check_pairs(&self) -> Result<(), String> {
        let mut pairs = std::collections::HashSet::new();
        match self
            .workflows
            .iter()
            .find(|workflow| !pairs.insert(workflow.pair()))
        {
            Some(repeat) => Err(format!(
                "{} is defined twice; give one of them another version",
                repeat.pair()
            )),
            None => Ok(()),
        }
    }
}
