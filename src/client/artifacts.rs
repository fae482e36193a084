//! The files that a run's stages stored. Several may have the same name.

use super::Client;
use crate::model::{Entry, JournalEntry, RunId};
use crate::{Error, Missing, Result};

/// Which of a run's artifacts is meant. Of several that match, it is the latest.
#[derive(Clone, Copy)]
pub(crate) struct ArtifactChoice<'a> {
    pub name: &'a str,
    pub stage_id: Option<&'a str>,
    pub entry_id: Option<i64>,
}

impl ArtifactChoice<'_> {
    pub fn matches(&self, stored: &JournalEntry) -> bool {
        matches!(&stored.entry, Entry::Artifact { name, .. } if name == self.name)
            && self.stage_id.is_none_or(|id| id == stored.stage_id)
            && self.entry_id.is_none_or(|id| id == stored.id)
    }

    fn not_found(&self, run_id: RunId) -> Error {
        let mut name = self.name.to_owned();
        if let Some(stage_id) = self.stage_id {
            name += &format!(" from stage {stage_id}");
        }
        if let Some(entry_id) = self.entry_id {
            name += &format!(" in entry {entry_id}");
        }
        Missing::Artifact { run_id, name }.into()
    }
}

impl Client {
    /// A run's artifacts, oldest first. [`artifact_content`](Self::artifact_content) reads one.
    pub async fn artifacts(&self, run_id: RunId) -> Result<Vec<JournalEntry>> {
        self.journal(run_id, &["artifact"], 0, i64::MAX as usize)
            .await
    }

    /// The content of one of a run's [`artifacts`](Self::artifacts).
    pub async fn artifact_content(&self, artifact: &JournalEntry) -> Result<Vec<u8>> {
        match &artifact.entry {
            Entry::Artifact { key, .. } => self.blobs.get(key).await,
            _ => Err(Error::invalid_input(format!(
                "entry {} is not an artifact",
                artifact.id
            ))),
        }
    }

    /// The content of a run's latest artifact of this name, whichever stage stored it.
    pub async fn artifact(&self, run_id: RunId, name: &str) -> Result<Vec<u8>> {
        let choice = ArtifactChoice {
            name,
            stage_id: None,
            entry_id: None,
        };
        let artifact = self.find_artifact(run_id, choice).await?;
        self.artifact_content(&artifact).await
    }

    pub(crate) async fn find_artifact(
        &self,
        run_id: RunId,
        choice: ArtifactChoice<'_>,
    ) -> Result<JournalEntry> {
        let all = self.artifacts(run_id).await?;
        let latest = all.into_iter().rfind(|stored| choice.matches(stored));
        latest.ok_or_else(|| choice.not_found(run_id))
    }
}
