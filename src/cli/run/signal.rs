//! `hostpool run signal`.

use serde_json::json;

use crate::Result;
use crate::cli::{Context, input};
use crate::model::RunId;
use crate::text::escape::printable;

#[derive(clap::Args)]
pub(in crate::cli) struct Signal {
    /// The run.
    id: RunId,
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
    pub async fn run(self, context: &Context) -> Result<()> {
        let is_first = context
            .client()?
            .signal(
                self.id,
                &self.name,
                input::json("--payload", &self.payload)?,
            )
            .await?;
        let (id, name) = (self.id, printable(&self.name));
        context
            .output
            .print(&json!({"accepted": is_first}), |_| match is_first {
                true => format!("sent signal {name} to run {id}"),
                false => format!("run {id} already has a signal {name}, and the first one counts"),
            })
    }
}
