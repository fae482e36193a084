//! Reading workflow files into a [`Registry`].

use std::path::{Path, PathBuf};

use super::file::WorkflowFile;
use super::mistake::{Mistake, at_line};
use super::{build, parse};
use crate::{Error, Registry, Result, Workflow, text};

/// Sees each document and the workflows that are made of it, and may refuse them.
type Inspect<'a> = &'a mut dyn FnMut(&WorkflowFile, &[Workflow]) -> Result<(), Mistake>;

impl Registry {
    /// Adds the workflows of a YAML file, or of a folder's `.yaml` and `.yml` files in the order of
    /// their names.
    pub fn load(self, path: impl AsRef<Path>) -> Result<Self> {
        load_path(self, path.as_ref(), &mut |_, _| Ok(()))
    }

    /// Adds the workflows of YAML `text`. Errors name it `file_name`, and its commands run in
    /// `folder`.
    pub fn load_text(self, file_name: &str, text: &str, folder: impl AsRef<Path>) -> Result<Self> {
        add_workflows(self, text, folder.as_ref(), &mut |_, _| Ok(())).map_err(in_file(file_name))
    }
}

pub(super) fn load_path(mut registry: Registry, path: &Path, inspect: Inspect) -> Result<Registry> {
    let before = registry.workflows().len();
    let files = if path.is_dir() {
        workflow_files(path)?
    } else {
        vec![path.to_owned()]
    };
    for file in files {
        let name = file.display().to_string();
        let text = text::read_file(&file, parse::FILE_BYTES)?;
        let absolute =
            std::path::absolute(&file).map_err(Error::io(format!("cannot find {name}")))?;
        let folder = absolute.parent().unwrap_or(&absolute);
        registry = add_workflows(registry, &text, folder, inspect).map_err(in_file(&name))?;
    }
    if registry.workflows().len() == before {
        return Err(Error::invalid_workflow(format!(
            "{} holds no workflow",
            path.display()
        )));
    }
    Ok(registry)
}

fn add_workflows(
    mut registry: Registry,
    text: &str,
    folder: &Path,
    inspect: Inspect,
) -> Result<Registry, Mistake> {
    for file in parse::on_large_stack(|| read_documents(text, folder))? {
        let workflows = build::workflows(&file);
        for workflow in &workflows {
            workflow
                .check()
                .map_err(|mistake| at_line(file.line, mistake))?;
        }
        inspect(&file, &workflows)?;
        registry = workflows.into_iter().fold(registry, Registry::with);
    }
    registry.check_pairs()?;
    Ok(registry)
}

fn read_documents(text: &str, folder: &Path) -> Result<Vec<WorkflowFile>, Mistake> {
    let documents = parse::documents(text)?.into_iter();
    documents
        .map(|document| WorkflowFile::new(document.value.0, document.referenced.line(), folder))
        .collect()
}

fn in_file(name: &str) -> impl FnOnce(Mistake) -> Error {
    move |mistake| Error::invalid_workflow(format!("{name}: {mistake}"))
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
