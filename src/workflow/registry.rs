//! The workflows that a host can run.

use std::path::{Path, PathBuf};

use super::{Workflow, yaml};
use crate::model::limits;
use crate::{Error, Result, text};

/// The workflows that a host can run. It may hold several versions of one: the last is offered for new runs.
#[derive(Clone, Debug, Default)]
pub struct Registry {
    workflows: Vec<Workflow>,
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

    /// Adds the workflows of a YAML file, or of a folder's `.yaml` and `.yml` files in the order of their names.
    pub fn load(mut self, path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let before = self.workflows.len();
        for file in if path.is_dir() {
            workflow_files(path)?
        } else {
            vec![path.to_owned()]
        } {
            let text = text::read_file(&file, limits::WORKFLOW_FILE_BYTES)?;
            let absolute = std::path::absolute(&file)
                .map_err(Error::io(format!("cannot find {}", file.display())))?;
            self = self.load_text(
                &file.display().to_string(),
                &text,
                absolute.parent().unwrap_or(&absolute),
            )?;
        }
        if self.workflows.len() == before {
            return Err(Error::InvalidWorkflow(format!(
                "{} holds no workflow",
                path.display()
            )));
        }
        Ok(self)
    }

    /// Adds the workflows of YAML `text`. Errors name it `file_name`, and its commands run in `folder`.
    pub fn load_text(
        mut self,
        file_name: &str,
        text: &str,
        folder: impl AsRef<Path>,
    ) -> Result<Self> {
        let in_file = |wrong: String| Error::InvalidWorkflow(format!("{file_name}: {wrong}"));
        self.workflows
            .extend(yaml::parse(text, folder.as_ref()).map_err(in_file)?);
        self.check_pairs().map_err(in_file)?;
        Ok(self)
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
            .map_err(Error::InvalidWorkflow)
    }

    fn check_pairs(&self) -> Result<(), String> {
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

/// Hidden entries are left out: editors keep their copies there, and a mounted ConfigMap its own.
fn workflow_files(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = std::fs::read_dir(folder).and_then(|entries| {
        entries
            .map(|entry| Ok(entry?.path()))
            .collect::<Result<Vec<_>, _>>()
    });
    let mut files = entries.map_err(Error::io(format!("cannot read {}", folder.display())))?;
    files.retain(|file| {
        let name = file
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .to_lowercase();
        !name.starts_with('.') && (name.ends_with(".yaml") || name.ends_with(".yml"))
    });
    files.sort();
    Ok(files)
}
