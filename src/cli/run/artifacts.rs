//! `hostpool run artifacts`.

use std::io::{IsTerminal, stdout};

use crate::Result;
use crate::cli::Invocation;
use crate::cli::output::{self, cell};
use crate::model::RunId;
use crate::text::escape::printable_lines;

#[derive(clap::Args)]
pub(in crate::cli) struct Artifacts {
    /// The run.
    id: RunId,
    /// The artifact to print. Its bytes are exact in a pipe or a file, and escaped on a terminal.
    name: Option<String>,
}

impl Artifacts {
    pub async fn run(self, invocation: &Invocation) -> Result<()> {
        let client = invocation.client()?;
        if let Some(name) = &self.name {
            let bytes = client.artifact(self.id, name).await?;
            return match stdout().is_terminal() {
                true => output::write(printable_lines(&String::from_utf8_lossy(&bytes)).as_bytes()),
                false => output::write(&bytes),
            };
        }
        let artifacts = client.artifacts(self.id).await?;
        invocation.output.list(
            &artifacts,
            "The run has no artifact.",
            ["NAME", "BYTES", "STAGE", "STORED"],
            |stored| {
                let (name, size) = stored.entry.as_artifact().unwrap_or_default();
                [
                    cell(name),
                    cell(size),
                    cell(&stored.stage_id),
                    cell(stored.at.ago()),
                ]
            },
        )
    }
}
