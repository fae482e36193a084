//! What an `exec` stage runs: the program, its arguments, its variables and its folder.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use tokio::process::Command;

use crate::action::variables::{CREDENTIAL_VARIABLES, Template};

/// The host sets these for each command.
const RESERVED_VARIABLES: [&str; 8] = [
    "HOSTPOOL_RUN_ID",
    "HOSTPOOL_STAGE_ID",
    "HOSTPOOL_ATTEMPT",
    "HOSTPOOL_IDEMPOTENCY_KEY",
    "HOSTPOOL_CONFIG",
    "HOSTPOOL_OUTPUTS",
    "HOSTPOOL_REPORT",
    "HOSTPOOL_PROCESS_TAG",
];

pub(crate) struct Program {
    /// Never empty.
    words: Vec<String>,
    pub(super) env: Vec<(String, Template)>,
    /// The folder of the workflow's file.
    folder: PathBuf,
    pub(super) cwd: Option<String>,
}

impl Program {
    pub fn new(
        words: Vec<String>,
        env: BTreeMap<String, String>,
        folder: &Path,
        cwd: Option<String>,
    ) -> Result<Self, String> {
        if words.first().is_none_or(String::is_empty) {
            return Err("`exec` needs a command".into());
        }
        let mut variables = vec![];
        for (name, value) in env {
            if name.is_empty() || name.contains(['=', '\0']) {
                return Err(format!("{name:?} is not a variable's name"));
            }
            if RESERVED_VARIABLES.contains(&name.as_str()) {
                return Err(format!("the host sets {name}, so `env` cannot"));
            }
            variables.push((name, Template::parse(&value)?));
        }
        Ok(Self {
            words,
            env: variables,
            folder: folder.into(),
            cwd,
        })
    }

    pub(super) fn name(&self) -> &str {
        &self.words[0]
    }

    pub(super) fn working_folder(&self) -> PathBuf {
        match &self.cwd {
            Some(cwd) => self.folder.join(cwd),
            None => self.folder.clone(),
        }
    }

    pub(super) fn command(&self) -> Result<Command, String> {
        let mut command = Command::new(self.name());
        command
            .args(&self.words[1..])
            .current_dir(self.working_folder());
        for name in CREDENTIAL_VARIABLES {
            command.env_remove(name);
        }
        for (name, value) in &self.env {
            command.env(name, value.fill()?);
        }
        Ok(command)
    }

    /// The message for a command that failed to start with `error`.
    pub(super) fn cannot_run(&self, error: &io::Error) -> String {
        let hint = self.hint(error).map(|hint| format!("; {hint}"));
        let (name, hint) = (self.name(), hint.unwrap_or_default());
        format!("cannot run {name}: {error}{hint}")
    }

    fn hint(&self, error: &io::Error) -> Option<String> {
        let (name, folder) = (self.name(), self.working_folder());
        if !folder.is_dir() {
            return Some(format!("there is no folder {}", folder.display()));
        }
        match (folder.join(name).is_file(), name.contains('/')) {
            (true, false) => Some(format!("for the file beside the workflow, write ./{name}")),
            (true, true) => Some(match error.kind() {
                io::ErrorKind::PermissionDenied => "make it executable, with chmod +x".into(),
                _ => "the file is there, so check its `#!` line, which must not end in CRLF".into(),
            }),
            (false, _) if name.contains(' ') => {
                Some("give each word as an item of the list, or write `exec` as one string".into())
            }
            (false, _) => None,
        }
    }
}
