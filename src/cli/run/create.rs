//! `hostpool run create`.

use std::path::{Path, PathBuf};

use super::batch_file::BatchFile;
use super::settings::RunSettings;
use super::{view, wait};
use crate::cli::output::{note, table};
use crate::cli::{Invocation, input, progress};
use crate::model::RunStatus;
use crate::readable::count;
use crate::{Error, NewRun, Result};

#[derive(clap::Args)]
pub(in crate::cli) struct Create {
    /// The workflow.
    workflow: String,
    /// Its input: JSON, @FILE, or - for stdin.
    #[arg(
        long,
        default_value = "{}",
        value_name = "JSON",
        allow_negative_numbers = true
    )]
    input: String,
    /// Create a run for each input in this file (- for stdin), all or none. It has one JSON value
    /// on each line, or is one JSON array.
    #[arg(long, value_name = "FILE", conflicts_with = "input")]
    batch: Option<PathBuf>,

    /// Makes a repeat of the command give the same run. In a batch, input N has the key KEY/N.
    #[arg(long, value_name = "KEY")]
    idempotency_key: Option<String>,
    #[command(flatten)]
    settings: RunSettings,
    /// Wait until it has ended. The exit status is 1 unless it completed.
    #[arg(long)]
    wait: bool,
}

impl Create {
    pub async fn run(self, invocation: &Invocation) -> Result<()> {
        if let Some(path) = &self.batch {
            return self.run_batch(invocation, path).await;
        }
        let run = self.complete(NewRun::new(
            &self.workflow,
            input::json("--input", &self.input)?,
        ))?;
        let client = invocation.client()?;
        let created = client.create(run).await?;
        if !created.is_new {
            note("The idempotency key already has a run.");
        }
        if self.wait {
            note(format_args!("Waiting for run {}", created.run_id));
            return wait::show_end(client, invocation.output, created.run_id).await;
        }
        view::show(
            client,
            invocation.output,
            &client.get(created.run_id).await?,
        )
        .await
    }

    async fn run_batch(&self, invocation: &Invocation, path: &Path) -> Result<()> {
        let mut batch = BatchFile::read(path)?;
        let client = invocation.client()?;
        if let Some(array) = batch.whole_array.take()
            && client
                .takes_array(&self.workflow, self.settings.version.as_deref(), &array)
                .await?
        {
            return Err(Error::invalid_input(format!(
                "{} is one array, and {} takes an array as its input. For one run, give it with \
         --input; for a run for each item, put each on a line, as `jq -c '.[]'` does",
                batch.name, self.workflow
            )));
        }
        let total = batch.inputs.len();
        let runs = self.complete(NewRun::batch(
            &self.workflow,
            std::mem::take(&mut batch.inputs),
        ))?;
        let bar = progress::bar("Creating", total);
        let created = client
            .create_batch(runs, move |done| bar.set_position(done as u64))
            .await
            .map_err(|error| batch.locate(error))?;
        let new = created.iter().filter(|run| run.is_new).count();
        let known = if new < total {
            format!("; {} had been created before", total - new)
        } else {
            String::new()
        };
        note(format_args!("Created {}{known}.", count(new, "run")));
        let ids: Vec<_> = created.iter().map(|run| run.run_id).collect();
        if !self.wait {
            return invocation.output.print(&created, |_| {
                ids.iter()
                    .map(ToString::to_string)
                    .collect::<Vec<_>>()
                    .join("\n")
            });
        }

        let bar = progress::bar("Running", total);
        let ended = client
            .wait_all(&ids, move |done| bar.set_position(done as u64))
            .await?;
        invocation.output.print(&ended, |ended| {
            table(view::LIST_HEADER, ended.iter().map(view::list_row))
        })?;
        match ended
            .iter()
            .filter(|run| run.status != RunStatus::Completed)
            .count()
        {
            0 => Ok(()),
            others => Err(Error::unsuccessful(format!(
                "{others} of {} did not complete",
                count(total, "run")
            ))),
        }
    }

    /// Gives `run` what the other flags say.
    fn complete<I>(&self, run: NewRun<I>) -> Result<NewRun<I>> {
        let run = self.settings.apply(run)?;
        Ok(run.with(self.idempotency_key.as_ref(), NewRun::idempotency_key))
    }
}
