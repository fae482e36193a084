//! Reading workflow files into a [`Registry`].

use std::path::{Path, PathBuf};

use crate::model::limits;
use crate::{Error, Registry, Result, text};

impl Registry {
    /// Adds the workflows of a YAML file, or of a folder's `.yaml` and `.yml` files in the order of their names.
    pub fn load(mut self, path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let before = self.workflows().len();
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
        if self.workflows().len() == before {
            return Err(Error::invalid_workflow(format!(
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
        let in_file = |wrong: String| Error::invalid_workflow(format!("{file_name}: {wrong}"));
        for workflow in super::parse(text, folder.as_ref()).map_err(in_file)? {
            self = self.with(workflow);
        }
        self.check_pairs().map_err(in_file)?;
        Ok(self)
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
