//! `hostpool run send` and `hostpool run messages`.

use super::choice::RunChoice;
use super::settings::RunSettings;
use crate::cli::output::{cell, clipped, note};
use crate::cli::{Invocation, input};
use crate::model::MessageInfo;
use crate::text::escape::printable;
use crate::{Message, NewRun, Result};

#[derive(clap::Args)]
#[command(allow_missing_positional = true)]
#[command(group = clap::ArgGroup::new("new_run")
    .args(RunSettings::FLAGS)
    .multiple(true)
    .requires("create"))]
pub(in crate::cli) struct SendMessage {
    #[command(flatten)]
    run: RunChoice,
    /// The channel.
    channel: String,
    /// What it carries: JSON, @FILE, or - for stdin.
    #[arg(
        long,
        default_value = "null",
        value_name = "JSON",
        allow_negative_numbers = true
    )]
    payload: String,
    /// The message's own key. It makes a repeat of the command send nothing more.
    #[arg(long, value_name = "KEY")]
    idempotency_key: Option<String>,
    /// If --workflow has no run with --key, create it. The flags below are for that run.
    #[arg(long, requires_all = ["workflow", "key"])]
    create: bool,
    /// The run's input: JSON, @FILE, or - for stdin. Default: {}.
    #[arg(
        long,
        value_name = "JSON",
        allow_negative_numbers = true,
        group = "new_run"
    )]
    input: Option<String>,
    #[command(flatten)]
    settings: RunSettings,
}

impl SendMessage {
    pub async fn run(self, invocation: &Invocation) -> Result<()> {
        let mut message = Message::new(&self.channel, input::json("--payload", &self.payload)?);
        if let Some(key) = &self.idempotency_key {
            message = message.idempotency_key(key);
        }
        let client = invocation.client()?;
        let sent = match (&self.run.workflow, &self.run.key) {
            (Some(workflow), Some(key)) if self.create && self.run.id.is_none() => {
                let input = input::json("--input", self.input.as_deref().unwrap_or("{}"))?;
                let run = NewRun::new(workflow, input).idempotency_key(key);
                let run = self.settings.apply(run)?;
                client.send_or_create(run, message).await?
            }
            _ => {
                client
                    .send(self.run.find(invocation).await?, message)
                    .await?
            }
        };
        invocation.output.print(&sent, |sent| {
            let (id, number) = (sent.run_id, sent.number);
            if sent.is_new {
                format!(
                    "sent message {number} on {} to run {id}",
                    printable(&self.channel)
                )
            } else {
                format!("run {id} already has it, as message {number}")
            }
        })
    }
}

#[derive(clap::Args)]
pub(in crate::cli) struct ListMessages {
    #[command(flatten)]
    run: RunChoice,
    /// Only those after the one with this number.
    #[arg(long, default_value_t = 0, value_name = "NUMBER")]
    after: i32,
    /// At most this many.
    #[arg(long, default_value_t = 100, value_name = "N")]
    limit: usize,
}

impl ListMessages {
    pub async fn run(self, invocation: &Invocation) -> Result<()> {
        let id = self.run.find(invocation).await?;
        let mut messages = invocation
            .client()?
            .messages(id, self.after, self.limit.saturating_add(1))
            .await?;
        let next = messages.get(self.limit).map(|message| message.number);
        messages.truncate(self.limit);
        let header = ["NUMBER", "CHANNEL", "SENT", "STATE", "PAYLOAD"];
        let row = |message: &MessageInfo| {
            [
                cell(message.number),
                cell(&message.channel),
                cell(message.sent_at.ago()),
                clipped(Some(message.describe())),
                cell(message.preview(80)),
            ]
        };
        invocation
            .output
            .list(&messages, "No message.", header, row)?;
        if let Some(next) = next {
            note(format_args!("There are more: add --after {}", next - 1));
        }
        Ok(())
    }
}
