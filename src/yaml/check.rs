//! Finds in workflow files what a worker would refuse, and what would fail its runs.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use super::action::{Action, Map};
use super::load::load_path;
use super::mistake::{Mistake, at_line};
use super::stage::StageFile;
use crate::action::Obstacle;
use crate::text::did_you_mean;
use crate::{Registry, Result, Workflow};

pub(crate) struct CheckedWorkflow {
    pub workflow: Workflow,
    /// What would fail on this machine, but perhaps not on a worker's.
    pub warnings: Vec<String>,
}

/// Checks the files and folders at `paths` for a worker with this `jobAbsoluteTimeout`.
pub(crate) fn check(paths: &[PathBuf], absolute_timeout: Duration) -> Result<Vec<CheckedWorkflow>> {
    let mut loaded = vec![];
    let mut registry = Registry::new();
    for path in paths {
        registry = load_path(registry, path, &mut |file, workflows| {
            let mut warnings = vec![];
            for stage in file.stages() {
                warnings.extend(check_callees(stage)?);
            }
            let mut stages = file.stages().cloned().collect::<Vec<_>>();
            for workflow in workflows {
                if !absolute_timeout.is_zero() {
                    let checked = workflow.check_timeouts(absolute_timeout);
                    checked.map_err(|error| error.to_string())?;
                }
                // The first is the file's own, and gets the warnings.
                let checked = CheckedWorkflow {
                    workflow: workflow.clone(),
                    warnings: std::mem::take(&mut warnings),
                };
                loaded.push((checked, std::mem::take(&mut stages)));
            }
            Ok(())
        })?;
    }
    let known: BTreeSet<_> = registry.workflows().iter().map(Workflow::id).collect();
    let with_children = loaded.into_iter().map(|(mut checked, stages)| {
        for stage in stages {
            checked.warnings.extend(check_children(&stage, &known));
        }
        checked
    });
    Ok(with_children.collect())
}

fn in_stage(stage: &StageFile, cause: String) -> Mistake {
    at_line(stage.line, format_args!("stage {}: {cause}", stage.id))
}

fn check_callees(stage: &StageFile) -> Result<Vec<String>, Mistake> {
    let callees = stage.action.parts().filter_map(|action| match action {
        Action::Map(map) => map.own_stage.as_ref()?.action.callee(),
        action => action.callee(),
    });
    let mut warnings = vec![];
    for callee in callees {
        match callee.check() {
            Err(Obstacle::Everywhere(cause)) => return Err(in_stage(stage, cause)),
            Err(Obstacle::OnThisMachine(cause)) => {
                warnings.push(in_stage(stage, cause).to_string())
            }
            Ok(()) => {}
        }
    }
    Ok(warnings)
}

/// A warning for each child that is not among the `known` workflows.
fn check_children(stage: &StageFile, known: &BTreeSet<&str>) -> Vec<String> {
    let children = stage.action.parts().filter_map(|action| match action {
        Action::Call(workflow) | Action::Start(workflow) | Action::Map(Map { workflow, .. }) => {
            Some(workflow.as_str())
        }
        _ => None,
    });
    let warn = |child: &str| {
        let hint = did_you_mean(child, known.iter().copied());
        let cause =
            format!("these files have no workflow {child}, so another worker must serve it{hint}");
        in_stage(stage, cause).to_string()
    };
    let unknown = children.filter(|child| !known.contains(child));
    unknown.map(warn).collect()
}
