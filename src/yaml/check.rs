//! Finds in workflow files what a worker would refuse, and what would fail its runs.

use std::path::PathBuf;
use std::time::Duration;

use super::file::{WorkflowFile, at_line};
use super::load::load_path;
use crate::action::Obstacle;
use crate::{Error, Registry, Result, Workflow};

pub(crate) struct CheckedWorkflow {
    pub workflow: Workflow,
    /// What would fail on this machine, but perhaps not on a worker's.
    pub warnings: Vec<String>,
}

/// Checks the files and folders at `paths` for a worker with this `jobAbsoluteTimeout`.
pub(crate) fn check(paths: &[PathBuf], absolute_timeout: Duration) -> Result<Vec<CheckedWorkflow>> {
    let mut checked = vec![];
    let mut inspect = |file: &WorkflowFile, workflow: &Workflow| {
        if !absolute_timeout.is_zero() {
            workflow
                .check_timeouts(absolute_timeout)
                .map_err(|error: Error| error.to_string())?;
        }
        checked.push(CheckedWorkflow {
            workflow: workflow.clone(),
            warnings: check_calls(file)?,
        });
        Ok(())
    };
    let mut registry = Registry::new();
    for path in paths {
        registry = load_path(registry, path, &mut inspect)?;
    }
    Ok(checked)
}

fn check_calls(file: &WorkflowFile) -> Result<Vec<String>, String> {
    let mut warnings = vec![];
    for stage in file.groups.iter().flat_map(|group| &group.stages) {
        let in_stage = |cause| at_line(stage.line, format_args!("stage {}: {cause}", stage.id));
        match stage.action.target().map(|target| target.check()) {
            Some(Err(Obstacle::Everywhere(cause))) => return Err(in_stage(cause)),
            Some(Err(Obstacle::OnThisMachine(cause))) => warnings.push(in_stage(cause)),
            Some(Ok(())) | None => {}
        }
    }
    Ok(warnings)
}
