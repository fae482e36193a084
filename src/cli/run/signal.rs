//! `hostpool run signal`.

use serde_json::json;

use super::choice::RunChoice;
use crate::Result;
use crate::cli::{Invocation, input};
use crate::text::escape::printable;

#[derive(clap::Args)]
#[command(allow_missing_positional = true)]
pub(in crate::cli) struct Signal {
    #[command(flatten)]
    run: RunChoice,
    /// The signal's name. For a `signal` stage it is the stage's id.
    name: String,
    /// What it carries: JSON, @FILE, or - for stdin.
    #[arg(
        long,
        default_value = "null",
        value_name = "JSON",
        allow_negative_numbers = true
    )]
    payload: String,
}

impl Signal {
    pub async fn run(self, invocation: &Invocation) -> Result<()> {
        let payload = input::json("--payload", &self.payload)?;
        let id = self.run.find(invocation).await?;
        let is_first = invocation.client()?.signal(id, &self.name, payload).await?;
        let name = printable(&self.name);
        let text = if is_first {
            format!("sent signal {name} to run {id}")
        } else {
            format!("run {id} already has a signal {name}, and the first one counts")
        };
        invocation
            .output
            .print(&json!({"accepted": is_first}), |_| text)
    }
}
