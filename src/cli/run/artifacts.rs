//! `hostpool run artifacts`.

use std::io::{IsTerminal, stdout};

use super::choice::RunChoice;
use crate::cli::Invocation;
use crate::cli::output::{self, cell, note};
use crate::client::ArtifactChoice;
use crate::model::{JournalEntry, RunId};
use crate::text::escape::{printable, printable_lines};
use crate::{Client, Error, Result};

#[derive(clap::Args)]
pub(in crate::cli) struct Artifacts {
    #[command(flatten)]
    run: RunChoice,
    /// The artifact to print. Its bytes are exact in a pipe or a file, and escaped on a terminal.
    name: Option<String>,
    /// Only those that this stage stored.
    #[arg(long, value_name = "ID")]
    stage: Option<String>,
    /// Print the one with this number in the list, instead of the latest of its name.
    #[arg(long, value_name = "N")]
    entry: Option<i64>,
}

impl Artifacts {
    pub async fn run(mut self, invocation: &Invocation) -> Result<()> {
        let client = invocation.client()?;
        // With --key, the first word is the artifact's name.
        if self.run.key.is_some() && self.name.is_none() {
            self.name = self.run.id.take();
        }
        let id = self.run.find(invocation).await?;
        if let Some(name) = &self.name {
            return self.print(client, id, name).await;
        }
        if self.entry.is_some() {
            return Err(Error::invalid_config("--entry needs the artifact's NAME"));
        }
        let mut artifacts = client.artifacts(id).await?;
        let mut none = "The run has no artifact.";
        if let Some(stage) = &self.stage {
            artifacts.retain(|stored| stored.stage_id == *stage);
            none = "No stage of that id has stored an artifact.";
        }
        let header = ["NAME", "BYTES", "STAGE", "STORED", "ENTRY"];
        invocation.output.list(&artifacts, none, header, |stored| {
            let (name, size) = stored.entry.as_artifact().unwrap_or_default();
            [
                cell(name),
                cell(size),
                cell(&stored.stage_id),
                cell(stored.at.ago()),
                cell(stored.id),
            ]
        })
    }

    async fn print(&self, client: &Client, id: RunId, name: &str) -> Result<()> {
        let choice = ArtifactChoice {
            name,
            stage_id: self.stage.as_deref(),
            entry_id: self.entry,
        };
        let artifact = client.find_artifact(id, choice).await?;
        let all = client.artifacts(id).await?;
        let is_rival =
            |other: &JournalEntry| choice.matches(other) && other.stage_id != artifact.stage_id;
        if all.iter().any(is_rival) {
            note(format_args!(
                "Several stages stored that name. This is from {}; --stage chooses another.",
                printable(&artifact.stage_id)
            ));
        }
        let bytes = client.artifact_content(&artifact).await?;
        if stdout().is_terminal() {
            output::write(printable_lines(&String::from_utf8_lossy(&bytes)).as_bytes())
        } else {
            output::write(&bytes)
        }
    }
}
