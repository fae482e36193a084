//! `hostpool run get`.

use super::choice::RunChoice;
use super::view;
use crate::Result;
use crate::cli::output::note;
use crate::cli::{Invocation, Output, unserved};

#[derive(clap::Args)]
pub(in crate::cli) struct Get {
    #[command(flatten)]
    run: RunChoice,
    /// Print only this stage's output.
    #[arg(long, value_name = "ID")]
    stage: Option<String>,
}

impl Get {
    pub async fn run(self, invocation: &Invocation) -> Result<()> {
        let client = invocation.client()?;
        let id = self.run.find(invocation).await?;
        if let Some(stage) = &self.stage {
            let output = client.stage_output(id, stage).await?;
            return Output::Json.print(&output, |_| String::new());
        }
        let run = client.get(id).await?;
        view::show(client, invocation.output, &run).await?;
        if !run.status.is_finished() {
            let lines = unserved::describe(client, Some(&run)).await?;
            lines.iter().for_each(note);
        }
        Ok(())
    }
}
